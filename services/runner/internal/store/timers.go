package store

import (
	"context"
	"fmt"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// WakeDue queues the runs whose sleep, backoff or debounce has ended.
func (s *Store) WakeDue(ctx context.Context, now time.Time) error {
	return s.eachDue(ctx, wakeRun, "wake_at", "", now, func(c *change, r *run.Run) error {
		switch {
		case r.WakeAt == 0 || r.WakeAt > now.UnixMicro():
		case r.Blocked:
			return c.endDebounce(ctx, r, now)
		default:
			r.Wake(now)
		}
		return nil
	})
}

var stillRunning = fmt.Sprintf(` AND ended_at = 0 AND status <> %d AND error IS NULL`, run.Cancelling)

// TimeOutDue stops the runs that are past their deadlines.
func (s *Store) TimeOutDue(ctx context.Context, now time.Time) error {
	return s.eachDue(ctx, timeOutRun, "deadline", stillRunning, now, func(_ *change, r *run.Run) error {
		r.TimeOut(now)
		return nil
	})
}

// eachDue changes each run whose time in a column has come, until none is left.
func (s *Store) eachDue(ctx context.Context, job Job, column, condition string, now time.Time, fn func(*change, *run.Run) error) error {
	for {
		due, err := database.List(ctx, s.db.Querier, scanRef, `SELECT org_id, id FROM runner_runs WHERE `+column+` > 0 AND `+column+` <= $1`+
			condition+s.putOff.except(job, "id", now)+` ORDER BY `+column+` LIMIT 1000`, now.UnixMicro())
		if err != nil || len(due) == 0 {
			return err
		}
		for _, ref := range due {
			if err := s.Isolate(ctx, job, ref.ID, now, func() error { return s.changeRun(ctx, ref.OrgID, ref.ID, fn) }); err != nil {
				return err
			}
		}
	}
}

// startClocks begins a run's timeout, and the period of its rate, at its first claim.
func (s *Store) startClocks(ctx context.Context, tx database.Querier, r *run.Run) error {
	v, err := s.version(ctx, tx, r.WorkflowID, r.Version)
	if err != nil {
		return err
	}
	if timeout := v.Descriptor.Timeout.Value(); timeout > 0 && (!s.Debugged || r.ParentID != "") {
		r.Deadline = r.StartedAt + timeout.Microseconds()
	}
	return freePermit(ctx, tx, r, r.StartedAt+v.Descriptor.Rate.Per.Value().Microseconds())
}
