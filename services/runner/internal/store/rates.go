package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// A rate has as many permits as its limit. A run takes one before it may be claimed,
// and that is free again one period after the run has started. So no period holds
// more starts than the limit, even when workers come back to a full queue.

func (c *change) joinRate(ctx context.Context, r *run.Run, now time.Time) error {
	if r.RateLane == "" {
		return c.unblock(ctx, r, now)
	}
	if _, err := c.lockLane(ctx, r.RateLane, r); err != nil {
		return err
	}
	if err := c.block(ctx, r, run.ForRate); err != nil {
		return err
	}
	_, err := c.fillRate(ctx, r.RateLane, now, r)
	return err
}

// admitBatch keeps the lock short when thousands of permits come free at once.
const admitBatch = 200

// fillRate hands a locked rate's free permits to the runs that wait. It reports
// whether it left one that could perhaps have gone. If it admits joining, it changes that value.
func (c *change) fillRate(ctx context.Context, lane string, now time.Time, joining *run.Run) (unfinished bool, err error) {
	taken, err := database.Column[int](c.Row(ctx,
		`SELECT count(*) FROM runner_permits WHERE lane = $1 AND (free_at = 0 OR free_at > $2)`, lane, now.UnixMicro()))
	if err != nil {
		return false, err
	}
	first := selectRun + `WHERE ` + waitsForRate + ` AND rate_lane = $1 ORDER BY ` + inTurn + ` LIMIT 1`
	for range admitBatch {
		// A run that is locked is being cancelled, and may wait for this rate as it hands its lane on.
		next, err := scanRun(c.Row(ctx, first+c.s.db.SkipLocked(), lane))
		if errors.Is(err, sql.ErrNoRows) {
			_, err = scanRun(c.Row(ctx, first, lane))
			return err == nil, database.OrMissing(err, nil)
		} else if err != nil {
			return false, err
		}
		v, err := c.runVersion(ctx, next)
		if err != nil || taken >= v.Descriptor.Rate.Limit {
			return false, err
		}
		taken++
		if joining != nil && next.ID == joining.ID {
			next = joining
		}
		if err := c.Exec(ctx, `INSERT INTO runner_permits (lane, run_id, free_at) VALUES ($1, $2, 0)`, lane, next.ID); err != nil {
			return false, err
		}
		if err := c.unblock(ctx, next, now); err != nil {
			return false, err
		}
	}
	return true, nil
}

func freePermit(ctx context.Context, tx database.Querier, r *run.Run, at int64) error {
	if r.RateLane == "" {
		return nil
	}
	return tx.Exec(ctx, `UPDATE runner_permits SET free_at = $3 WHERE lane = $1 AND run_id = $2`, r.RateLane, r.ID, at)
}

// returnPermit frees the permit of a run that has ended without a start.
func (c *change) returnPermit(ctx context.Context, r *run.Run) error {
	if r.Attempt > 0 {
		return nil
	}
	return freePermit(ctx, c.Querier, r, r.EndedAt)
}

// PassPermits hands on each permit that is free, and returns when the next one will be, or the zero time.
func (s *Store) PassPermits(ctx context.Context, now time.Time) (time.Time, error) {
	due := `FROM runner_permits WHERE free_at > 0` + s.putOff.except(passPermits, "lane", now)
	lanes, err := database.List(ctx, s.db.Querier, database.Column[string],
		`SELECT DISTINCT lane FROM (SELECT lane `+due+` AND free_at <= $1 ORDER BY free_at LIMIT 1000) first`, now.UnixMicro())
	if err != nil {
		return time.Time{}, err
	}
	for _, lane := range lanes {
		if err := s.Isolate(ctx, passPermits, lane, now, func() error { return s.passPermits(ctx, lane, now) }); err != nil {
			return time.Time{}, err
		}
	}
	next, err := database.Column[int64](s.db.Row(ctx, `SELECT free_at `+due+` ORDER BY free_at LIMIT 1`))
	if err != nil {
		return time.Time{}, database.OrMissing(err, nil)
	}
	return time.UnixMicro(next), nil
}

func (s *Store) passPermits(ctx context.Context, lane string, now time.Time) error {
	return s.change(ctx, func(c *change) error {
		if _, err := c.lockLane(ctx, lane, &run.Run{}); err != nil {
			return err
		}
		if unfinished, err := c.fillRate(ctx, lane, now, nil); unfinished || err != nil {
			return err // The free permits stay, so the rate is still due.
		}
		if err := c.Exec(ctx, `DELETE FROM runner_permits WHERE lane = $1 AND free_at > 0 AND free_at <= $2`, lane, now.UnixMicro()); err != nil {
			return err
		}
		return c.Exec(ctx, `DELETE FROM runner_lanes WHERE lane = $1 AND NOT EXISTS (SELECT 1 FROM runner_permits WHERE lane = $1)`, lane)
	})
}

// permitStep gathers the permits that come free close together into one transaction.
const permitStep = 20 * time.Millisecond

// KeepRates passes each permit on as it comes free, until none does within horizon.
// No rate's period is under a second, so a horizon of that misses no permit.
func (s *Store) KeepRates(ctx context.Context, horizon time.Duration) error {
	for {
		next, err := s.PassPermits(ctx, time.Now())
		if err != nil || next.IsZero() || time.Until(next) > 2*horizon {
			return err
		}
		if !chore.Pause(ctx, min(horizon, max(permitStep, time.Until(next)))) {
			return nil
		}
	}
}
