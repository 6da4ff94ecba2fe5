package store_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Callers start, cancel, claim and finish runs of one lane, all at once.
func TestALaneHasOneActiveRunAndNeverSticks(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.queue("a", "", 0)
		w, ctx := must(f.Workflow(t.Context(), f.org, "a")), t.Context()
		queue := store.Queue{ID: run.Placement{}.ID(f.org)}
		var active atomic.Int32
		work := func() bool {
			r := f.claim(queue)
			if r == nil {
				return false
			}
			if active.Add(1) > 1 {
				t.Error("two runs of the lane are active")
			}
			must(f.Update(ctx, f.org, r.ID, func(r *run.Run) error {
				active.Add(-1)
				r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}, epoch)
				return nil
			}))
			return true
		}
		var callers sync.WaitGroup
		for seed := range uint64(5) {
			callers.Go(func() {
				for random, i := rand.New(rand.NewPCG(seed, 0)), 0; i < 25; i++ {
					r := run.New(run.Origin{ID: rpc.NewID(), OrgID: f.org, WorkflowID: w.ID, Version: 1, PlacementID: queue.ID, Lane: "lane"}, epoch)
					r.LatestWins = random.IntN(3) == 0
					must(0, f.Create(ctx, r, store.Payloads{}))
					if random.IntN(3) == 0 {
						_, _ = f.Update(ctx, f.org, r.ID, func(r *run.Run) error { return r.Cancel(epoch) }) // It may have ended.
					} else {
						work()
					}
				}
			})
		}
		callers.Wait()
		for more := true; more; {
			more = work()
		}
		if err := f.CheckIdle(ctx, w); err != nil || must(f.LaneHolder(ctx, "lane")) != "" {
			t.Errorf("the lane is stuck: %v", err)
		}
	})
}

func TestWhatAChildBehindALaneNeeds(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.queue("a", "", 0)
		w, ctx := must(f.Workflow(t.Context(), f.org, "a")), t.Context()
		queue := store.Queue{ID: run.Placement{}.ID(f.org)}
		start := func(lane, caller string) string {
			r := run.New(run.Origin{
				ID: rpc.NewID(), OrgID: f.org, WorkflowID: w.ID, Version: 1, PlacementID: queue.ID, Lane: lane,
				Family: run.Family{ParentID: caller, Awaited: caller != ""},
			}, epoch)
			return must(r.ID, f.Create(ctx, r, store.Payloads{}))
		}
		whenFull := func() *run.Run {
			return must(f.Claim(ctx, queue, &runnerv1.ClaimRequest{ChildrenOnly: true}, func(r *run.Run) error {
				r.Claim(run.Holder{}, lease, epoch)
				return nil
			}))
		}
		a, b := start("a", ""), start("b", "")
		if start("b", ""); whenFull() != nil || must(f.LaneWaitsFor(ctx, "a", b)) {
			t.Error("a run that nobody waits for is taken to be needed")
		}
		start("b", a)
		if r := whenFull(); r == nil || r.ID != b {
			t.Errorf("a full worker took %+v, not the run that is in a child's way", r)
		}
		if !must(f.LaneWaitsFor(ctx, "a", b)) || must(f.LaneWaitsFor(ctx, "b", a)) {
			t.Error("lane a waits for the holder of b, and not the other way round")
		}
	})
}
