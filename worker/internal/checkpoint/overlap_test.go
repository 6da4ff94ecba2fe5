package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
)

// work is a call that writes one file of its own in a directory, and returns its checkpoint.
func work(t rapid.TB, k *checkpoint.Keeper, dir, name string) *journalv1.Checkpoint {
	if err := os.MkdirAll(path.Join(k.Dir, "workspace", dir), 0o755); err != nil {
		t.Error(err)
	}
	watch := k.Watch(dir)
	watch.Begin()
	watch.Guard()
	if err := os.WriteFile(path.Join(k.Dir, "workspace", dir, name), []byte(name), 0o644); err != nil {
		t.Error(err)
	}
	c := watch.Look()
	watch.Store(context.Background(), c)
	if !c.GetChanged() || c.GetSnapshot() == "" {
		t.Errorf("writing %s in %s gave the checkpoint %v", name, dir, c)
	}
	return c
}

func exists(root *os.Root, name string) bool {
	_, err := root.Lstat(name)
	return err == nil
}

// Every call adds a file and none removes any. So the model is a set: a call's
// file stays once it has run or been restored, unless the restore said otherwise.
func TestNoWorkIsLostSilentlyWhenRestoresAndNewCallsInterleave(t *testing.T) {
	// The shared compressor makes its channels at its first use, which must be outside any bubble.
	k, own := attempt(t, new(storage), 0)
	c := work(t, k, ".", "first")
	if err := errors.Join(own.Remove("first"), k.Restore(t.Context(), c)); err != nil {
		t.Fatal(err)
	}
	dirs := rapid.SampledFrom([]string{".", "a", "a/b", "ab"})
	rapid.Check(t, func(rt *rapid.T) {
		v, recorded := new(storage), rapid.SliceOfN(dirs, 1, 3).Draw(rt, "recorded")
		rapid.SyncTest(rt, func(t *rapid.T) {
			first, _ := attempt(t, v, 0)
			second, root := attempt(t, v, 100)
			taken := map[string]*journalv1.Checkpoint{}
			for i, dir := range recorded {
				name := fmt.Sprint("old", i)
				taken[path.Join(dir, name)] = work(t, first, dir, name)
			}
			var kept []string
			anyNew := false
			for i, file := range rapid.Permutation(slices.Sorted(maps.Keys(taken))).Draw(t, "order") {
				if rapid.Bool().Draw(t, "new call") {
					dir, name := dirs.Draw(t, "dir"), fmt.Sprint("new", i)
					work(t, second, dir, name)
					kept, anyNew = append(kept, path.Join(dir, name)), true
				}
				foreseen := second.Overwritten(taken[file])
				err := second.Restore(context.Background(), taken[file])
				if errors.Is(err, checkpoint.ErrOverwritten) != foreseen || !foreseen && err != nil || foreseen && !anyNew {
					t.Fatalf("restoring %s gave %v; Overwritten said %v", file, err, foreseen)
				}
				if err == nil {
					kept = append(kept, file)
				}
				for _, name := range kept {
					if !exists(root, name) {
						t.Fatalf("after restoring %s, %s is missing", file, name)
					}
				}
			}
		})
	})
}

// The clock is real, since a fake one stands still while a goroutine waits for a mutex.
func TestConcurrentCallsAreAllRestored(t *testing.T) {
	v := new(storage)
	first, before := attempt(t, v, 0)
	dirs := []string{".", ".", "a", "a", "a/b", "c"}
	taken := make([]*journalv1.Checkpoint, 2*len(dirs))
	var calls sync.WaitGroup
	for i := range taken {
		calls.Go(func() { taken[i] = work(t, first, dirs[i%len(dirs)], fmt.Sprint("file", i)) })
	}
	calls.Wait()

	second, after := attempt(t, v, 100)
	for _, c := range taken {
		calls.Go(func() {
			if err := second.Restore(t.Context(), c); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	if got, want := contents(after), contents(before); !maps.Equal(got, want) {
		t.Errorf("restored %v, want %v", got, want)
	}
}

func TestARestoreLeavesAToolAtWorkAlone(t *testing.T) {
	v := new(storage)
	first, _ := attempt(t, v, 0)
	work(t, first, ".", "earlier")
	c := work(t, first, ".", "created")

	second, root := attempt(t, v, c.GetNumber())
	second.Watch(".").Guard()
	if err := root.WriteFile("half", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	err := second.Restore(t.Context(), c)
	if !errors.Is(err, checkpoint.ErrOverwritten) || !exists(root, "half") || exists(root, "created") || exists(root, "earlier") {
		t.Errorf("got %v, and the files %v", err, contents(root))
	}
}

func TestAWatchSeesOnlyChangesInItsDirectories(t *testing.T) {
	k, root := attempt(t, new(storage), 0)
	work(t, k, "a", "file")
	watch := k.Watch("a")
	watch.Begin()
	work(t, k, "ab", "file")
	if c := watch.Look(); c.GetChanged() {
		t.Error("a change in another directory was seen")
	}
	watch.Begin()
	if err := root.WriteFile("a/file", []byte("FILE"), 0o644); err != nil {
		t.Fatal(err)
	}
	if c := watch.Look(); !c.GetChanged() {
		t.Errorf("a change that kept the size gave %v", c)
	}
}

func TestCheckSaysWhyACheckpointCannotBeHad(t *testing.T) {
	v := new(storage)
	withSecret := func(value string) *checkpoint.Keeper {
		k, _ := attempt(t, v, 0)
		k.Redactor, k.Secrets = redact.New(), map[string]string{"KEY": value}
		k.Redactor.Add("KEY", value)
		return k
	}
	first, rotated := withSecret("swordfish"), withSecret("barracuda")
	clean, holdsSecret := work(t, first, "a", "harmless"), work(t, first, "b", "swordfish")
	want := func(k *checkpoint.Keeper, c *journalv1.Checkpoint, problem string) {
		t.Helper()
		if err := k.Check(t.Context(), c); (err == nil) != (problem == "") || err != nil && !strings.Contains(err.Error(), problem) {
			t.Errorf("got %v, want %q", err, problem)
		}
	}
	want(withSecret("swordfish"), holdsSecret, "")
	want(rotated, clean, "")
	want(rotated, work(t, first, "b", "beside"), "a former value of the secret KEY")
	want(rotated, call(t, first, "echo > workspace/b/other"), "")
	want(rotated, call(t, first, "echo swordfish > tmp/key"), "a former value of the secret KEY")
	must(t, os.Remove(first.Dir+"/workspace/b/swordfish"))
	want(rotated, work(t, first, "b", "after"), "")
	want(rotated, holdsSecret, "a former value of the secret KEY")
	want(rotated, &journalv1.Checkpoint{Problem: "too large"}, "could not be kept (too large)")
	want(rotated, &journalv1.Checkpoint{Snapshot: clean.GetSnapshot(), DiskId: "other"}, "another worker's disk")
	v.objects.Clear()
	want(rotated, clean, "its files are gone")
}
