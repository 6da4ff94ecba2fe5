package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// A new run passes its debounce, then its lane, and then its rate. Until it has, it
// is blocked, which keeps it out of the queue's index, so claims never see limits.
//
// Each of the three has a row in runner_lanes, whose lock orders all who count or
// admit its runs. They are locked in that order too. Each run is admitted by the
// limit of its own version, so trying a version lifts no limit of another's runs.

// The holds as the partial indexes name them, since those cannot use a bound value.
var (
	waitsForLane = fmt.Sprintf(`status = %d AND blocked AND hold = %d`, run.Queued, run.ForLane)
	waitsForRate = fmt.Sprintf(`status = %d AND blocked AND hold = %d`, run.Queued, run.ForRate)
	holdsLane    = fmt.Sprintf(`lane <> '' AND ended_at = 0 AND (NOT blocked OR hold = %d)`, run.ForRate)
)

// inTurn is the order in which waiting runs go.
const inTurn = `priority DESC, id`

// admit takes a new run as far as it may go.
func (c *change) admit(ctx context.Context, r *run.Run, now time.Time) error {
	if r.DebounceLane != "" {
		return c.debounce(ctx, r, now)
	}
	return c.joinLane(ctx, r, now)
}

// leave gives up what a run held when it ended.
func (c *change) leave(ctx context.Context, r *run.Run) error {
	if r.Blocked && r.Hold == run.ForDebounce {
		return c.leaveDebounce(ctx, r)
	}
	if err := c.returnPermit(ctx, r); err != nil {
		return err
	}
	if r.Blocked {
		if err := c.noteGap(ctx, r); err != nil {
			return err
		}
	}
	if r.Lane == "" || r.Blocked && r.Hold == run.ForLane {
		return nil
	}
	if _, err := c.lockLane(ctx, r.Lane, r); err != nil {
		return err
	}
	return c.fillLane(ctx, r, time.UnixMicro(r.EndedAt))
}

// noteGap has a waiting run's line looked at once its end has committed, if the first in that line
// is of another version, whose limit may be higher. To do so now could deadlock with one who waits for r.
func (c *change) noteGap(ctx context.Context, r *run.Run) error {
	line, lane := waitsForLane+` AND org_id = $1 AND lane = $2`, r.Lane
	if r.Hold == run.ForRate {
		line, lane = waitsForRate+` AND org_id = $1 AND rate_lane = $2`, r.RateLane
	}
	first, err := database.Column[uint32](c.Row(ctx, `SELECT version FROM runner_runs WHERE `+line+` ORDER BY `+inTurn+` LIMIT 1`, r.OrgID, lane))
	if err == nil && first != r.Version {
		c.gaps = append(c.gaps, r)
	}
	return database.OrMissing(err, nil)
}

// closeGap admits what waited behind r. If it fails, the next run that leaves the lane or frees a permit does so.
func (s *Store) closeGap(ctx context.Context, r *run.Run) error {
	now := time.UnixMicro(r.EndedAt)
	if r.Hold == run.ForRate {
		return s.passPermits(ctx, r.RateLane, now)
	}
	return s.change(ctx, func(c *change) error {
		if _, err := c.lockLane(ctx, r.Lane, r); err != nil {
			return err
		}
		return c.fillLane(ctx, r, now)
	})
}

// lockLane locks a lane's row, which it makes for r if need be, and returns the run that the row names.
func (c *change) lockLane(ctx context.Context, lane string, r *run.Run) (string, error) {
	return database.Column[string](c.Row(ctx, `INSERT INTO runner_lanes (lane, org_id, run_id) VALUES ($1, $2, $3)
		ON CONFLICT (lane) DO UPDATE SET run_id = runner_lanes.run_id RETURNING run_id`, lane, r.OrgID, r.ID))
}

func (c *change) block(ctx context.Context, r *run.Run, hold run.Hold) error {
	r.Blocked, r.Hold = true, hold
	return c.Exec(ctx, `UPDATE runner_runs SET blocked = TRUE, hold = $2, wake_at = $3, queued_at = $4 WHERE id = $1`,
		r.ID, int32(hold), r.WakeAt, r.QueuedAt)
}

// unblock lets workers claim a run.
func (c *change) unblock(ctx context.Context, r *run.Run, now time.Time) error {
	if !r.Blocked {
		return nil
	}
	r.Blocked, r.Hold, r.QueuedAt = false, run.ForLane, now.UnixMicro()
	if topic := QueueTopic(r.Pool); !slices.Contains(c.topics, topic) {
		c.topics = append(c.topics, topic)
	}
	return c.Exec(ctx, `UPDATE runner_runs SET blocked = FALSE, hold = 0, wake_at = 0, queued_at = $2 WHERE id = $1`, r.ID, r.QueuedAt)
}

// Blocked counts, for each org, the queued runs that are held back.
func (s *Store) Blocked(ctx context.Context) ([]Queue, error) {
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (q Queue, err error) {
		err = scan(&q.OrgID, &q.Depth)
		return q, err
	}, `SELECT org_id, count(*) FROM runner_runs WHERE status = 1 AND blocked GROUP BY org_id`)
}
