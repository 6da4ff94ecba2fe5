package store_test

import (
	"sync"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// child starts one that a run awaits, and claims it.
func (f fixture) child(parent *run.Run) *run.Run {
	origin := parent.Origin
	origin.ID, origin.Family = rpc.NewID(), run.Family{ParentID: parent.ID, RootID: parent.ID, Awaited: true}
	must(0, f.CreateChild(f.t.Context(), parent.Attempt, run.New(origin, epoch), nil, store.Payloads{}))
	return f.next()
}

func (f fixture) parkFor(parent, child *run.Run) *run.Run {
	parked := &runnerv1.Parked{ChildRunIds: []string{child.ID}, Program: true, Started: true}
	return f.end(parent, &runnerv1.Outcome{Kind: &runnerv1.Outcome_Parked{Parked: parked}})
}

func TestAChildThatEndsAsItsParentParksStillWakesIt(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		for range 20 {
			parent := f.begin()
			child := f.child(parent)
			var racing sync.WaitGroup
			racing.Go(func() { f.parkFor(parent, child) })
			racing.Go(func() { f.end(child, completed) })
			racing.Wait()
			wakes := must(f.TakeFollowups(t.Context(), store.WakeParent, 10, epoch, epoch.Add(time.Hour)))
			parent = must(f.Run(t.Context(), f.org, parent.ID))
			if parent.Parked() && (len(wakes) != 1 || wakes[0].Target != parent.ID) {
				t.Fatalf("the parent is parked, and these would wake it: %v", wakes)
			}
			must(f.Update(t.Context(), f.org, parent.ID, func(r *run.Run) error {
				r.Supersede("", epoch)
				return nil
			}))
		}
	})
}

func TestAParkedProgramIsWokenToCleanUpAtItsTimeout(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		parent := f.begin()
		parked := f.parkFor(parent, f.child(parent))
		if !parked.Pin.Set || parked.Status != run.WaitingForChild {
			t.Fatalf("the parked run is %s, with the pin %v", parked.Status, parked.Pin)
		}
		f.write(`UPDATE runner_runs SET deadline = 1 WHERE id = $1`, parent.ID)
		must(0, f.TimeOutDue(t.Context(), epoch))
		if shown := must(f.Run(t.Context(), f.org, parent.ID)).ShownStatus(); shown != run.Cancelling {
			t.Errorf("past its deadline it is %s", shown)
		}
		woken := f.next()
		if !woken.Woken || woken.Status != run.Cancelling {
			t.Errorf("its claim finds it %s, and woken: %t", woken.Status, woken.Woken)
		}
		if ended := f.end(woken, completed); ended.Status != run.Failed || ended.Error.GetCode() != fault.Timeout {
			t.Errorf("it ends as %s, with %v", ended.Status, ended.Error)
		}
	})
}
