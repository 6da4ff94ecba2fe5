package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/bundle"
	"github.com/trestle-run/trestle/internal/cli/progress"
	"github.com/trestle-run/trestle/internal/cli/show"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/internal/rpc"
	"github.com/trestle-run/trestle/sdk"
)

// build makes the package in dir, and refuses one that could not be deployed.
func build(dir string) (*bundle.Result, error) {
	built, err := bundle.Build(dir, bundle.Options{SDKExports: sdk.Exports(), Node: os.Getenv("TRESTLE_NODE")})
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
		built, err := build(dirOf(args))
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

func deployCommand() *cobra.Command {
	var dryRun, andRun bool
	var catchUp string
	var options runOptions
	cmd := withJSON(remote("deploy [DIR]", "Make a package its workflow's current version", func(s *session, args []string) (err error) {
		if catchUp != "" {
			if options.catchUp, err = show.ParseEnum[runnerv1.CatchUp]("--catch-up", catchUp); err != nil {
				return err
			}
		}
		if andRun {
			return options.run(s, dirOf(args), true)
		}
		if name := options.anySet(); name != "" {
			return fault.New(fault.Validation, "--%s is for a run", name).WithHint("add --run")
		}
		built, err := build(dirOf(args))
		if err != nil {
			return err
		}
		deploy, would := s.deploy, ""
		if dryRun {
			deploy, would = s.plan, " (dry run: nothing was changed)"
		}
		resp, err := deploy(built, options.catchUp)
		if err != nil {
			return err
		}
		return result(s.cmd, resp, func() error {
			_, err := fmt.Println(deployed(resp) + would)
			return err
		})
	}))
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what a deploy would do")
	cmd.Flags().BoolVar(&andRun, "run", false, "then run it")
	cmd.Flags().StringVar(&catchUp, "catch-up", "", "what cron times missed in downtime start: skip for nothing, once for one run (default: as before, at first skip)")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "run")
	options.bind(cmd)
	return cmd
}

func deployed(resp *runnerv1.DeployWorkflowResponse) string {
	slug, version := resp.GetWorkflow().GetSlug(), resp.GetWorkflow().GetVersion().GetNumber()
	if resp.GetChanged() {
		return fmt.Sprintf("Deployed %s, version %d", slug, version)
	}
	return fmt.Sprintf("%s is unchanged at version %d", slug, version)
}

// deploy uploads the archive only if the server lacks it.
func (s *session) deploy(built *bundle.Result, catchUp runnerv1.CatchUp) (*runnerv1.DeployWorkflowResponse, error) {
	workflows, req := runnerv1.NewWorkflowServiceClient(s.conn), &runnerv1.DeployWorkflowRequest{PackageDigest: built.Digest, CatchUp: catchUp}
	if resp, err := workflows.DeployWorkflow(s.ctx, req); !fault.Is(err, fault.PackageMissing) {
		return resp, err
	}
	upload, err := artifactv1.NewPackageServiceClient(s.conn).UploadPackage(s.ctx)
	if err != nil {
		return nil, err
	}
	sent := progress.NewTransfer(os.Stderr, "Uploading "+built.Descriptor.Slug, int64(len(built.Archive)))
	defer sent.Close()
	err = rpc.SendChunks(io.TeeReader(bytes.NewReader(built.Archive), sent), func(chunk []byte) error { return upload.Send(&artifactv1.UploadPackageRequest{Chunk: chunk}) })
	if err == nil || errors.Is(err, io.EOF) { // EOF: the server has answered early.
		_, err = upload.CloseAndRecv()
	}
	if err != nil {
		return nil, err
	}
	return workflows.DeployWorkflow(s.ctx, req)
}

// plan gives the answer that deploy would.
func (s *session) plan(built *bundle.Result, catchUp runnerv1.CatchUp) (*runnerv1.DeployWorkflowResponse, error) {
	resp, err := runnerv1.NewWorkflowServiceClient(s.conn).GetWorkflow(s.ctx, &runnerv1.GetWorkflowRequest{Workflow: built.Descriptor.Slug})
	if err != nil && !fault.Is(err, fault.NotFound) {
		return nil, err
	}
	w := cmp.Or(resp.GetWorkflow(), &runnerv1.Workflow{Slug: built.Descriptor.Slug, Enabled: true})
	w.CatchUp = cmp.Or(catchUp, w.GetCatchUp(), runnerv1.CatchUp_CATCH_UP_SKIP)
	changed := w.GetVersion().GetPackageDigest() != built.Digest
	if changed {
		w.Title, w.Description = built.Descriptor.Title, built.Descriptor.Description
		w.Version = &runnerv1.Version{Number: w.GetVersion().GetNumber() + 1, PackageDigest: built.Digest}
	}
	return &runnerv1.DeployWorkflowResponse{Workflow: w, Changed: changed}, nil
}
