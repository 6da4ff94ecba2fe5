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
	if v.Descriptor.Concurrency.Mode != "limited" {
		if err := c.leaveSharedLane(ctx, r); err != nil {
			return err
		}
	}
	if v.Descriptor.Concurrency.Mode == "latest_wins" && r.Variant.GetFork() == nil { // A fork is no newer form of the work.
		if err := c.supersede(ctx, r, now); err != nil {
			return err
		}
	}
	if err := c.block(ctx, r, run.ForLane); err != nil {
		return err
	}
	return c.fillLane(ctx, r, now)
}

// leaveSharedLane moves a run from the locked lane that all environments share to one of
// its environment's own, if that is protected, so that no trial elsewhere can hold it up.
// While the environment has runs in the other lane it goes where they are, or it would overlap them.
func (c *change) leaveSharedLane(ctx context.Context, r *run.Run) error {
	shared, own := r.Lane, r.Lane+"/"+r.EnvironmentID
	p, err := protection(ctx, c.Querier, r.OrgID, r.EnvironmentID)
	if err != nil {
		return err
	}
	other := own
	if p != nil {
		other = shared
	}
	const same = ` AND org_id = $1 AND lane = $2 AND environment_id = $3 AND id <> $4`
	otherInUse, err := database.Column[bool](c.Row(ctx, `SELECT EXISTS (SELECT 1 FROM runner_runs WHERE `+holdsLane+same+`)
		OR EXISTS (SELECT 1 FROM runner_runs WHERE `+waitsForLane+same+`)`, r.OrgID, other, r.EnvironmentID, r.ID))
	if err != nil || otherInUse == (p != nil) {
		return err
	}
	if err := c.Exec(ctx, `DELETE FROM runner_lanes WHERE lane = $1 AND run_id = $2`, shared, r.ID); err != nil {
		return err
	}
	r.Lane = own
	if err := c.Exec(ctx, `UPDATE runner_runs SET lane = $2 WHERE id = $1`, r.ID, own); err != nil {
		return err
	}
	_, err = c.lockLane(ctx, own, r)
	return err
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
