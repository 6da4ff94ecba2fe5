package store_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/followup"
	"github.com/trestle-run/trestle/services/runner/internal/reaper"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

func (f fixture) write(query string, args ...any) {
	must(0, f.DB().Write(f.t.Context(), query, args...))
}

func (f fixture) column(query string) []string {
	return must(database.List(f.t.Context(), f.DB().Querier, database.Column[string], query))
}

func (f fixture) recordLog() *strings.Builder {
	log := new(strings.Builder)
	f.Log = slog.New(slog.NewTextHandler(log, nil))
	return log
}

// schedules makes one for each ID, all due by the epoch and in the order given.
func (f fixture) schedules(ids ...string) {
	f.queue("a", "", 0)
	w, err := f.Workflow(f.t.Context(), f.org, "a")
	must(0, err)
	for i, id := range ids {
		must(f.CreateSchedule(f.t.Context(), &store.Schedule{
			ID: id, OrgID: f.org, WorkflowID: w.ID, Fingerprint: id, When: &runnerv1.When{Rate: "1 hour"},
			NextAt: epoch.UnixMicro() - int64(len(ids)-i),
		}))
	}
}

// firing starts one run, whose request ID names the schedule.
func firing(s *store.Schedule, w *store.Workflow, _ *store.Version) ([]*run.Run, time.Time) {
	origin := run.Origin{
		ID: rpc.NewID(), OrgID: w.OrgID, WorkflowID: w.ID, Version: 1, PlacementID: run.Placement{}.ID(w.OrgID), RequestID: s.ID + " " + rpc.NewID(),
	}
	return []*run.Run{run.New(origin, epoch)}, epoch.Add(time.Hour)
}

func (f fixture) wantFired(want map[string]int) {
	f.t.Helper()
	got := map[string]int{}
	for _, request := range f.column(`SELECT request_id FROM runner_runs`) {
		got[strings.Fields(request)[0]]++
	}
	if !maps.Equal(got, want) {
		f.t.Errorf("runs by schedule = %v, want %v", got, want)
	}
}

func TestAScheduleThatFailsIsPutOffAndTheOthersFire(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		log := f.recordLog()
		f.schedules("first", "panics", "refused", "unreadable", "last")
		f.write(`UPDATE runner_schedules SET depth = -1 WHERE id = 'unreadable'`)
		broken := func(s *store.Schedule, w *store.Workflow, v *store.Version) ([]*run.Run, time.Time) {
			runs, next := firing(s, w, v)
			switch s.ID {
			case "panics":
				panic("a bug")
			case "refused": // The database refuses the second run, when the first is already stored.
				again, _ := firing(s, w, v)
				again[0].NewEvents = append(again[0].NewEvents, again[0].NewEvents...)
				runs = append(runs, again...)
			}
			return runs, next
		}
		for range 2 {
			must(0, f.Fire(t.Context(), epoch, broken))
		}
		f.wantFired(map[string]int{"first": 1, "last": 1})
		for _, id := range []string{"panics", "refused", "unreadable"} {
			if n := strings.Count(log.String(), "id="+id); n != 1 {
				t.Errorf("%s is logged %d times, want 1", id, n)
			}
		}
		if next, _, err := f.NextDue(t.Context(), epoch); err != nil || !next.Equal(epoch.Add(time.Hour)) {
			t.Errorf("next due at %v, %v; want in an hour", next, err)
		}

		f.write(`UPDATE runner_schedules SET depth = 0`)
		later := epoch.Add(10 * time.Second)
		if next, _, err := f.NextDue(t.Context(), later); err != nil || next.UnixMicro() != epoch.UnixMicro()-4 {
			t.Errorf("next due at %v, %v; want the time that failed", next, err)
		}
		must(0, f.Fire(t.Context(), later, firing))
		f.wantFired(map[string]int{"first": 1, "panics": 1, "refused": 1, "unreadable": 1, "last": 1})
	})
}

func TestMoreThanABatchOfFailingSchedulesHidesNoOther(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.recordLog()
		var ids []string
		for i := range 70 {
			ids = append(ids, fmt.Sprint("bad", i))
		}
		f.schedules(append(ids, "good")...)
		f.write(`UPDATE runner_schedules SET depth = -1 WHERE id <> 'good'`)
		for range 2 {
			must(0, f.Fire(t.Context(), epoch, firing))
		}
		f.wantFired(map[string]int{"good": 1})
	})
}

func TestAnOutagePutsOffNoSchedule(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		f.schedules("first", "last")
		outage := fault.New(fault.Unavailable, "the database is unavailable")
		if err := f.Isolate(t.Context(), "firing a schedule", "first", epoch, func() error { return outage }); !errors.Is(err, outage) {
			t.Errorf("an outage gave %v", err)
		}
		ctx, cutOff := context.WithCancel(t.Context())
		defer cutOff()
		err := f.Fire(ctx, epoch, func(s *store.Schedule, w *store.Workflow, v *store.Version) ([]*run.Run, time.Time) {
			if s.ID == "last" {
				cutOff()
			}
			return firing(s, w, v)
		})
		if err == nil {
			t.Error("a batch that was cut off gave no error")
		}
		// PostgreSQL may take a moment to drop the locks, and this waits for them.
		f.write(`UPDATE runner_schedules SET depth = 0`)
		must(0, f.Fire(t.Context(), epoch, firing))
		f.wantFired(map[string]int{"first": 1, "last": 1})
	})
}

func TestADamagedRunHoldsUpNoOther(t *testing.T) {
	now := epoch.Add(time.Hour)
	for name, c := range map[string]struct {
		damage, left string
		job          func(fixture) error
	}{
		"reaping": {`UPDATE runner_runs SET depth = -1, lease_until = 1 WHERE id = $1`, `lease_until > 0`, func(f fixture) (err error) {
			at := now
			leases := &reaper.Reaper{
				Store: f.Store, Lease: lease, Log: f.Log, Now: func() time.Time { return at }, Probe: func(context.Context) error { return nil },
			}
			for ; err == nil && !at.After(now.Add(lease)); at = at.Add(lease / 2) {
				err = leases.Tick(f.t.Context())
			}
			return err
		}},
		"waking": {`UPDATE runner_runs SET depth = -1, wake_at = 1 WHERE id = $1`, `wake_at > 0`, func(f fixture) error {
			f.write(fmt.Sprintf(`UPDATE runner_runs SET wake_at = 2, lease_until = 0, status = %d WHERE wake_at = 0`, runnerv1.RunStatus_RUN_STATUS_SLEEPING))
			return f.WakeDue(f.t.Context(), now)
		}},
		"retention": {`INSERT INTO keeps VALUES ($1)`, `TRUE`, func(f fixture) error {
			f.write(`UPDATE runner_runs SET ended_at = CASE WHEN id IN (SELECT id FROM keeps) THEN 1 ELSE 2 END`)
			return f.ExpireRuns(f.t.Context(), now)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, f fixture) {
				log := f.recordLog()
				f.write(`CREATE TABLE keeps (id TEXT REFERENCES runner_runs (id))`)
				f.queue("a", "", 2)
				q := must(f.Queues(t.Context(), ""))[0]
				damaged := f.claim(q).ID
				f.claim(q)
				f.write(c.damage, damaged)
				must(0, c.job(f))
				if left := f.column(`SELECT id FROM runner_runs WHERE ` + c.left); len(left) != 1 || left[0] != damaged {
					t.Errorf("the runs left are %v, want only %s", left, damaged)
				}
				if !strings.Contains(log.String(), "id="+damaged) {
					t.Errorf("the log does not name the run: %s", log)
				}
			})
		})
	}
}

func TestAFollowupThatPanicsIsTriedAgainLater(t *testing.T) {
	onBoth(t, func(t *testing.T, f fixture) {
		log := f.recordLog()
		f.queue("a", "", 1)
		f.write(`INSERT INTO runner_followups (org_id, run_id, kind, tries, due_at, target) SELECT org_id, id, 'trigger', 0, 0, 'b' FROM runner_runs`)
		w := &followup.Worker{Store: f.Store, Log: f.Log, Now: func() time.Time { return epoch }, Room: func(string) error { panic("a bug") }}
		must(0, w.Drain(t.Context(), store.TriggerWorkflow))
		again := must(f.TakeFollowups(t.Context(), store.TriggerWorkflow, 9, epoch.Add(time.Second), epoch.Add(time.Hour)))
		if len(again) != 1 || !strings.Contains(log.String(), "a bug") {
			t.Errorf("%d are due a second later, want 1; the log has %q", len(again), log)
		}
	})
}
