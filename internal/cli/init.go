package cli

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/trestle-run/trestle/examples"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/sdk"
)

// typesDir holds a copy of the SDK for editors and tsc. Runs get the server's.
const typesDir = ".trestle/sdk"

const tsconfig = `{
  "compilerOptions": {
    "strict": true,
    "noEmit": true,
    "target": "es2022",
    "module": "preserve",
    "skipLibCheck": true,
    "types": ["node"],
    "paths": { "@trestle/sdk": ["./` + typesDir + `/index.ts"], "@trestle/sdk/define": ["./` + typesDir + `/define/index.ts"] }
  },
  "include": ["src"]
}
`

func initCommand() *cobra.Command {
	var template string
	cmd := command("init [DIR]", "Start a workflow from a template; no file is overwritten", func(_ *cobra.Command, args []string) error {
		dir := dirOf(args)
		files, err := scaffold(strings.ToLower(template), dir)
		if err != nil {
			return err
		}
		names := slices.Sorted(maps.Keys(files))
		// A second descriptor would break the package that is there.
		for _, name := range append(slices.Clone(names), "workflow.json") {
			if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
				return fault.New(fault.Conflict, "%s exists already, and nothing was written", filepath.Join(dir, name)).WithHint("name a new directory")
			}
		}
		for _, name := range names {
			file := filepath.Join(dir, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o777), os.WriteFile(file, files[name], 0o666)); err != nil {
				return err
			}
		}
		note("Created a workflow in %s. Its README says what it does; run it with `trestle run %s`.", dir, dir)
		return nil
	})
	cmd.Flags().StringVar(&template, "template", "hello", "one of "+strings.Join(examples.Names(), ", "))
	return cmd
}

var notInSlug = regexp.MustCompile(`[^a-z0-9]+`)

// scaffold returns a new package's files, with its slug taken from dir.
func scaffold(template, dir string) (map[string][]byte, error) {
	source, ok := examples.Find(template)
	if !ok {
		return nil, fault.New(fault.NotFound, "there is no template %q", template).WithHint("choose one of %s", strings.Join(examples.Names(), ", "))
	}
	files := map[string][]byte{"tsconfig.json": []byte(tsconfig)}
	for prefix, tree := range map[string]fs.FS{"": source, typesDir: sdk.Source()} {
		err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				files[path.Join(prefix, name)], err = fs.ReadFile(tree, name)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	abs, err := filepath.Abs(dir)
	slug := strings.Trim(notInSlug.ReplaceAllString(strings.ToLower(filepath.Base(abs)), "-"), "-")
	slug = cmp.Or(slug[:min(len(slug), 100)], template)
	files["workflow.jsonc"] = bytes.Replace(files["workflow.jsonc"], []byte(`"slug": "`+template+`"`), []byte(`"slug": "`+slug+`"`), 1)
	return files, err
}
