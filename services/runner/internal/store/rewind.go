package store

import (
	"context"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// fromRunsInFlight selects the runs of the scope $1 to $4 that have started and
// not ended. One that waits with no worker counts, and so does a queued retry or
// fork, which shares a shelf, as checkpoints bring their files back.
var fromRunsInFlight = `FROM runner_runs WHERE org_id = $1 AND ` + isOpen + `
	AND (started_at > 0 OR shelf <> '') AND NOT discards AND workflow_id = $2 AND environment_id = $3 AND workspace_key = $4`

// fromRecordedRuns selects that scope's ended runs whose files a retry or a fork would bring back.
var fromRecordedRuns = `FROM runner_runs r WHERE org_id = $1 AND id IN (
		SELECT id FROM runner_runs WHERE org_id = $1 AND recording_stored UNION ALL SELECT run_id FROM runner_checkpoints WHERE org_id = $1)
	AND ended_at > 0 AND workflow_id = $2 AND environment_id = $3 AND workspace_key = $4`

// selectFilesSince is filesSince in SQL.
const selectFilesSince = `SELECT CASE WHEN shelf = '' THEN started_at ELSE created_at END AS since `

// filesSince is when a run got its first files. A retry or a fork has another's from its creation.
func filesSince(r *run.Run) int64 {
	if r.SharedShelf != "" {
		return r.CreatedAt
	}
	return r.StartedAt
}

// InFlight lists up to 100 of the runs that could still save older files into a scope.
func (s *Store) InFlight(ctx context.Context, scope run.Scope) ([]string, error) {
	return inFlight(ctx, s.db.Querier, scope)
}

func inFlight(ctx context.Context, q database.Querier, scope run.Scope) ([]string, error) {
	return database.List(ctx, q, database.Column[string], `SELECT id `+fromRunsInFlight+` ORDER BY id LIMIT 100`,
		scope.OrgID, scope.WorkflowID, scope.EnvironmentID, scope.Key)
}

// InFlightError refuses a reset or a rollback that these runs could undo.
func InFlightError(runs []string) error {
	const mostNamed = 10
	names := strings.Join(runs[:min(mostNamed, len(runs))], ", ")
	if len(runs) > mostNamed {
		names += " and more"
	}
	return fault.New(fault.Conflict, "nothing was changed, as runs are at work in this workspace and could undo it when they save: %s", names).
		WithHint("try again when they have ended, or discard their saves with --discard-in-flight (in the API, discardInFlight)")
}

// ResetWorkspace empties a scope and its history. It returns the runs whose saves it discards.
func (s *Store) ResetWorkspace(ctx context.Context, scope run.Scope, discard bool) ([]string, error) {
	return s.rewind(ctx, scope, discard, func(tx database.Querier, w *run.Workspace) error {
		if err := unpinEnded(ctx, tx, scope); err != nil {
			return err
		}
		w.Reset()
		return trimHistory(ctx, tx, w, 0)
	})
}

// RollBackWorkspace makes a begun save, which is a copy of the save numbered of,
// the scope's head. It returns the head's number and the runs whose saves it discards.
func (s *Store) RollBackWorkspace(ctx context.Context, scope run.Scope, saveID string, of int64, discard bool) (int64, []string, error) {
	var head int64
	discarded, err := s.rewind(ctx, scope, discard, func(tx database.Querier, w *run.Workspace) error {
		_, err := database.Column[int](tx.Row(ctx, `SELECT 1 FROM runner_saves WHERE workspace_id = $1 AND number = $2`, w.ID(), of))
		if err != nil {
			return database.OrMissing(err, fault.New(fault.Conflict, "save %d has just left the history", of).WithHint("choose another"))
		}
		w.Resets++
		err = makeHead(ctx, tx, w, saveID)
		head = w.Number
		return err
	})
	return head, discarded, err
}

// rewind applies a reset or a rollback so that no run can undo it. With runs in
// flight it refuses unless told to discard their saves. It stores the latest start
// of any run that has older files in discard_started_by, for CheckMaySave and
// rewoundSince. change must raise w.Resets, which stops a save that is past that
// check, and the save of a run whose claim has yet to commit.
func (s *Store) rewind(ctx context.Context, scope run.Scope, discard bool, change func(database.Querier, *run.Workspace) error) ([]string, error) {
	var runs []string
	err := s.db.Tx(ctx, func(tx database.Querier) error {
		_, err := s.changeWorkspace(ctx, tx, scope, func(w *run.Workspace) (err error) {
			if runs, err = inFlight(ctx, tx, scope); err != nil {
				return err
			}
			if len(runs) > 0 && !discard {
				return InFlightError(runs)
			}
			err = tx.Exec(ctx, `UPDATE runner_workspaces SET discard_started_by = (SELECT coalesce(max(since), 0) FROM (
					`+selectFilesSince+fromRunsInFlight+` UNION ALL `+selectFilesSince+fromRecordedRuns+`
				) AS runs) WHERE id = $5`, scope.OrgID, scope.WorkflowID, scope.EnvironmentID, scope.Key, scope.ID())
			if err != nil {
				return err
			}
			return change(tx, w)
		})
		return err
	})
	return runs, err
}

// CheckMaySave refuses a run whose saves a reset or a rollback has discarded. It
// goes by the run's start, so that it holds for the run's later attempts too.
func (s *Store) CheckMaySave(ctx context.Context, r *run.Run) error {
	if r.Variant.GetDiscardWorkspace() {
		return fault.New(fault.Forbidden, "run %s does not save its workspace", r.ID)
	}
	_, err := database.Column[int](s.db.Row(ctx, `SELECT 1 FROM runner_workspaces WHERE id = $1 AND discard_started_by >= $2`,
		r.Scope().ID(), filesSince(r)))
	if err != nil {
		return database.OrMissing(err, nil)
	}
	return run.ErrSaveDiscarded
}

// rewoundSince reports whether a failed run's files are from before a reset or a
// rollback. Its lock makes a later one wait, and so see the retry as in flight.
func (c *change) rewoundSince(ctx context.Context, failed *run.Run) (bool, error) {
	discardedBy, err := database.Column[int64](c.Row(ctx,
		`SELECT discard_started_by FROM runner_workspaces WHERE id = $1`+c.s.db.ForShare(), failed.Scope().ID()))
	return err == nil && discardedBy >= filesSince(failed), database.OrMissing(err, nil)
}

func retryUndoesRewind(failed *run.Run) error {
	return fault.New(fault.Conflict, "the workspace has been reset or rolled back since run %s began, and a retry would bring its files back", failed.ID).
		WithHint("`trestle run %s` starts a new run; `trestle runs %s` shows this one's input", failed.Slug, failed.ID)
}
