package store

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// debounce has a new run wait for its period, in the place of the one that waited. The lane's row names that.
func (c *change) debounce(ctx context.Context, r *run.Run, now time.Time) error {
	v, err := c.runVersion(ctx, r)
	if err != nil {
		return err
	}
	waitingID, err := c.lockLane(ctx, r.DebounceLane, r)
	if err != nil {
		return err
	}
	// One that is locked is leaving, and waits for the lane's row.
	waiting, err := database.List(ctx, c.Querier, scanRun,
		selectRun+`WHERE id = $1 AND status = $2 AND blocked AND hold = $3`+c.s.db.SkipLocked(), waitingID, int32(run.Queued), int32(run.ForDebounce))
	if err != nil {
		return err
	}
	for _, older := range waiting {
		r.QueuedAt = older.QueuedAt // So max_wait counts from the first of them.
		// Nothing follows its end, or a burst would send a notification for each of its inputs.
		older.Supersede(r.ID, now)
		if err := c.save(ctx, older); err != nil {
			return err
		}
	}
	if err := c.Exec(ctx, `UPDATE runner_lanes SET run_id = $1 WHERE lane = $2`, r.ID, r.DebounceLane); err != nil {
		return err
	}
	rule := v.Descriptor.Debounce
	r.WakeAt = now.Add(rule.Period.Value()).UnixMicro()
	if rule.MaxWait != "" {
		r.WakeAt = min(r.WakeAt, r.QueuedAt+rule.MaxWait.Value().Microseconds())
	}
	if r.WakeAt <= now.UnixMicro() {
		return c.endDebounce(ctx, r, now)
	}
	return c.block(ctx, r, run.ForDebounce)
}

func (c *change) endDebounce(ctx context.Context, r *run.Run, now time.Time) error {
	if err := c.leaveDebounce(ctx, r); err != nil {
		return err
	}
	r.WakeAt = 0
	return c.joinLane(ctx, r, now)
}

func (c *change) leaveDebounce(ctx context.Context, r *run.Run) error {
	return c.Exec(ctx, `DELETE FROM runner_lanes WHERE lane = $1 AND run_id = $2`, r.DebounceLane, r.ID)
}
