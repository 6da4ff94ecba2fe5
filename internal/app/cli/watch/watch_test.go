package watch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestReportsSavesAndNothingElse(t *testing.T) {
	w, err := New(t.TempDir(), t.Errorf)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	write := func(names ...string) {
		for _, name := range names {
			file := filepath.Join(w.Root, name)
			if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(name), 0o644)); err != nil {
				t.Fatal(err)
			}
		}
	}
	// until returns what is reported up to a name.
	until := func(last string) (names []string) {
		t.Helper()
		for !slices.Contains(names, last) {
			changed := w.Next(ctx)
			if changed == nil {
				t.Fatalf("got %q, and never %s", names, last)
			}
			for _, file := range changed {
				names = append(names, w.relative(file))
			}
		}
		slices.Sort(names)
		return slices.Compact(names)
	}

	write("src/deep/a.ts", "out.log", "prompt.md", "first.ts")
	until("first.ts")
	w.Need(filepath.Join(w.Root, "prompt.md"))
	write("src/deep/.a.ts.swp", "src/deep/a.ts~", "src/deep/4913", "src/deep/#a.ts#", ".git/index", "out.log")
	write("src/deep/a.ts", "prompt.md", ".env", "last.ts")
	got := slices.DeleteFunc(until("last.ts"), func(name string) bool { return name == "first.ts" }) // Its write may come after its creation.
	if want := []string{".env", "last.ts", "prompt.md", "src/deep/a.ts"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	// A change of branch may replace a directory, or the whole package.
	for _, dir := range []string{"src", "."} {
		if err := os.RemoveAll(filepath.Join(w.Root, dir)); err != nil {
			t.Fatal(err)
		}
		write("src/deep/a.ts")
		for saved := false; !saved; saved = slices.Contains(w.Next(ctx), filepath.Join(w.Root, "src/deep/b.ts")) {
			if ctx.Err() != nil {
				t.Fatalf("no save is seen after %s was replaced", dir)
			}
			write("src/deep/b.ts", "wake.ts")
		}
	}
}
