package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// A run holds its lane from when it is its turn until it ends. The holders are
// counted from the runs themselves, so no crash can leave a wrong count behind.

func (c *change) joinLane(ctx context.Context, r *run.Run, now time.Time) error {
	if r.Lane == "" {
		return c.joinRate(ctx, r, now)
	}
	v, err := c.runVersion(ctx, r)
	if err != nil {
		return err
	}
	if _, err := c.lockLane(ctx, r.Lane, r); err != nil {
		return err
	}
	if v.Descriptor.Concurrency.Mode == "latest_wins" {
		if err := c.supersede(ctx, r, now); err != nil {
			return err
		}
	}
	if err := c.block(ctx, r, run.ForLane); err != nil {
		return err
	}
	return c.fillLane(ctx, r, now)
}

// supersede cancels the lane's runs that have not started. A run in another
// environment is no newer form of the same work, so it is left.
func (c *change) supersede(ctx context.Context, by *run.Run, now time.Time) error {
	const others = ` AND org_id = $1 AND lane = $2 AND environment_id = $3 AND id <> $4`
	args := []any{by.OrgID, by.Lane, by.EnvironmentID, by.ID}
	older, err := database.List(ctx, c.Querier, scanRun, selectRun+`WHERE `+waitsForLane+others+c.s.db.ForUpdate(), args...)
	if err != nil {
		return err
	}
	// A holder that is locked is being claimed, or is ending and waits for this lane.
	idle, err := database.List(ctx, c.Querier, scanRun, selectRun+`WHERE `+holdsLane+` AND attempt = 0`+others+c.s.db.SkipLocked(), args...)
	if err != nil {
		return err
	}
	for _, r := range append(older, idle...) {
		r.Supersede(by.ID, now)
		if err := c.save(ctx, r); err != nil {
			return err
		}
		if err := c.returnPermit(ctx, r); err != nil {
			return err
		}
		if err := c.follow(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// fillLane admits runs to the locked lane of r while it has room, and forgets a lane that is empty.
func (c *change) fillLane(ctx context.Context, r *run.Run, now time.Time) error {
	holders, err := database.Column[int](c.Row(ctx, `SELECT count(*) FROM runner_runs WHERE lane = $1 AND `+holdsLane, r.Lane))
	if err != nil {
		return err
	}
	for ; ; holders++ {
		next, err := scanRun(c.Row(ctx,
			selectRun+`WHERE `+waitsForLane+` AND org_id = $1 AND lane = $2 ORDER BY `+inTurn+` LIMIT 1`+c.s.db.ForUpdate(), r.OrgID, r.Lane))
		if errors.Is(err, sql.ErrNoRows) && holders == 0 {
			return c.Exec(ctx, `DELETE FROM runner_lanes WHERE lane = $1`, r.Lane)
		} else if err != nil {
			return database.OrMissing(err, nil)
		}
		v, err := c.runVersion(ctx, next)
		if err != nil || holders >= v.Descriptor.Concurrency.AtOnce() {
			return err
		}
		if next.ID == r.ID {
			next = r
		}
		if err := c.Exec(ctx, `UPDATE runner_lanes SET run_id = $1 WHERE lane = $2`, next.ID, r.Lane); err != nil {
			return err
		}
		if err := c.joinRate(ctx, next, now); err != nil {
			return err
		}
	}
}

// LaneHolder returns the oldest run that holds a lane, or "".
func (s *Store) LaneHolder(ctx context.Context, lane string) (string, error) {
	holder, err := database.Column[string](s.db.Row(ctx, `SELECT id FROM runner_runs WHERE lane = $1 AND `+holdsLane+` ORDER BY id LIMIT 1`, lane))
	return holder, database.OrMissing(err, nil)
}
