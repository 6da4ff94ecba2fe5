// Package clock starts the runs of cron triggers and of programs' schedules.
package clock

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// grace is how late a time may still fire.
const grace = time.Minute

// Clock is one replica's.
type Clock struct {
	Store *store.Store
	// Room refuses a new run of an org that has too many queued.
	Room    func(org string) error
	Now     func() time.Time
	UpSince time.Time
	Log     *slog.Logger
}

// Tick fires every schedule that is due.
func (c *Clock) Tick(ctx context.Context) error {
	for {
		now, fired := c.Now(), false
		if next, found, err := c.Store.NextDue(ctx, now); !found || next.After(now) {
			return err
		}
		err := c.Store.Fire(ctx, now, func(s *store.Schedule, w *store.Workflow, v *store.Version) ([]*run.Run, time.Time) {
			fired = true
			return c.decide(ctx, s, w, v, now)
		})
		if err != nil || !fired { // Another replica has the rest.
			return err
		}
	}
}

func (c *Clock) decide(ctx context.Context, s *store.Schedule, w *store.Workflow, v *store.Version, now time.Time) (runs []*run.Run, next time.Time) {
	log := c.Log.With("workflow", w.Slug, "schedule", s.ID)
	rule, err := Parse(s.When)
	if err != nil {
		log.Error("a schedule cannot be read, and is put off for an hour", "error", err)
		return nil, now.Add(time.Hour)
	}
	due := time.UnixMicro(s.NextAt)
	fire, missed, next := rule.Plan(due, now, c.UpSince)
	if w.Enabled && v == nil && next.IsZero() { // A one-off is not lost, but waits for a release.
		return nil, now.Add(grace)
	}
	if !w.Enabled || v == nil {
		return nil, next
	}
	if missed {
		log.Warn("missed cron times while no runner was up", "first", due, "catch_up", w.CatchUp)
		if w.CatchUp {
			fire = append([]time.Time{due}, fire...)
		}
	}
	if err := c.Room(w.OrgID); err != nil && !next.IsZero() {
		log.Warn("a due time starts no run", "error", err)
		return nil, next
	}
	var requestID string
	if s.When.GetAt() != "" { // A one-off goes as it fires, and a maker that repeats its call stores it again.
		requestID = launch.OwnID("at", w.ID, s.Fingerprint, s.When.GetAt(), s.When.GetTimezone())
	}
	env := store.Environment{ID: s.EnvironmentID, Name: s.Environment}
	for _, at := range fire {
		req := launch.Request{
			Workflow: w, Version: v, Payloads: store.Payloads{Input: s.Input}, Depth: s.Depth, RequestID: requestID, Environment: env,
			Trigger: launch.Object{"kind": "cron", "firedAt": at.UnixMilli(), "source": s.ID},
			Actor:   launch.Object{"type": "cron", "rule": cmp.Or(s.When.GetCron(), s.When.GetRate(), s.When.GetAt())},
		}
		if starters := strings.Fields(s.Starters); len(starters) > 0 {
			req.Actor["starter_ids"] = starters
		}
		runs = append(runs, launch.Triggered(ctx, req, s.Trigger(v.Descriptor), now))
	}
	return runs, next
}

// Plan sorts the times from due up to now. One is missed if it is over a minute
// old, or if it and its successor both came before the replica was up. A one-off
// is never missed.
func (r Rule) Plan(due, now, upSince time.Time) (fire []time.Time, missed bool, next time.Time) {
	if oldest := now.Add(-grace); due.Before(oldest) && r.at.IsZero() {
		due, missed = r.skipTo(due, oldest), true
	}
	for ; !due.IsZero() && !due.After(now); due = next {
		if next = r.Next(due); !next.IsZero() && next.Before(upSince) {
			missed = true
		} else {
			fire = append(fire, due)
		}
	}
	return fire, missed, due
}
