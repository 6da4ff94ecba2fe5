package workspace

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scope plays the runner for one scope. The tests in e2e use the real one; these
// reach what no program can cause.
type scope struct {
	runnerv1.HeadServiceClient
	head *runnerv1.Head
	// own is the own_snapshot of the last save.
	own string
}

func (s *scope) GetHead(context.Context, *runnerv1.GetHeadRequest, ...grpc.CallOption) (*runnerv1.GetHeadResponse, error) {
	return &runnerv1.GetHeadResponse{Head: s.head}, nil
}

func (s *scope) MoveHead(_ context.Context, req *runnerv1.MoveHeadRequest, _ ...grpc.CallOption) (*runnerv1.MoveHeadResponse, error) {
	moved := req.GetParent() == s.head.GetNumber()
	if moved {
		s.own = req.GetOwnSnapshot()
		s.head = &runnerv1.Head{ScopeId: s.head.GetScopeId(), Number: req.GetParent() + 1, Snapshot: req.GetSnapshot(), DiskId: req.GetDiskId()}
	}
	return &runnerv1.MoveHeadResponse{Moved: moved, Head: s.head}, nil
}

func newScope(id string) *scope { return &scope{head: &runnerv1.Head{ScopeId: id}} }

func newKeeper(t *testing.T, cacheBytes int64) *Keeper {
	disk, err := OpenDisk(t.TempDir())
	must(t, err)
	k := &Keeper{Disk: disk, Cache: NewCache(t.TempDir(), cacheBytes), SpoolDir: t.TempDir(), Patience: time.Second}
	t.Cleanup(k.Cache.Close)
	return k
}

func (s *scope) open(t *testing.T, k *Keeper) *Workspace {
	k.Heads = s
	w, err := k.Open(t.Context(), &runnerv1.Assignment{OrgId: "ORG", Head: s.head}, descriptor.Persist{All: true}, t.TempDir(), func(*runnerv1.Event) {}, Guards{})
	must(t, err)
	return w
}

func write(t *testing.T, w *Workspace, name, text string) {
	must(t, os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o644))
}

func wantFiles(t *testing.T, w *Workspace, want string) {
	t.Helper()
	entries, err := os.ReadDir(w.dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(w.dir, entry.Name()))
		must(t, err)
		got = append(got, entry.Name()+"="+string(text))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("the workspace has %q, want %q", got, want)
	}
}

func TestASaveInMidRunIsNotAppliedAgain(t *testing.T) {
	k, s := newKeeper(t, 1<<20), newScope("aa")
	long := s.open(t, k)
	write(t, long, "early", "long")
	must(t, long.Save(t.Context()))

	short := s.open(t, k)
	wantFiles(t, short, "early=long")
	write(t, short, "early", "short")
	write(t, short, "theirs", "short")
	must(t, short.Finish(t.Context()))

	write(t, long, "middle", "long")
	must(t, long.Save(t.Context()))
	wantFiles(t, long, "early=long middle=long")
	must(t, os.Rename(filepath.Join(long.dir, "middle"), filepath.Join(long.dir, "late")))
	must(t, long.Finish(t.Context()))
	wantFiles(t, s.open(t, k), "early=short late=long theirs=short")
}

func TestAPathTakenOffTheListIsRestoredOnceMore(t *testing.T) {
	for _, cacheBytes := range []int64{0, 1 << 20} {
		k, s := newKeeper(t, cacheBytes), newScope("aa")
		w := s.open(t, k)
		write(t, w, "dropped", "1")
		write(t, w, "kept", "2")
		must(t, w.Finish(t.Context()))
		for _, want := range []string{"dropped=1 kept=2", "kept=2"} {
			w, err := k.Open(t.Context(), &runnerv1.Assignment{OrgId: "ORG", Head: s.head}, descriptor.Persist{Paths: []string{"kept"}}, t.TempDir(), w.emit, Guards{})
			must(t, err)
			wantFiles(t, w, want)
			must(t, w.Finish(t.Context()))
		}
	}
}

func TestTheCacheIsBoundedAndNotTrusted(t *testing.T) {
	k := newKeeper(t, 5*entryCost) // Room for two scopes.
	scopes := []*scope{newScope("aa"), newScope("bb"), newScope("cc")}
	for _, s := range scopes {
		w := s.open(t, k)
		write(t, w, "file", "text")
		must(t, w.Finish(t.Context()))
	}
	k.Cache.Close()
	if kept, err := os.ReadDir(k.Cache.dir); len(kept) != 2 {
		t.Fatalf("the cache has %v (%v)", kept, err)
	}
	wantFiles(t, scopes[0].open(t, k), "file=text")

	must(t, os.Remove(filepath.Join(k.Cache.kept[0].dir, "file")))
	wantFiles(t, scopes[1].open(t, k), "file=text")

	must(t, os.RemoveAll(filepath.Join(k.Disk.dir, "ORG"))) // Only the cache has it now.
	wantFiles(t, scopes[2].open(t, k), "file=text")
}
