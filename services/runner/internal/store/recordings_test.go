package store_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// expireRecordings ends those of the runs that ended before so long after the epoch.
func (f fixture) expireRecordings(after time.Duration) {
	must(0, f.ExpireRecordings(f.t.Context(), store.Cutoffs{Retryable: epoch.Add(after), Other: epoch.Add(after)}))
}

func (f fixture) replayOf(source *run.Run) *run.Run {
	origin := source.Origin
	origin.ID, origin.Variant = rpc.NewID(), &runnerv1.Variant{DiscardWorkspace: true, Replay: &runnerv1.Replay{}}
	r := run.New(origin, epoch.Add(time.Second))
	r.TakeRecording(source)
	return r
}

// replay starts one, and claims it.
func (f fixture) replay(source *run.Run) *run.Run {
	must(0, f.CreateFromRecording(f.t.Context(), f.replayOf(source), source, store.Payloads{}))
	return f.next()
}

// recordFiles ends a new run that has a checkpoint.
func (f fixture) recordFiles(outcome *runnerv1.Outcome) *run.Run {
	r := f.begin()
	must(0, f.AddCheckpoint(f.t.Context(), r, "checkpoint"))
	return f.end(r, outcome)
}

// wantReleased sweeps the shelves, and checks whose went.
func (f fixture) wantReleased(runs ...*run.Run) {
	f.t.Helper()
	var got, want []string
	must(0, f.ReleaseShelves(f.t.Context(), epoch, epoch, func(shelf store.Ref) error {
		got = append(got, shelf.ID)
		return nil
	}))
	for _, r := range runs {
		want = append(want, r.Shelf())
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		f.t.Errorf("the shelves %v were released, want %v", got, want)
	}
}

func (f fixture) wantRecording(of *run.Run, state run.RecordingState, records int) {
	f.t.Helper()
	r := must(f.Run(f.t.Context(), f.org, of.ID))
	if got := len(must(f.Journal(f.t.Context(), r, 0))); r.Recording.State != state || got != records {
		f.t.Errorf("the recording has the state %d and %d records, want %d and %d", r.Recording.State, got, state, records)
	}
}

func TestARecordingLastsItsTimeAndAReplayDoesNotProlongIt(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		done, broken := f.recordFiles(completed), f.recordFiles(failed)
		f.expireRecordings(0)
		f.wantReleased()
		f.wantRecording(done, run.Whole, 1)
		if due := f.column(`SELECT run_id FROM runner_checkpoints WHERE check_at = 0`); len(due) > 0 {
			t.Errorf("the next sweep would look at %v again", due)
		}

		replay := f.replay(done)
		must(0, f.ExpireRecordings(t.Context(), store.Cutoffs{Retryable: epoch, Other: epoch.Add(time.Hour)}))
		f.wantRecording(done, run.Expired, 0)
		f.wantRecording(broken, run.Whole, 1)
		f.wantRecording(replay, run.Unrecorded, 1)
		f.wantReleased()
		if err := f.CreateFromRecording(t.Context(), f.replayOf(done), done, store.Payloads{}); !errors.Is(err, store.ErrRecordingGone) {
			t.Errorf("a copy of a recording that has just expired gave %v", err)
		}

		f.end(replay, completed)
		f.wantRecording(replay, run.NeverKept, 0)
		f.wantReleased(done)
		must(0, f.ExpireRuns(t.Context(), epoch.Add(time.Hour)))
		f.wantReleased(broken)
	})
}

func TestOnlyRecordingsThatHoldFilesAreGivenUpAndARetrysLast(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		broken, done, bare, open := f.recordFiles(failed), f.recordFiles(completed), f.end(f.begin(), completed), f.begin()
		must(0, f.AddCheckpoint(t.Context(), open, "checkpoint"))
		f.wantReleased()
		must(0, f.AddCheckpoint(t.Context(), open, "open"))
		must(0, f.AddCheckpoint(t.Context(), done, "ended"))
		if lasting := must(f.LastingSnapshots(t.Context(), f.org)); !slices.Contains(lasting, "open") || slices.Contains(lasting, "ended") {
			t.Errorf("the snapshots that last are %v", lasting)
		}
		for _, want := range [][]*run.Run{{done}, {broken}, nil} {
			if count := must(f.GiveUpRecordings(t.Context(), f.org, 1)); count != len(want) {
				t.Errorf("%d were given up, want %d", count, len(want))
			}
			f.wantReleased(want...)
		}
		f.wantRecording(done, run.GivenUp, 0)
		f.wantRecording(broken, run.GivenUp, 1)
		f.wantRecording(bare, run.Whole, 1)
	})
}

func TestAResetWaitsForNoReplayAndTakesTheRecordingsFiles(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.saveInAnotherRun("old")
		r := f.end(f.begin(), completed)
		replay := f.replay(r)
		must(f.ResetWorkspace(t.Context(), r.Scope(), false))
		f.wantRecording(r, run.FilesReset, 1)
		f.end(replay, completed)
		if dropped := f.dropSaves(); dropped != 1 {
			t.Errorf("%d saves were dropped, want 1", dropped)
		}
	})
}
