package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Queue is the queued runs of one org and placement.
type Queue struct {
	ID, OrgID string
	Placement run.Placement
	// Depth and OldestAt are set by Backlog only.
	Depth, OldestAt int64
}

func scanQueue(scan database.Scan) (Queue, error) {
	var q Queue
	var spec []byte
	if err := scan(&q.ID, &q.OrgID, &spec, &q.Depth, &q.OldestAt); err != nil {
		return q, err
	}
	err := json.Unmarshal(spec, &q.Placement)
	return q, err
}

func addPlacement(ctx context.Context, tx database.Querier, org string, p run.Placement) error {
	return tx.Exec(ctx, `INSERT INTO runner_placements (id, org_id, spec) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, p.ID(org), org, p.JSON())
}

// addVariantPlacement stores the placement of a run that is no ordinary one. Theirs is stored with the version.
func (c *change) addVariantPlacement(ctx context.Context, r *run.Run) error {
	if r.Variant == nil {
		return nil
	}
	v, err := c.runVersion(ctx, r)
	if err != nil {
		return err
	}
	return addPlacement(ctx, c.Querier, r.OrgID, run.PlacementOf(v.Descriptor, r.Variant))
}

// Queues lists the queues that hold a run: an org's, or with "" everyone's. It
// hops through the index from one to the next, so their depth costs nothing.
func (s *Store) Queues(ctx context.Context, org string) ([]Queue, error) {
	return database.List(ctx, s.db.Querier, scanQueue, `
		WITH RECURSIVE hop(id) AS (
			SELECT min(placement_id) FROM runner_runs WHERE status = 1 AND NOT blocked AND placement_id > $1
			UNION ALL
			SELECT (SELECT min(placement_id) FROM runner_runs WHERE status = 1 AND NOT blocked AND placement_id > hop.id) FROM hop WHERE hop.id < $2
		)
		SELECT p.id, p.org_id, p.spec, 0, 0 FROM hop JOIN runner_placements p ON p.id = hop.id WHERE hop.id < $2`, org, org+"Z")
}

// Backlog is Queues for everyone, with each one measured.
func (s *Store) Backlog(ctx context.Context) ([]Queue, error) {
	return database.List(ctx, s.db.Querier, scanQueue, `
		SELECT p.id, p.org_id, p.spec, q.depth, q.oldest FROM (
			SELECT placement_id, count(*) AS depth, min(queued_at) AS oldest FROM runner_runs WHERE status = 1 AND NOT blocked GROUP BY placement_id
		) q JOIN runner_placements p ON p.id = q.placement_id`)
}

// Active counts the living attempts.
func (s *Store) Active(ctx context.Context) (int64, error) {
	return database.Column[int64](s.db.Row(ctx, `SELECT count(*) FROM runner_runs WHERE lease_until > 0`))
}

// Claim applies take to the queue's next run under its lock, or returns nil if
// there is none. Workflows take turns, so one's backlog starves no other. In a
// self-hosted pool, a run waits for the worker that keeps its workspace.
func (s *Store) Claim(ctx context.Context, queue Queue, req *runnerv1.ClaimRequest, take func(*run.Run) error) (r *run.Run, err error) {
	worker, only := req.GetWorker(), req.GetRunId()
	queued := `SELECT ` + originColumns + `, ` + stateColumns + `, ` + diskOfRun + ` FROM runner_runs
		WHERE status = 1 AND NOT blocked AND placement_id = $1 AND (pool = '' OR coalesce(` + diskOfRun + `, '') IN ('', $3)) AND `
	// A child behind a lane's holder, or behind a permit's, needs that run to go first.
	const childBehind = `EXISTS (SELECT 1 FROM runner_runs b WHERE b.status = 1 AND b.blocked AND b.awaited AND `
	const awaited = `awaited OR lane <> '' AND ` + childBehind + `b.lane = runner_runs.lane)
		OR rate_lane <> '' AND ` + childBehind + `b.rate_lane = runner_runs.rate_lane)`
	var narrowed []any
	switch ids := req.GetChildrenOnlyIds(); {
	case req.GetChildrenOnly() || slices.Contains(ids, queue.OrgID):
		queued += `(` + awaited + `) AND `
	case len(ids) > 0:
		for _, id := range ids {
			narrowed = append(narrowed, id)
		}
		queued += `(workflow_id NOT IN (` + marks(4, len(ids)) + `) OR ` + awaited + `) AND `
	}
	var disk sql.NullString
	find := func(tx database.Querier, query, id string) (*run.Run, error) {
		scan := tx.Row(ctx, query, append([]any{queue.ID, id, worker.GetDiskId()}, narrowed...)...)
		return scanRun(func(dest ...any) error { return scan(append(dest, &disk)...) })
	}
	next := queued + `workflow_id > $2 ORDER BY workflow_id, ` + inTurn + ` LIMIT 1` + s.db.SkipLocked()
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		if only != "" {
			r, err = find(tx, queued+`(id = $2 OR root_id = $2 OR evaluation_id = $2) ORDER BY id LIMIT 1`+s.db.SkipLocked(), only)
		} else {
			last, _ := s.turns.Get(queue.ID)
			if r, err = find(tx, next, last); last != "" && errors.Is(err, sql.ErrNoRows) {
				r, err = find(tx, next, "")
			}
		}
		if err != nil {
			return err
		}
		if r.HasWorkspace = disk.Valid; r.HasWorkspace && r.Pool != "" && disk.String == "" {
			if err := s.takeWorkspace(ctx, tx, r, worker); err != nil {
				return err
			}
		}
		if err := take(r); err != nil {
			return err
		}
		if r.Attempt == 1 {
			if err := s.startClocks(ctx, tx, r); err != nil {
				return err
			}
		}
		if r.NeedsPin() {
			if err := s.pinHead(ctx, tx, r); err != nil {
				return err
			}
		}
		return save(ctx, tx, r)
	})
	if err != nil {
		return nil, database.OrMissing(err, nil)
	}
	s.turns.Add(queue.ID, r.WorkflowID)
	s.announce(ctx, r)
	return r, nil
}
