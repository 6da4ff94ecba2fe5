package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/sdk"
)

// build makes the package in dir, and refuses one that could not be deployed.
func build(dir string) (*bundle.Result, error) { return buildWith(dir, bundle.Options{}) }

func buildWith(dir string, opts bundle.Options) (*bundle.Result, error) {
	opts.SDKExports, opts.Node = sdk.Exports(), os.Getenv("TRESTLE_NODE")
	built, err := bundle.Build(dir, opts)
	if err != nil {
		return nil, err
	}
	for _, warning := range built.Warnings {
		note("warning: %s", warning)
	}
	return built, built.Descriptor.Unsupported()
}

func dirOf(args []string) string { return append(args, ".")[0] }

func checkCommand() *cobra.Command {
	var skipTypes, mermaid bool
	cmd := command("check [DIR]", "Check a package's descriptor, code, skills and types, offline", func(cmd *cobra.Command, args []string) error {
		built, err := buildWith(dirOf(args), bundle.Options{CheckLiterals: true})
		if err != nil {
			return err
		}
		if mermaid && built.Definition == nil {
			return fault.New(fault.Validation, "--mermaid draws a declarative agent or flow, and %s is a program", built.Descriptor.Slug)
		}
		types := "not checked"
		if !skipTypes {
			if types, err = typecheck(cmd.Context(), dirOf(args)); err != nil {
				return err
			}
		}
		report := fmt.Sprintf("%s is valid. Files: %d. Skills: %d. Types: %s.\n", built.Descriptor.Slug, len(built.Files), len(built.Skills), types)
		if mermaid {
			report = built.Definition.Mermaid()
		} else if built.Definition != nil {
			report += show.Text(built.Definition.Tree())
		}
		_, err = fmt.Print(report)
		return err
	})
	cmd.Flags().BoolVar(&mermaid, "mermaid", false, "print a declarative agent or flow as a Mermaid diagram, and nothing else")
	cmd.Flags().BoolVar(&skipTypes, "no-typecheck", false, "do not run the package's own tsc")
	return cmd
}

func typecheck(ctx context.Context, dir string) (verdict string, err error) {
	const tsc = "./node_modules/.bin/tsc"
	for _, needed := range []string{tsc, "tsconfig.json"} {
		if _, missing := os.Stat(filepath.Join(dir, needed)); missing != nil {
			verdict = "not checked, as the package has no " + filepath.Base(needed)
		}
	}
	if verdict != "" {
		return verdict, nil
	}
	cmd := exec.CommandContext(ctx, tsc, "--noEmit", "--pretty", "false")
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fault.New(fault.Validation, "tsc failed (%v):\n%s", err, bytes.TrimSpace(output)).WithHint("fix the types, or pass --no-typecheck")
	}
	return "checked", nil
}

func buildCommand() *cobra.Command {
	var out string
	cmd := command("build [DIR]", "Write a package's archive, and print its digest", func(_ *cobra.Command, args []string) error {
		built, err := build(dirOf(args))
		if err != nil {
			return err
		}
		out = cmp.Or(out, built.Descriptor.Slug+".tgz")
		if err := renameio.WriteFile(out, built.Archive, 0o644); err != nil {
			return fault.New(fault.Validation, "cannot write %s: %v", out, err).WithHint("name a file in an existing directory with --out")
		}
		_, err = fmt.Println(built.Digest, out)
		return err
	})
	cmd.Flags().StringVarP(&out, "out", "o", "", "the archive's `FILE` (default: <slug>.tgz)")
	return cmd
}
