package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/sdk"
)

func TestAWatchSeesWhatIsMissingReplacedOrLinked(t *testing.T) {
	root := t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(name, text string) {
		file := filepath.Join(root, name)
		check(errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(text), 0o644)))
	}
	write("app/workflow.jsonc", `{"slug": "app", "triggers": [{"kind": "manual"}], "files": ["data"]}`)
	write("app/src/index.ts", `import j from "../../real/deep/j.json"; import a from "../../shared/a"; import g from "../.gen/g"; export default () => [j, a, g];`)
	for _, name := range []string{"shared/a.ts", "app/.gen/g.ts", "app/.env.local", "app/texts/t.txt", "app/data/other"} {
		write(name, "export default 1")
	}
	check(errors.Join(os.Symlink(".env.local", root+"/app/.env"), os.Symlink("../texts/t.txt", root+"/app/data/t.txt")))
	r, err := newRebuilder(root + "/app")
	check(err)
	defer r.Close()
	defer r.cache.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// sees waits for a report that asks for another go on account of a file.
	sees := func(name string) {
		t.Helper()
		for ctx.Err() == nil {
			for _, file := range r.Next(ctx) {
				if _, asks := r.asks.Load(file); asks && strings.HasSuffix(file, name) {
					return
				}
			}
		}
		t.Fatalf("the change of %s is not seen", name)
	}
	if _, err := bundle.Build(r.dir, bundle.Options{SDKExports: sdk.Exports(), Cache: r.cache}); err == nil {
		t.Fatal("it builds without its import")
	}
	write("real/deep/j.json", "1")
	sees("real/deep/j.json")
	for _, name := range []string{"shared/a.ts", "app/.gen/g.ts"} {
		check(os.RemoveAll(filepath.Join(root, filepath.Dir(name))))
		sees(name)
		write(name, "export default 2")
		sees(name)
	}
	write("app/.env.local", "A=1")
	sees("app/.env")
	r.goAgainFor(filepath.Join(r.Root, "data/t.txt"))
	write("app/texts/t.txt", "new")
	sees("app/data/t.txt")
}

func TestAPortAfterInspectGetsAHint(t *testing.T) {
	cmd := runCommand()
	parsed := cmd.ParseFlags([]string{".", "--inspect", "9230"})
	if err := errors.Join(parsed, cmd.ValidateArgs(cmd.Flags().Args())); err == nil || !strings.Contains(err.Error(), "--inspect=9230") {
		t.Errorf("got %v", err)
	}
}
