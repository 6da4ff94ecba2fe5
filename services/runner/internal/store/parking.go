package store

import (
	"context"
	"slices"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// circleCheck is how long a parent sleeps whose child waits for a lane. Only a
// parent that is awake notices that the lane's holder has come to wait for it.
const circleCheck = 10 * time.Minute

// settleParking wakes a run whose worker did not hear of an answer, or of a child's
// end, before it parked. Otherwise it has it wake when the first of its gates expires.
func (c *change) settleParking(ctx context.Context, r *run.Run) error {
	if err := c.settleGates(ctx, r); err != nil || !r.Parked() {
		return err
	}
	return c.settleChildren(ctx, r)
}

func (c *change) settleGates(ctx context.Context, r *run.Run) error {
	open := map[string]bool{}
	_, err := database.List(ctx, c.Querier, func(scan database.Scan) (entry string, err error) {
		var expiresAt int64
		err = scan(&entry, &expiresAt)
		open[entry] = true
		r.WakeBy(expiresAt)
		return entry, err
	}, `SELECT entry, expires_at FROM runner_gates WHERE run_id = $1 AND closed_at = 0 AND attempt = $2`, r.ID, r.Attempt)
	for _, entry := range r.Outcome.GetParked().GetGateEntries() {
		if !open[entry] {
			r.Wake(time.Now())
		}
	}
	return err
}

// settleChildren locks the children, so that one which ends at this moment is either seen here, or sees its parent parked.
func (c *change) settleChildren(ctx context.Context, r *run.Run) error {
	awaited := r.Outcome.GetParked().GetChildRunIds()
	if len(awaited) == 0 {
		return nil
	}
	open := map[string]bool{}
	_, err := database.List(ctx, c.Querier, func(scan database.Scan) (id string, err error) {
		var blocked bool
		err = scan(&id, &blocked)
		open[id] = true
		if blocked && (r.Lane != "" || r.Awaited) {
			r.WakeBy(time.Now().Add(circleCheck).UnixMicro())
		}
		return id, err
	}, `SELECT id, blocked FROM runner_runs WHERE parent_id = $1 AND parent_id <> '' AND awaited AND ended_at = 0 ORDER BY id`+c.s.db.ForShare(), r.ID)
	if slices.ContainsFunc(awaited, func(id string) bool { return !open[id] }) {
		r.Wake(time.Now())
	}
	return err
}

// wakeParent has the parent of a child that has ended woken, if it is parked. Its lock
// is taken later, since a parent takes its own before its children's.
func (c *change) wakeParent(ctx context.Context, child *run.Run) error {
	if !child.Awaited {
		return nil
	}
	return c.addFollowups(ctx, child, WakeParent, `id FROM runner_runs WHERE id = $3 AND parked_program`, child.ParentID)
}

const maxWaitEnds = 1000

// WaitEnds is as in an assignment, for a run that has just been claimed.
func (s *Store) WaitEnds(ctx context.Context, r *run.Run) (map[string]int64, error) {
	if !r.Woken {
		return nil, nil
	}
	ends := map[string]int64{}
	_, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (id string, err error) {
		var at int64
		err = scan(&id, &at)
		ends[id] = at
		return id, err
	}, `SELECT * FROM (SELECT entry, CASE WHEN answer <> '' THEN closed_at ELSE expires_at END AS at FROM runner_gates
			WHERE run_id = $1 AND attempt = $2 AND (answer <> '' OR expires_at BETWEEN 1 AND $3) ORDER BY at DESC LIMIT $4) gates
		UNION ALL SELECT * FROM (SELECT id, ended_at FROM runner_runs
			WHERE parent_id = $1 AND parent_id <> '' AND awaited AND ended_at <> 0 ORDER BY ended_at DESC LIMIT $4) children`,
		r.ID, r.Attempt-1, r.ClaimedAt, maxWaitEnds)
	return ends, err
}
