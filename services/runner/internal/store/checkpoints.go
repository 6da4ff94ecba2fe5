package store

import (
	"context"
	"fmt"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// CreateRetry is Create with a copy of the failed run's journal, less its failures, and with its transcripts and files.
func (s *Store) CreateRetry(ctx context.Context, r, failed *run.Run, p Payloads) error {
	return s.change(ctx, func(c *change) error {
		if err := c.insert(ctx, r, p); err != nil {
			return err
		}
		err := c.Exec(ctx, fmt.Sprintf(`INSERT INTO runner_journal (org_id, run_id, position, entry_key, format, omit, body, sealed)
			SELECT org_id, CAST($1 AS TEXT), position, entry_key, format, omit, body, sealed FROM runner_journal j
			WHERE run_id = $2 AND omit = 0 AND NOT EXISTS (
				SELECT 1 FROM runner_journal f WHERE f.run_id = j.run_id AND f.entry_key = j.entry_key AND f.position > j.position AND f.omit = %d)`,
			runnerv1.Omit_OMIT_ENTRY), r.ID, r.RetryOf)
		if err != nil {
			return err
		}
		if err := inheritTranscripts(ctx, c.Querier, r, failed); err != nil {
			return err
		}
		checkpoints, err := c.ExecCount(ctx, `INSERT INTO runner_checkpoints (org_id, run_id, snapshot, shelf)
			SELECT org_id, CAST($1 AS TEXT), snapshot, shelf FROM runner_checkpoints WHERE run_id = $2`, r.ID, r.RetryOf)
		if err != nil || r.Scope().ID() != failed.Scope().ID() {
			return err
		}
		switch rewound, err := c.rewoundSince(ctx, failed); {
		case err != nil:
			return err
		case !rewound:
			return c.inheritPin(ctx, r)
		case checkpoints > 0:
			return retryUndoesRewind(failed)
		}
		return nil
	})
}

// AddCheckpoint notes that a run needs a snapshot.
func (s *Store) AddCheckpoint(ctx context.Context, r *run.Run, snapshot string) error {
	return s.db.Write(ctx, `INSERT INTO runner_checkpoints (org_id, run_id, snapshot, shelf) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
		r.OrgID, r.ID, snapshot, r.Shelf())
}

// Checkpoints lists the snapshots on a shelf.
func (s *Store) Checkpoints(ctx context.Context, shelf Ref) ([]string, error) {
	return database.List(ctx, s.db.Querier, database.Column[string],
		`SELECT DISTINCT snapshot FROM runner_checkpoints WHERE org_id = $1 AND shelf = $2`, shelf.OrgID, shelf.ID)
}

// needed holds for the shelf of the row c while one of its runs is open, or failed after $1.
var needed = fmt.Sprintf(`EXISTS (SELECT 1 FROM runner_checkpoints k JOIN runner_runs r ON r.id = k.run_id
	WHERE k.org_id = c.org_id AND k.shelf = c.shelf AND (r.ended_at = 0 OR r.status = %d AND r.ended_at > $1))`, run.Failed)

// ReleaseShelves forgets the shelves that no run needs, each once release has succeeded.
func (s *Store) ReleaseShelves(ctx context.Context, failedBefore time.Time, release func(shelf Ref) error) error {
	shelves, err := database.List(ctx, s.db.Querier, scanRef,
		`SELECT org_id, shelf FROM (SELECT DISTINCT org_id, shelf FROM runner_checkpoints) c WHERE NOT `+needed+
			s.putOff.except(releaseShelf, "shelf", failedBefore), failedBefore.UnixMicro())
	for _, shelf := range shelves {
		err := s.Isolate(ctx, releaseShelf, shelf.ID, failedBefore, func() error {
			if err := release(shelf); err != nil {
				return err
			}
			return s.db.Write(ctx, `DELETE FROM runner_checkpoints AS c WHERE org_id = $2 AND shelf = $3 AND NOT `+needed,
				failedBefore.UnixMicro(), shelf.OrgID, shelf.ID)
		})
		if err != nil {
			return err
		}
	}
	return err
}
