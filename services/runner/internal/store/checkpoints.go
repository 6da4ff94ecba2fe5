package store

import (
	"context"
	"fmt"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// AddCheckpoint notes that a run needs a snapshot.
func (s *Store) AddCheckpoint(ctx context.Context, r *run.Run, snapshot string) error {
	return s.db.Write(ctx, `INSERT INTO runner_checkpoints (org_id, run_id, snapshot, shelf) VALUES ($1, $2, $3, $4)
		ON CONFLICT (run_id, snapshot) DO UPDATE SET check_at = 0`,
		r.OrgID, r.ID, snapshot, r.Shelf())
}

// Checkpoints lists the snapshots on a shelf.
func (s *Store) Checkpoints(ctx context.Context, shelf Ref) ([]string, error) {
	return database.List(ctx, s.db.Querier, database.Column[string],
		`SELECT DISTINCT snapshot FROM runner_checkpoints WHERE org_id = $1 AND shelf = $2`, shelf.OrgID, shelf.ID)
}

// keptFor holds for the shelf of the row c while one of its runs r meets a condition.
func keptFor(condition string) string {
	return `EXISTS (SELECT 1 FROM runner_checkpoints k JOIN runner_runs r ON r.id = k.run_id
		WHERE k.org_id = c.org_id AND k.shelf = c.shelf AND (` + condition + `))`
}

var (
	// held holds for a shelf while one of its runs is open, or has its recording.
	held = keptFor(`r.ended_at = 0 OR r.recording_stored`)
	// needed also holds if one failed after $1 under a release that kept no recordings.
	needed = keptFor(fmt.Sprintf(`r.ended_at = 0 OR r.recording_stored OR r.recording = %d AND %s AND r.ended_at > $1`, run.Unrecorded, isRetryable))
)

// ReleaseShelves forgets the shelves that no run needs, each once release has succeeded.
func (s *Store) ReleaseShelves(ctx context.Context, now, failedBefore time.Time, release func(shelf Ref) error) error {
	// A read first, so that an idle runner never writes.
	if _, err := database.Column[int](s.db.Row(ctx, `SELECT 1 FROM runner_checkpoints WHERE check_at <= $1 LIMIT 1`, now.UnixMicro())); err != nil {
		return database.OrMissing(err, nil)
	}
	err := s.db.Write(ctx, `UPDATE runner_checkpoints AS c SET check_at = $2 WHERE check_at <= $1 AND `+held, now.UnixMicro(), now.Add(recheckAfter).UnixMicro())
	if err != nil {
		return err
	}
	shelves, err := database.List(ctx, s.db.Querier, scanRef,
		`SELECT DISTINCT org_id, shelf FROM runner_checkpoints c WHERE check_at <= $2 AND NOT `+needed+
			s.putOff.except(releaseShelf, "shelf", failedBefore), failedBefore.UnixMicro(), now.UnixMicro())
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
