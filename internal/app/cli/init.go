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
	"github.com/trestle-run/trestle/internal/app/dotenv"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/sdk"
)

// These are copies for editors and tsc. Runs and tests get the binary's own.
const (
	typesDir   = ".trestle/sdk"
	schemaFile = ".trestle/workflow.schema.json"
)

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
  "include": ["src", "test", "evals/**/*.eval.ts"]
}
`

const packageJSON = `{
  "private": true,
  "type": "module",
  "scripts": { "check": "trestle check", "test": "trestle test" },
  "devDependencies": { "@types/node": "^20", "typescript": "^6" }
}
`

func initCommand() *cobra.Command {
	var template string
	var refresh bool
	cmd := command("init [DIR]", "Start a workflow from a template; no file of yours is overwritten", func(_ *cobra.Command, args []string) error {
		dir := dirOf(args)
		if refresh {
			return refreshEditorFiles(dir)
		}
		files, err := scaffold(strings.ToLower(template), dir)
		if err != nil {
			return err
		}
		if exists(dir, "package.json") { // An npm project may become a workflow.
			delete(files, "package.json")
		}
		// A second descriptor would break the package that is there.
		for _, name := range append(slices.Sorted(maps.Keys(files)), "workflow.json") {
			if exists(dir, name) {
				return fault.New(fault.Conflict, "%s exists already, and nothing was written", filepath.Join(dir, name)).WithHint("name a new directory")
			}
		}
		if err := filetree.Write(dir, files); err != nil {
			return err
		}
		return done(ignoreInGit(dir), "Created a workflow in %s. See %s for what it does and how to run it.", dir, filepath.Join(dir, "README.md"))
	})
	cmd.Flags().StringVar(&template, "template", "hello", "one of "+strings.Join(examples.Names(), ", "))
	cmd.Flags().BoolVar(&refresh, "refresh", false, "only replace a package's copies of the SDK's types and the descriptor's schema, in .trestle")
	cmd.MarkFlagsMutuallyExclusive("template", "refresh")
	return cmd
}

// ignoreInGit keeps a .env out of git. A .gitignore that is there keeps all that it has.
func ignoreInGit(dir string) error {
	name := filepath.Join(dir, ".gitignore")
	text, err := os.ReadFile(name)
	added := dotenv.File + "\n"
	switch lines := strings.Fields(strings.TrimPrefix(string(text), "\ufeff")); {
	case errors.Is(err, fs.ErrNotExist):
		added += "node_modules/\n"
	case err != nil || slices.Contains(lines, dotenv.File):
		return err
	case len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")):
		added = "\n" + added
	}
	return os.WriteFile(name, append(text, added...), 0o644)
}

func exists(dir, name string) bool {
	_, err := os.Lstat(filepath.Join(dir, name))
	return err == nil
}

func readTree(files map[string][]byte, prefix string, tree fs.FS) error {
	return fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path.Join(prefix, name)], err = fs.ReadFile(tree, name)
		}
		return err
	})
}

func editorFiles() (map[string][]byte, error) {
	files := map[string][]byte{schemaFile: []byte(descriptor.Schema)}
	return files, readTree(files, typesDir, sdk.Source())
}

func refreshEditorFiles(dir string) error {
	if !exists(dir, "workflow.jsonc") && !exists(dir, "workflow.json") {
		return fault.New(fault.NotFound, "%s has no workflow.jsonc", dir).WithHint("name a package's directory, or leave out --refresh to start one")
	}
	files, err := editorFiles()
	if err == nil {
		err = os.RemoveAll(filepath.Join(dir, typesDir))
	}
	if err == nil {
		err = filetree.Write(dir, files)
	}
	return done(err, "Wrote this version's %s and %s in %s.", typesDir, schemaFile, dir)
}

var notInSlug = regexp.MustCompile(`[^a-z0-9]+`)

// scaffold returns a new package's files, with its slug taken from dir.
func scaffold(template, dir string) (map[string][]byte, error) {
	source, ok := examples.Find(template)
	if !ok {
		return nil, fault.New(fault.NotFound, "there is no template %q", template).WithHint("choose one of %s", strings.Join(examples.Names(), ", "))
	}
	files, err := editorFiles()
	if err != nil {
		return nil, err
	}
	files["tsconfig.json"], files["package.json"] = []byte(tsconfig), []byte(packageJSON)
	if err := readTree(files, "", source); err != nil {
		return nil, err
	}
	abs, err := filepath.Abs(dir)
	slug := strings.Trim(notInSlug.ReplaceAllString(strings.ToLower(filepath.Base(abs)), "-"), "-")
	slug = cmp.Or(slug[:min(len(slug), 100)], template)
	text := bytes.Replace(files["workflow.jsonc"], []byte(`"slug": "`+template+`"`), []byte(`"slug": "`+slug+`"`), 1)
	files["workflow.jsonc"] = bytes.Replace(text, []byte("{\n"), []byte("{\n  \"$schema\": \"./"+schemaFile+"\",\n"), 1)
	return files, err
}
