package workspace

import (
	"os"
	"path/filepath"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// pinned is a run as the runner keeps it between attempts.
type pinned struct {
	*scope
	keeper      *Keeper
	pin         *runnerv1.Pin
	declarative bool
	notices     string
}

func (s *scope) startRun(k *Keeper) *pinned {
	return &pinned{scope: s, keeper: k, pin: &runnerv1.Pin{Start: s.head.GetSnapshot(), Saved: s.head.GetSnapshot()}}
}

func (r *pinned) attempt(t *testing.T) *Workspace {
	r.keeper.Heads = r.scope
	as := &runnerv1.Assignment{OrgId: "ORG", Head: r.head, Pin: r.pin, Declarative: r.declarative, JournalLength: 1}
	w, err := r.keeper.Open(t.Context(), as, descriptor.Persist{All: true}, t.TempDir(), func(e *runnerv1.Event) { r.notices += e.GetNotice().GetText() }, Guards{})
	must(t, err)
	return w
}

func (r *pinned) save(t *testing.T, w *Workspace) {
	must(t, w.Save(t.Context()))
	r.pin.Saved = r.own
}

// change is another run, which writes names and texts in turn. An empty text deletes.
func (s *scope) change(t *testing.T, k *Keeper, files ...string) {
	w := s.open(t, k)
	for i := 0; i < len(files); i += 2 {
		if files[i+1] == "" {
			must(t, os.Remove(filepath.Join(w.dir, files[i])))
		} else {
			write(t, w, files[i], files[i+1])
		}
	}
	must(t, w.Finish(t.Context()))
}

func TestAResumedRunSavesOnlyWhatItChangedSinceItsLastSave(t *testing.T) {
	k, s := newKeeper(t, 1<<20), newScope("aa")
	s.change(t, k, "log", "0", "old", "0")
	r := s.startRun(k)
	replay := func() *Workspace {
		w := r.attempt(t)
		wantFiles(t, w, "log=0 old=0")
		for _, name := range []string{"log", "lock", "note"} {
			write(t, w, name, "mine")
		}
		must(t, os.Remove(filepath.Join(w.dir, "old")))
		return w
	}
	first := replay()
	s.change(t, k, "early", "theirs")
	r.save(t, first)
	s.change(t, k, "log", "theirs", "note", "", "old", "theirs")

	second := replay()
	must(t, os.Remove(filepath.Join(second.dir, "lock")))
	write(t, second, "late", "mine")
	r.save(t, second)
	wantFiles(t, s.open(t, k), "early=theirs late=mine log=theirs old=theirs")
	if r.notices != "" {
		t.Errorf("the run was told: %s", r.notices)
	}
}

func TestWritesThatAreNotMadeAgainUndoNoOtherRuns(t *testing.T) {
	k, s := newKeeper(t, 1<<20), newScope("aa")
	s.change(t, k, "deleted", "0", "log", "0")
	r := s.startRun(k)
	first := r.attempt(t)
	must(t, os.Remove(filepath.Join(first.dir, "deleted")))
	for _, name := range []string{"log", "new", "only-mine"} {
		write(t, first, name, "mine")
	}
	r.save(t, first)
	s.change(t, k, "deleted", "theirs", "log", "theirs", "new", "theirs")
	r.save(t, r.attempt(t))
	wantFiles(t, s.open(t, k), "deleted=theirs log=theirs new=theirs")
}

func TestADeclarativeRunResumesFromItsOwnLastSave(t *testing.T) {
	k, s := newKeeper(t, 1<<20), newScope("aa")
	r := s.startRun(k)
	r.declarative = true
	first := r.attempt(t)
	write(t, first, "early", "mine")
	r.save(t, first)
	s.change(t, k, "early", "theirs", "other", "theirs")

	second := r.attempt(t)
	wantFiles(t, second, "early=mine")
	write(t, second, "late", "mine")
	r.save(t, second)
	wantFiles(t, s.open(t, k), "early=theirs late=mine other=theirs")
}

func TestARunWhosePinIsGoneStartsFromTheLastSave(t *testing.T) {
	k, s := newKeeper(t, 0), newScope("aa")
	s.change(t, k, "file", "old")
	r := s.startRun(k)
	s.change(t, k, "file", "new")
	must(t, k.Disk.Clean(t.Context(), func(_, _ string) ([]string, error) { return []string{s.head.GetSnapshot()}, nil }))
	wantFiles(t, r.attempt(t), "file=new")
	if r.notices == "" {
		t.Error("the run was not told")
	}
}
