package packages

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// stored is a package whose bundle is its name.
type stored struct {
	name      string
	archive   []byte
	downloads atomic.Int32
}

func store(t *testing.T, name string) *stored {
	t.Helper()
	d, err := descriptor.Parse("workflow.json", []byte(`{"slug":"a","triggers":[{"kind":"manual"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	archive, err := archive.Write(archive.Package{Descriptor: d, Entry: "index.ts", Bundle: []byte(name), SourceMap: []byte("{}"),
		Files: []archive.File{{Path: "index.ts"}, {Path: "bin/tool", Executable: true}}})
	if err != nil {
		t.Fatal(err)
	}
	return &stored{name: name, archive: archive}
}

func (s *stored) download(context.Context) (io.Reader, error) {
	s.downloads.Add(1)
	return bytes.NewReader(s.archive), nil
}

func (s *stored) place(t *testing.T, c *Cache, org string) string {
	t.Helper()
	to := t.TempDir()
	mounted, err := os.OpenRoot(to) // As a sandbox has it.
	if err != nil {
		t.Error(err)
		return to
	}
	defer mounted.Close()
	if err := c.Place(t.Context(), Key{org, archive.Digest(s.archive)}, s.download, to); err != nil {
		t.Error(err)
	}
	got, _ := mounted.ReadFile(archive.BundleFile)
	if info, err := os.Stat(filepath.Join(to, "bin/tool")); string(got) != s.name || err != nil || info.Mode()&0o100 == 0 {
		t.Errorf("the bundle is %q, want %q; the tool: %v, %v", got, s.name, info, err)
	}
	return to
}

func TestOneDownloadForEachOrg(t *testing.T) {
	c, s := New(t.TempDir(), 1<<20, true), store(t, "one")
	var group sync.WaitGroup
	for i := range 10 {
		group.Go(func() { s.place(t, c, strconv.Itoa(i%2)) })
	}
	if group.Wait(); s.downloads.Load() != 2 {
		t.Errorf("%d downloads", s.downloads.Load())
	}
}

func TestABadDownloadIsNotKept(t *testing.T) {
	dir := t.TempDir()
	c, s := New(dir, 1<<20, true), store(t, "one")
	for code, download := range map[string]Download{
		fault.PackageMissing: store(t, "other").download,
		fault.Unavailable: func(context.Context) (io.Reader, error) {
			return io.MultiReader(bytes.NewReader(s.archive[:50]), iotest.ErrReader(fault.New(fault.Unavailable, "cut").GRPCStatus().Err())), nil
		},
	} {
		err := c.Place(t.Context(), Key{"org", archive.Digest(s.archive)}, download, t.TempDir())
		if left, _ := os.ReadDir(dir); !fault.Is(err, code) || len(left) > 0 {
			t.Errorf("got %v, want %s; left %v", err, code, left)
		}
	}
	s.place(t, c, "org")
}

func TestDamageDoesNotReachTheNextRun(t *testing.T) {
	dir := t.TempDir()
	c, s := New(dir, 1<<20, false), store(t, "one")
	if err := os.WriteFile(filepath.Join(s.place(t, c, "org"), archive.BundleFile), []byte("changed"), 0o644); err != nil {
		t.Fatal(err)
	}
	s.place(t, c, "org")
	cached, _ := filepath.Glob(filepath.Join(dir, "*/bin/tool"))
	if err := os.Remove(cached[0]); err != nil {
		t.Fatal(err)
	}
	if s.place(t, c, "org"); s.downloads.Load() != 2 {
		t.Errorf("%d downloads", s.downloads.Load())
	}
}

func TestKeepsTheMostRecentlyUsed(t *testing.T) {
	all := []*stored{store(t, "a"), store(t, "b"), store(t, "c")}
	rapid.Check(t, func(rt *rapid.T) {
		dir := t.TempDir()
		// Each has five small files, so two fit.
		c, last, before := New(dir, 12*blockBytes, true), -1, -1
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, 2), 1, 6).Draw(rt, "uses") {
			all[i].downloads.Store(0)
			all[i].place(t, c, "org")
			kept, _ := os.ReadDir(dir)
			if hit := all[i].downloads.Load() == 0; hit != (i == last || i == before) || len(kept) > 2 {
				rt.Fatalf("hit = %v, %d kept", hit, len(kept))
			}
			if i != last {
				last, before = i, last
			}
		}
	})
}
