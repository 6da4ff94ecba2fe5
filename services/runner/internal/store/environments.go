package store

import (
	"cmp"
	"context"
	"fmt"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Environment names one. The zero value is the base.
type Environment struct{ ID, Name string }

// EnvironmentOf returns a run's.
func EnvironmentOf(r *run.Run) Environment { return Environment{r.EnvironmentID, r.Environment} }

// String names it in a sentence.
func (e Environment) String() string {
	if e.ID == "" {
		return "the base"
	}
	return fmt.Sprintf("the environment %q", e.Name)
}

// Word names it in a command.
func (e Environment) Word() string { return cmp.Or(e.Name, "base") }

// nameEnvironment lets triggers find an environment by its name, and keeps it from closing until the transaction ends.
func (s *Store) nameEnvironment(ctx context.Context, tx database.Querier, org string, env Environment) error {
	if env.ID == "" {
		return nil
	}
	err := tx.Exec(ctx, `INSERT INTO runner_environments (id, org_id, closed, name) VALUES ($1, $2, FALSE, $3) ON CONFLICT DO NOTHING`, env.ID, org, env.Name)
	if err == nil {
		err = tx.Exec(ctx, `UPDATE runner_environments SET name = $2 WHERE id = $1 AND name = ''`, env.ID, env.Name)
	}
	if err != nil {
		return err
	}
	closed, err := database.Column[bool](tx.Row(ctx, `SELECT closed FROM runner_environments WHERE id = $1`+s.db.ForShare(), env.ID))
	if closed {
		return environmentGone(env.Name)
	}
	return err
}

func environmentGone(name string) error {
	return fault.New(fault.NotFound, "the environment %q is being deleted, or has been", name).WithHint("use another")
}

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
	return environmentGone(r.Environment)
}

// CloseEnvironment refuses an environment's new runs from now on, and deletes its
// schedules and releases. It changes nothing while it is protected, or one of its runs has not ended.
func (s *Store) CloseEnvironment(ctx context.Context, org, id, name string) error {
	err := s.db.Tx(ctx, func(tx database.Querier) error {
		// This waits for the runs that are being stored.
		if err := tx.Exec(ctx, `INSERT INTO runner_environments (id, org_id, closed) VALUES ($1, $2, TRUE)
			ON CONFLICT (id) DO UPDATE SET closed = TRUE`, id, org); err != nil {
			return err
		}
		if p, err := protection(ctx, tx, org, id); err != nil {
			return err
		} else if p != nil {
			return fault.New(fault.Conflict, "the environment %q is protected", name).WithHint("run `trestle environments unprotect %s` first", name)
		}
		if err := tx.Exec(ctx, `DELETE FROM runner_releases WHERE org_id = $1 AND environment_id = $2`, org, id); err != nil {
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
