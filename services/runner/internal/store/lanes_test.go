package store_test

import (
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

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
		if start("b", ""); whenFull() != nil || must(f.LaneWaitsFor(ctx, "a", 1, b)) {
			t.Error("a run that nobody waits for is taken to be needed")
		}
		start("b", a)
		if r := whenFull(); r == nil || r.ID != b {
			t.Errorf("a full worker took %+v, not the run that is in a child's way", r)
		}
		if !must(f.LaneWaitsFor(ctx, "a", 1, b)) || must(f.LaneWaitsFor(ctx, "b", 1, a)) {
			t.Error("lane a waits for the holder of b, and not the other way round")
		}
	})
}

func TestALaneWithSeveralHoldersIsStuckOnlyIfAllAre(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		start := f.deploy(`"concurrency": {"mode": "limited", "limit": 2}`)
		call := func(parent *run.Run) *run.Run {
			r := start(launch.Request{Cause: parent, Child: true, Awaited: true}, epoch)
			return must(r, f.Create(t.Context(), r, store.Payloads{}))
		}
		stuck := func(caller *run.Run) bool { return must(f.LaneWaitsFor(t.Context(), caller.Lane, 2, caller.ID)) }
		a := call(nil)
		if stuck(a) {
			t.Error("a lane with room is stuck")
		}
		b := call(nil)
		if stuck(a) {
			t.Error("a lane is stuck, though its other holder can end")
		}
		if child := call(a); !child.Blocked || stuck(a) || !stuck(b) {
			t.Errorf("with one holder's child in line: blocked %v, stuck for that holder %v, and for the other %v", child.Blocked, stuck(a), stuck(b))
		}
	})
}
