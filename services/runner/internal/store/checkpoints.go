package store

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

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
var needed = `EXISTS (SELECT 1 FROM runner_checkpoints k JOIN runner_runs r ON r.id = k.run_id
	WHERE k.org_id = c.org_id AND k.shelf = c.shelf AND (r.ended_at = 0 OR ` + isRetryable + ` AND r.ended_at > $1))`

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
