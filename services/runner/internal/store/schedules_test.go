package store_test

import (
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func TestOnlyFiringLoadsASchedulesInput(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.schedules("first")
		f.write(`UPDATE runner_schedules SET input = '1'`)
		if listed := must(f.Schedules(t.Context(), f.org, "", "z", 10)); len(listed) != 1 || listed[0].Input != "" {
			t.Errorf("listed %+v", listed)
		}
		var fired *run.Run
		must(0, f.Fire(t.Context(), epoch, func(s *store.Schedule, w *store.Workflow, v *store.Version) ([]*run.Run, time.Time) {
			runs, next := firing(s, w, v)
			fired = runs[0]
			return runs, next
		}))
		if input := must(f.Payloads(t.Context(), fired)).Input; input != "1" {
			t.Errorf("the run's input is %q", input)
		}
	})
}

func TestADeployMayMeetItsCronTime(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		deployed := make(chan error, 1)
		deploy := func(digest string) {
			_, err := f.Deploy(t.Context(), f.org, store.Version{PackageDigest: digest, Descriptor: &descriptor.Descriptor{
				Slug: "a", CallableBy: descriptor.CallableBy{Mode: descriptor.AnyoneInOrg}, Triggers: []descriptor.Trigger{{Kind: "cron", Expr: "* * * * *"}},
			}}, store.Change{}, epoch)
			deployed <- err
		}
		deploy("sha256:0")
		must(0, <-deployed)
		due := epoch.Add(time.Minute)
		fired := f.Fire(t.Context(), due, func(_ *store.Schedule, w *store.Workflow, _ *store.Version) ([]*run.Run, time.Time) {
			go deploy("sha256:1")
			time.Sleep(200 * time.Millisecond) // Nothing signals that it has come to wait for a lock.
			origin := run.Origin{ID: rpc.NewID(), OrgID: f.org, WorkflowID: w.ID, Version: 1, PlacementID: run.Placement{}.ID(f.org)}
			return []*run.Run{run.New(origin, due)}, due.Add(time.Minute)
		})
		if err := <-deployed; fired != nil || err != nil {
			t.Errorf("firing: %v; deploying: %v", fired, err)
		}
	})
}
