package store_test

import (
	"sync"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestOfANewRunAndItsEnvironmentsDeletionOnlyOneSucceeds(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		ctx := t.Context()
		w, err := f.Deploy(ctx, f.org, store.Version{PackageDigest: "sha256:0", Descriptor: &descriptor.Descriptor{
			Slug: "a", CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg},
		}}, store.Change{}, epoch)
		must(0, err)
		for round := range 60 {
			environment := rpc.NewID()
			start := func() (string, error) {
				origin := run.Origin{ID: rpc.NewID(), OrgID: f.org, WorkflowID: w.ID, Slug: "a", Version: 1, PlacementID: run.Placement{}.ID(f.org)}
				origin.EnvironmentID = environment
				return origin.ID, f.Create(ctx, run.New(origin, epoch), store.Payloads{})
			}
			if round%2 == 0 { // An environment that has had a run is locked in another way.
				must(f.Update(ctx, f.org, must(start()), func(r *run.Run) error { return r.Cancel(epoch) }))
			}
			var started, closed error
			var racing sync.WaitGroup
			racing.Go(func() { _, started = start() })
			racing.Go(func() { closed = f.CloseEnvironment(ctx, f.org, environment, "staging") })
			racing.Wait()
			runWon := started == nil && fault.Is(closed, fault.Conflict)
			deletionWon := closed == nil && fault.Is(started, fault.NotFound)
			if !runWon && !deletionWon {
				t.Fatalf("round %d: the start gave %v, and the deletion %v", round, started, closed)
			}
		}
	})
}
