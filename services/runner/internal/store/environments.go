package store

import (
	"context"
	"fmt"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// holdEnvironment keeps a new run's environment from closing until the run is stored.
func (c *change) holdEnvironment(ctx context.Context, r *run.Run) error {
	if r.EnvironmentID == "" {
		return nil
	}
	err := c.Exec(ctx, `INSERT INTO runner_environments (id, org_id, closed) VALUES ($1, $2, FALSE) ON CONFLICT DO NOTHING`, r.EnvironmentID, r.OrgID)
	if err != nil {
		return err
	}
	closed, err := database.Column[bool](c.Row(ctx, `SELECT closed FROM runner_environments WHERE id = $1`+c.s.db.ForShare(), r.EnvironmentID))
	if err != nil || !closed {
		return err
	}
	if r.SessionID != "" {
		return fault.New(fault.NotFound, "the environment %q that this conversation began in has been deleted", r.Environment).
			WithHint("start a new conversation")
	}
	return fault.New(fault.NotFound, "the environment %q is being deleted, or has been", r.Environment).WithHint("use another")
}

// CloseEnvironment refuses an environment's new runs from now on, and deletes its
// schedules. It changes nothing while one of its runs has not ended.
func (s *Store) CloseEnvironment(ctx context.Context, org, id, name string) error {
	err := s.db.Tx(ctx, func(tx database.Querier) error {
		// This waits for the runs that are being stored.
		if err := tx.Exec(ctx, `INSERT INTO runner_environments (id, org_id, closed) VALUES ($1, $2, TRUE)
			ON CONFLICT (id) DO UPDATE SET closed = TRUE`, id, org); err != nil {
			return err
		}
		return refuseIfOpen(ctx, tx, fmt.Sprintf("the environment %q", name), org, "environment_id", id)
	})
	if err != nil {
		return err
	}
	// Apart, since a schedule that fires is locked before its environment.
	return s.db.Write(ctx, `DELETE FROM runner_schedules WHERE org_id = $1 AND environment_id = $2`, org, id)
}
