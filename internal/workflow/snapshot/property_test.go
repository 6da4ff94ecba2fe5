package snapshot_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

var (
	// Few, so that edits collide. "a-b" and "a.b" sort between "a" and "a/b".
	names   = rapid.SampledFrom([]string{"a", "a-b", "a.b", "b", "ü\n ", "\xff\\"})
	sizes   = rapid.SampledFrom([]int{0, 1, 1, 90, 90, 90, 5000, 5000, 256 << 10, 700 << 10})
	modes   = rapid.SampledFrom([]fs.FileMode{0o755, 0o644, 0o700, 0o555, 0o400, 0o777, 0})
	targets = rapid.SampledFrom([]string{"a", "b/a", "..", "../../outside", "/nowhere", "."})
)

// edit adds, replaces, renames and deletes things in a directory at random.
func edit(t *rapid.T, dir string, depth int) {
	for range rapid.IntRange(0, 4).Draw(t, "edits") {
		name := filepath.Join(dir, names.Draw(t, "name"))
		kind := rapid.SampledFrom([]string{"file", "file", "directory", "directory", "link", "nothing", "rename"}).Draw(t, "kind")
		if kind == "rename" {
			_ = os.Rename(name, filepath.Join(dir, names.Draw(t, "new name"))) // Not every pair can be.
			continue
		}
		info, err := os.Lstat(name)
		if err != nil || !info.IsDir() || kind != "directory" {
			_ = filepath.WalkDir(name, func(name string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					return os.Chmod(name, 0o700)
				}
				return err
			})
			must(t, os.RemoveAll(name))
		}
		switch kind {
		case "nothing":
			continue
		case "link":
			must(t, os.Symlink(targets.Draw(t, "target"), name))
		case "file":
			data := noise(rapid.ByteMax(3).Draw(t, "seed"), sizes.Draw(t, "size"))
			if rapid.Bool().Draw(t, "compressible") {
				copy(data, bytes.Repeat([]byte("text "), len(data)/6))
			}
			must(t, os.WriteFile(name, data, 0o600))
		case "directory":
			must(t, os.MkdirAll(name, 0o700))
			must(t, os.Chmod(name, 0o700))
			if depth < 3 {
				edit(t, name, depth+1)
			}
		}
		if kind != "link" {
			must(t, os.Chmod(name, modes.Draw(t, "mode")))
		}
		at := unix.NsecToTimespec(rapid.Int64Range(-1e17, 4e18).Draw(t, "time"))
		must(t, unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW))
	}
}

func sameTree(t tester, what string, got, want string) {
	t.Helper()
	if got != want {
		t.Fatal(what, " gave\n", got, "in place of\n", want)
	}
}

// Each round saves on top of the last, restores over the last copy, and then
// goes on either in that copy or in the files moved elsewhere.
func TestRandomTreesComeBackExactly(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		store, root, other, tree := newStore(), newRoot(t), newRoot(t), snapshot.Empty()
		for range 3 {
			edit(t, root.Name(), 0)
			want := describe(t, root.Name())
			saved, m := save(t, store, root, snapshot.Everything, tree)
			sameTree(t, "saving", describe(t, root.Name()), want)
			restored, err := snapshot.Restore(t.Context(), store, m, other, snapshot.Everything)
			must(t, err)
			sameTree(t, "restoring", describe(t, other.Name()), want)
			if rapid.Bool().Draw(t, "go on in the copy") {
				root, other, tree = other, root, restored
				continue
			}
			moved := newRoot(t)
			must(t, saved.Move(root, moved, snapshot.Everything))
			sameTree(t, "moving", describe(t, moved.Name()), want)
			root, tree = moved, saved
		}
	})
}

func TestMovingASelectionIsRestoringIt(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		store, root, restored, moved := newStore(), newRoot(t), newRoot(t), newRoot(t)
		edit(t, root.Name(), 0)
		selection := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a/a", "a/b", "b/a/a", "a.b", "never"}), 1, 3).Draw(t, "selection")
		before := describe(t, root.Name())
		tree, m := save(t, store, root, selection, snapshot.Empty())
		_, err := snapshot.Restore(t.Context(), store, m, restored, snapshot.Everything)
		must(t, err)
		if len(tree.Skipped) == 0 && len(selection) == 1 && selection[0] == "a" {
			tree, err = snapshot.Restore(t.Context(), store, m, root, selection)
			must(t, err)
			sameTree(t, "restoring in place", describe(t, root.Name()), before)
		}
		must(t, tree.Move(root, moved, selection))
		sameTree(t, "moving", describe(t, moved.Name()), describe(t, restored.Name()))
	})
}

func TestAMergeIsAlwaysATreeWithMyWrites(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		store, root := newStore(), newRoot(t)
		edit(t, root.Name(), 0)
		_, base := save(t, store, root, snapshot.Everything, snapshot.Empty())
		branch := func() *snapshot.Manifest {
			tree, err := snapshot.Restore(t.Context(), store, base, root, snapshot.Everything)
			must(t, err)
			edit(t, root.Name(), 0)
			_, m := save(t, store, root, snapshot.Everything, tree)
			return m
		}
		mine, theirs := branch(), branch()
		merged, _ := snapshot.Merge(base, mine, theirs)
		_, err := snapshot.Restore(t.Context(), store, merged, root, snapshot.Everything)
		must(t, err)
		lost := map[string]bool{}
		for _, change := range snapshot.Diff(mine, merged) {
			lost[change.GetPath()] = change.GetChange() != "added"
		}
		for _, change := range snapshot.Diff(base, mine) {
			if change.GetChange() != "deleted" && lost[change.GetPath()] {
				t.Fatalf("my write of %q is lost", change.GetPath())
			}
		}
		if alone, overwritten := snapshot.Merge(base, mine, base); !snapshot.Equal(alone, mine) || len(overwritten) > 0 {
			t.Fatalf("with no other writer, the merge is not my tree, or overwrote %q", overwritten)
		}
		if idle, overwritten := snapshot.Merge(base, base, theirs); !snapshot.Equal(idle, theirs) || len(overwritten) > 0 {
			t.Fatalf("with no writes of mine, the merge is not their tree, or overwrote %q", overwritten)
		}
	})
}
