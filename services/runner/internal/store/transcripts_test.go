package store_test

import (
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestTranscriptsAreStoredOnceAndGoWithTheLastRunThatNeedsThem(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		ctx, digest := t.Context(), []byte("0123456789abcdef")
		f.queue("w", "", 1)
		origin := must(f.Run(ctx, f.org, onlyRun(f))).Origin
		part := &runnerv1.TranscriptPart{Digest: digest, Body: []byte("said")}
		reply := &runnerv1.TranscriptStep{
			Number: 1, Agent: 7, Opening: &runnerv1.TranscriptOpening{Name: "writer"}, Add: [][]byte{digest},
			Kind: &runnerv1.TranscriptStep_Reply{Reply: new(runnerv1.TranscriptCall)},
		}
		report := func(id string) {
			must(f.Update(ctx, f.org, id, func(r *run.Run) error {
				r.Claim(run.Holder{}, lease, epoch)
				r.Attempt = 1
				return r.Report(&runnerv1.ReportRequest{
					TranscriptParts: []*runnerv1.TranscriptPart{part, part}, TranscriptSteps: []*runnerv1.TranscriptStep{reply},
				}, epoch)
			}))
		}
		start := func(session string, end time.Duration) *run.Run {
			origin.ID, origin.SessionID = rpc.NewID(), session
			must(0, f.Create(ctx, run.New(origin, epoch), store.Payloads{}))
			report(origin.ID)
			report(origin.ID)
			return must(f.Update(ctx, f.org, origin.ID, func(r *run.Run) error {
				r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: fault.New(fault.ProgramError, "no").Proto()}}, epoch.Add(end))
				return nil
			}))
		}
		wantCalls := func(r *run.Run, calls uint32) {
			t.Helper()
			if got := must(f.Transcripts(ctx, r, 0, 10)); len(got) != 1 || got[0].GetModelCalls() != calls || got[0].GetAgentName() != "writer" {
				t.Errorf("got %v, want the writer with %d calls", got, calls)
			}
			if got := must(f.TranscriptParts(ctx, r, [][]byte{digest})); string(got[string(digest)]) != "said" {
				t.Errorf("got the parts %q", got)
			}
		}

		failed := start("", time.Minute)
		origin.ID = rpc.NewID()
		retry := run.New(origin, epoch)
		retry.Follow(failed)
		must(0, f.CreateRetry(ctx, retry, failed, store.Payloads{}))
		report(retry.ID)
		session := rpc.NewID()
		first, second := start(session, time.Minute), start(session, time.Hour)
		wantCalls(first, 1)

		must(0, f.ExpireEvents(ctx, epoch.Add(2*time.Minute), epoch))
		if left := must(f.Transcripts(ctx, first, 0, 10)); len(left) > 0 || !must(f.EventsExpired(ctx, first)) {
			t.Errorf("retention left %v", left)
		}
		wantCalls(retry, 2)
		wantCalls(second, 1)
		must(0, f.ExpireEvents(ctx, epoch.Add(2*time.Hour), epoch))
		if _, err := f.TranscriptParts(ctx, second, [][]byte{digest}); !fault.Is(err, fault.NotFound) {
			t.Errorf("reading a deleted part gave %v", err)
		}
	})
}

func onlyRun(f fixture) string {
	runs, _, err := f.Runs(f.t.Context(), store.RunFilter{OrgID: f.org}, "", 1)
	return must(runs, err)[0].ID
}
