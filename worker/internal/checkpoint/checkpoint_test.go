package checkpoint_test

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
)

type storage struct{ objects sync.Map }

func (v *storage) Open() (snapshot.Store, func(), error) { return v, func() {}, nil }
func (*storage) Hold(context.Context, string) error      { return nil }
func (*storage) DiskID() string                          { return "" }
func (*storage) CheckRoom(context.Context, int64) error  { return nil }

func (v *storage) PutManifest(ctx context.Context, digest string, data []byte) error {
	return v.PutPack(ctx, digest, data)
}

func (v *storage) PutPack(_ context.Context, digest string, data []byte) error {
	v.objects.Store(digest, string(data))
	return nil
}

func (v *storage) Get(_ context.Context, digest string) ([]byte, error) {
	if data, ok := v.objects.Load(digest); ok {
		return []byte(data.(string)), nil
	}
	return nil, fs.ErrNotExist
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keyOf(seed byte) func() (cipher.Block, error) {
	return func() (cipher.Block, error) { return aes.NewCipher(bytes.Repeat([]byte{seed}, 32)) }
}

// attempt returns a Keeper of an empty run, and its workspace.
func attempt(t rapid.TB, v *storage, epoch int64) (*checkpoint.Keeper, *os.Root) {
	dir, err := os.MkdirTemp("", "run-")
	must(t, err)
	must(t, errors.Join(os.Mkdir(dir+"/workspace", 0o755), os.MkdirAll(dir+"/tmp/mounted", 0o755)))
	root, err := os.OpenRoot(dir + "/workspace")
	must(t, err)
	k := checkpoint.New(checkpoint.Config{Dir: dir, Storage: v, Key: keyOf(0), Epoch: epoch, Redactor: redact.New()})
	t.(interface{ Cleanup(func()) }).Cleanup(func() {
		k.Close()
		must(t, errors.Join(root.Close(), os.RemoveAll(dir)))
	})
	return k, root
}

// scribble keeps sizes and times alike, as unpacking an archive does.
func scribble(t *rapid.T, root *os.Root, dir string) {
	_ = root.MkdirAll(dir, 0o755)
	for range rapid.IntRange(0, 4).Draw(t, "changes") {
		name := path.Join(dir, rapid.SampledFrom([]string{"f", "d", "d/f", "sub/f", "sub/d/f"}).Draw(t, "name"))
		_, _ = root.RemoveAll(name), root.MkdirAll(path.Dir(name), 0o755)
		switch content := rapid.SampledFrom([]string{"1", "2", "gone", "link"}).Draw(t, "content"); content {
		case "gone":
		case "link":
			_ = root.Symlink("nowhere", name)
		default:
			_, _ = root.WriteFile(name, []byte(content), 0o644), root.Chtimes(name, time.Unix(1, 0), time.Unix(1, 0))
		}
	}
}

func contents(root *os.Root) map[string]string {
	all := map[string]string{}
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, _ error) error {
		data, _ := root.ReadFile(name)
		all[name] = entry.Type().String() + string(data)
		return nil
	})
	return all
}

func TestTheHighestCheckpointWinsInWhateverOrderTheyAreRestored(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		v := new(storage)
		first, before := attempt(rt, v, 0)
		var taken []*journalv1.Checkpoint
		for i := range rapid.IntRange(1, 4).Draw(rt, "calls") {
			dir := "."
			if i > 0 {
				dir = rapid.SampledFrom([]string{".", "sub", "other", "call"}).Draw(rt, "dir")
			}
			watch := first.Watch(dir)
			if dir == "call" {
				dir, watch = ".", first.WatchCall()
			}
			watch.Changed = true
			watch.Begin()
			scribble(rt, before, dir)
			c := watch.Look()
			watch.Store(t.Context(), c)
			taken = append(taken, c)
		}

		second, after := attempt(rt, v, 100)
		scribble(rt, after, ".")
		for _, c := range rapid.Permutation(taken).Draw(rt, "order") {
			if err := second.Restore(t.Context(), c); err != nil {
				rt.Fatal(err, c)
			}
		}
		if got, want := contents(after), contents(before); !maps.Equal(got, want) {
			rt.Fatalf("restored %v, want %v", got, want)
		}
	})
}

func TestARestoreReplacesOnlyWhatDiffers(t *testing.T) {
	v := new(storage)
	first, before := attempt(t, v, 0)
	watch := first.Watch(".")
	take := func(files int, content string) *journalv1.Checkpoint {
		watch.Begin()
		for i := range files {
			name := fmt.Sprintf("repo/%d/%d", i%7, i)
			if _, err := before.MkdirAll(path.Dir(name), 0o755), before.WriteFile(name, []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		c := watch.Look()
		watch.Store(t.Context(), c)
		return c
	}
	whole, edit := take(600, "old"), take(1, "new")

	second, after := attempt(t, v, edit.GetNumber())
	for i := range 7 {
		_ = after.MkdirAll(fmt.Sprint("repo/", i), 0o755)
	}
	if err := second.Restore(t.Context(), whole); err != nil {
		t.Fatal(err)
	}
	untouched, err := after.OpenFile("repo/1/1", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer untouched.Close()
	if err := second.Restore(t.Context(), edit); err != nil || !maps.Equal(contents(after), contents(before)) {
		t.Fatalf("the files differ; error: %v", err)
	}
	if _, _ = untouched.WriteString("OLD"); !strings.HasSuffix(contents(after)["repo/1/1"], "OLD") {
		t.Error("a file that had not changed was written anew")
	}
}
