package store

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// One run holds a lane from when it is its turn until it ends. The others are
// blocked, which keeps them out of the queue's index, so claims never see lanes.

func (c *change) joinLane(ctx context.Context, r *run.Run, now time.Time) error {
	if r.Lane == "" {
		return nil
	}
	// The update changes nothing. It takes the row's lock.
	holder, err := database.Column[string](c.Row(ctx, `INSERT INTO runner_lanes (lane, org_id, run_id) VALUES ($1, $2, $3)
		ON CONFLICT (lane) DO UPDATE SET run_id = runner_lanes.run_id RETURNING run_id`, r.Lane, r.OrgID, r.ID))
	if err != nil || holder == r.ID {
		return err
	}
	if r.LatestWins {
		if free, err := c.supersede(ctx, r, holder, now); err != nil {
			return err
		} else if free {
			return c.Exec(ctx, `UPDATE runner_lanes SET run_id = $1 WHERE lane = $2`, r.ID, r.Lane)
		}
	}
	r.Blocked = true
	return c.Exec(ctx, `UPDATE runner_runs SET blocked = TRUE WHERE id = $1`, r.ID)
}

// supersede cancels the lane's runs that have not started, and reports whether
// the holder was one. A run in another environment is no newer form of the same
// work, so it is left.
func (c *change) supersede(ctx context.Context, by *run.Run, holder string, now time.Time) (free bool, err error) {
	older, err := database.List(ctx, c.Querier, scanRun,
		selectRun+`WHERE status = 1 AND blocked AND org_id = $1 AND lane = $2 AND environment_id = $3`+c.s.db.ForUpdate(), by.OrgID, by.Lane, by.EnvironmentID)
	if err != nil {
		return false, err
	}
	// A holder that is locked is being claimed, or is ending and waits for this lane.
	idle, err := database.List(ctx, c.Querier, scanRun,
		selectRun+`WHERE id = $1 AND status = 1 AND attempt = 0 AND environment_id = $2`+c.s.db.SkipLocked(), holder, by.EnvironmentID)
	if err != nil {
		return false, err
	}
	for _, r := range append(older, idle...) {
		r.Supersede(by.ID, now)
		if err := c.save(ctx, r); err != nil {
			return false, err
		}
		if err := c.follow(ctx, r); err != nil {
			return false, err
		}
	}
	return len(idle) > 0, nil
}

// leaveLane hands an ended holder's lane to the oldest run behind it.
func (c *change) leaveLane(ctx context.Context, r *run.Run) error {
	if r.Lane == "" || r.Blocked {
		return nil
	}
	if held, err := c.ExecCount(ctx, `UPDATE runner_lanes SET run_id = run_id WHERE lane = $1 AND run_id = $2`, r.Lane, r.ID); err != nil || held == 0 {
		return err
	}
	var next, pool string
	err := c.Row(ctx, `SELECT id, pool FROM runner_runs WHERE status = 1 AND blocked AND org_id = $1 AND lane = $2 ORDER BY id LIMIT 1`+c.s.db.ForUpdate(),
		r.OrgID, r.Lane)(&next, &pool)
	if errors.Is(err, sql.ErrNoRows) {
		return c.Exec(ctx, `DELETE FROM runner_lanes WHERE lane = $1`, r.Lane)
	} else if err != nil {
		return err
	}
	if err := c.Exec(ctx, `UPDATE runner_lanes SET run_id = $1 WHERE lane = $2`, next, r.Lane); err != nil {
		return err
	}
	c.topics = append(c.topics, QueueTopic(pool))
	return c.Exec(ctx, `UPDATE runner_runs SET blocked = FALSE, queued_at = $1 WHERE id = $2`, r.EndedAt, next)
}

// LaneHolder returns the run that holds a lane, or "".
func (s *Store) LaneHolder(ctx context.Context, lane string) (string, error) {
	holder, err := database.Column[string](s.db.Row(ctx, `SELECT run_id FROM runner_lanes WHERE lane = $1`, lane))
	return holder, database.OrMissing(err, nil)
}

// LaneWaitsFor reports whether a lane's holder is the run, or waits for it
// through any chain of awaited children and of the lanes that they wait for.
func (s *Store) LaneWaitsFor(ctx context.Context, lane, runID string) (bool, error) {
	return database.Column[bool](s.db.Row(ctx, `
		WITH RECURSIVE needed(id) AS (
			SELECT run_id FROM runner_lanes WHERE lane = $1
			UNION
			SELECT CASE WHEN c.blocked THEN (SELECT run_id FROM runner_lanes l WHERE l.lane = c.lane) ELSE c.id END
			FROM needed JOIN runner_runs c ON c.parent_id = needed.id AND c.parent_id <> '' AND c.awaited AND c.ended_at = 0
		)
		SELECT EXISTS (SELECT 1 FROM needed WHERE id = $2)`, lane, runID))
}

// Blocked counts, for each org, the queued runs that wait for a lane.
func (s *Store) Blocked(ctx context.Context) ([]Queue, error) {
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (q Queue, err error) {
		err = scan(&q.OrgID, &q.Depth)
		return q, err
	}, `SELECT org_id, count(*) FROM runner_runs WHERE status = 1 AND blocked GROUP BY org_id`)
}
