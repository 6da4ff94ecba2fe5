package store_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

var (
	completed = &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}
	failed    = &runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: fault.New(fault.Internal, "as asked").Proto()}}
	released  = &runnerv1.Outcome{Kind: &runnerv1.Outcome_Released{}}
)

func (f fixture) next() *run.Run { return f.claim(must(f.Queues(f.t.Context(), f.org))[0]) }

func (f fixture) begin() *run.Run {
	f.queue("a", "", 1)
	return f.next()
}

// end ends an attempt, which adds one record to the journal.
func (f fixture) end(r *run.Run, outcome *runnerv1.Outcome) *run.Run {
	record := &runnerv1.JournalRecord{Position: r.Journal.Length + 1, Key: "k", Format: 1, Body: []byte("body"), Sealed: []byte("sealed")}
	return must(f.Update(f.t.Context(), f.org, r.ID, func(r *run.Run) error {
		return r.Report(&runnerv1.ReportRequest{Records: []*runnerv1.JournalRecord{record}, Outcome: outcome}, epoch)
	}))
}

func (f fixture) retry(of *run.Run) *run.Run {
	of = must(f.Run(f.t.Context(), f.org, of.ID))
	r := run.New(of.Origin, epoch.Add(time.Second))
	r.ID = rpc.NewID()
	r.Follow(of)
	must(0, f.CreateRetry(f.t.Context(), r, of, store.Payloads{}))
	return f.next()
}

// save lands a head, with the run's own files if they differ from it.
func (f fixture) save(r *run.Run, head, own string) {
	ctx := f.t.Context()
	begin := func(snapshot string) string {
		return must(f.BeginSave(ctx, f.org, &runnerv1.WorkspaceSave{Snapshot: snapshot, SaveTime: timestamppb.New(epoch)}))
	}
	w := must(f.Workspace(ctx, r.Scope()))
	l := store.Landing{Scope: r.Scope(), RunID: r.ID, Attempt: r.Attempt, HeadID: begin(head)}
	l.Request = &runnerv1.MoveHeadRequest{Parent: w.Number, Resets: w.Resets, Snapshot: head, OwnSnapshot: own}
	if own != head {
		l.OwnID = begin(own)
	}
	if _, moved, err := f.LandSave(ctx, l); err != nil || !moved {
		f.t.Fatalf("the save of %s: moved = %v, %v", head, moved, err)
	}
}

func (f fixture) saveInAnotherRun(head string) {
	r := f.begin()
	f.save(r, head, head)
	f.end(r, completed)
}

// dropSaves does what the runner's periodic job does, and counts the references that it would release.
func (f fixture) dropSaves() int {
	ids := must(f.DroppedSaves(f.t.Context(), epoch))[f.org]
	if len(ids) > 0 {
		must(0, f.ForgetSaves(f.t.Context(), ids))
	}
	return len(ids)
}

func wantPin(t *testing.T, r *run.Run, start, saved string) {
	t.Helper()
	if want := (run.Pin{Set: true, Start: start, Saved: saved}); r.Pin != want {
		t.Errorf("the pin is %+v, want %+v", r.Pin, want)
	}
}

func TestAPinOutlastsTheHistoryUntilNoRunNeedsIt(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		f.saveInAnotherRun("start")
		r := f.begin()
		f.save(r, "merged", "own")
		for i := range store.HistoryLength {
			f.saveInAnotherRun(fmt.Sprint("later-", i))
		}
		f.expireRecordings(time.Hour)
		kept := must(f.KeptSnapshots(ctx, f.org, r.Scope().ID()))
		kept = slices.DeleteFunc(kept, func(name string) bool { return strings.HasPrefix(name, "later-") })
		slices.Sort(kept)
		if dropped := f.dropSaves(); dropped != 1 || !slices.Equal(kept, []string{"own", "start"}) {
			t.Errorf("%d saves were dropped, and a disk keeps %v beside the history", dropped, kept)
		}

		f.end(r, released)
		r = f.next()
		wantPin(t, r, "start", "own")
		f.end(r, failed)
		retry := f.retry(r)
		wantPin(t, retry, "start", "own")
		f.expireRecordings(time.Hour)
		if dropped := f.dropSaves(); dropped != 0 {
			t.Errorf("%d saves were dropped while the retry needs them", dropped)
		}
		f.end(retry, completed)
		if dropped := f.dropSaves(); dropped != 0 {
			t.Errorf("%d saves were dropped while the retry's recording needs them", dropped)
		}
		f.expireRecordings(time.Hour)
		if dropped := f.dropSaves(); dropped != 2 {
			t.Errorf("%d saves were dropped in the end, want 2", dropped)
		}

		late := f.retry(r)
		wantPin(t, late, "later-19", "later-19")
		if !slices.ContainsFunc(late.NewEvents, func(e *runnerv1.Event) bool { return e.GetNotice().GetCode() == "STARTS_FROM_LAST_SAVE" }) {
			t.Errorf("a late retry has the events %v", late.NewEvents)
		}
	})
}

func TestNoRetryStartsFromFilesThatWereReset(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.saveInAnotherRun("old")
		before, inFlight := f.end(f.begin(), failed), f.begin()
		must(f.ResetWorkspace(t.Context(), before.Scope(), true))
		wantPin(t, f.retry(before), "", "")

		f.end(inFlight, released)
		inFlight = f.next()
		wantPin(t, inFlight, "old", "old")
		wantPin(t, f.retry(f.end(inFlight, failed)), "", "")
	})
}

func TestARollbackKeepsRecordingsButNoRetryStartsFromTheirFiles(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.saveInAnotherRun("good")
		f.saveInAnotherRun("bad")
		r := f.end(f.begin(), failed)
		id := must(f.BeginSave(t.Context(), f.org, &runnerv1.WorkspaceSave{Snapshot: "good", SaveTime: timestamppb.New(epoch)}))
		if _, _, err := f.RollBackWorkspace(t.Context(), r.Scope(), id, 1, false); err != nil {
			t.Fatal(err)
		}
		wantPin(t, f.retry(r), "good", "good")
		wantPin(t, f.replay(r), "bad", "bad")
	})
}

func TestARunWithNothingToReplayStartsFromTheHead(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		r := f.begin()
		f.saveInAnotherRun("newer")
		must(f.Update(t.Context(), f.org, r.ID, func(r *run.Run) error { return r.Report(&runnerv1.ReportRequest{Outcome: released}, epoch) }))
		wantPin(t, f.next(), "newer", "newer")
	})
}

func TestSealedPartsLastAsLongAsCheckpoints(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		wantJournal := func(of *run.Run, want string) {
			t.Helper()
			r := must(f.Run(t.Context(), f.org, of.ID))
			records := must(f.Journal(t.Context(), r, 0))
			if got := fmt.Sprintf("%s+%s=%d", records[0].GetBody(), records[0].GetSealed(), r.Journal.Bytes); got != want {
				t.Errorf("the journal has %s, want %s", got, want)
			}
		}
		r := f.end(f.begin(), failed)
		f.expireRecordings(0)
		early := f.retry(r)
		f.expireRecordings(time.Hour)
		wantJournal(r, "body+=4")
		wantJournal(early, "body+sealed=10")
		wantJournal(f.retry(r), "body+=4")

		must(f.Update(t.Context(), f.org, early.ID, func(r *run.Run) error { return r.Report(&runnerv1.ReportRequest{Outcome: failed}, epoch) }))
		f.expireRecordings(time.Hour)
		wantJournal(early, "body+=4")
	})
}
