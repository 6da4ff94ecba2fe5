package store

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const (
	unpin = `UPDATE runner_runs SET pinned = FALSE, start_snapshot = '', saved_snapshot = '' `

	// fromPinnedRuns selects the runs whose pins hold files of the scope whose ID is $1, in the org $2.
	fromPinnedRuns = `FROM runner_runs r JOIN runner_workspaces w
			ON w.workflow_id = r.workflow_id AND w.environment_id = r.environment_id AND w.workspace_key = r.workspace_key
		WHERE w.id = $1 AND r.org_id = $2 AND r.saved_snapshot <> ''`
)

// pinnedAs holds for a row of runner_saves whose snapshot is in a column of a run r that
// meets a condition. The test for an empty one lets the database use its partial index.
func pinnedAs(column, condition string) string {
	return `EXISTS (SELECT 1 FROM runner_runs r
		WHERE r.org_id = runner_saves.org_id AND r.` + column + ` = runner_saves.snapshot AND r.` + column + ` <> '' AND ` + condition + `)`
}

// notPinned holds for a row of runner_saves whose snapshot no run needs.
var notPinned = `NOT ` + pinnedAs("start_snapshot", `TRUE`) + ` AND NOT ` + pinnedAs("saved_snapshot", `TRUE`)

// pinHead pins a run that is being claimed to its scope's head. The lock makes a
// reset or a rollback either come first, or wait and then see the run in flight.
func (s *Store) pinHead(ctx context.Context, tx database.Querier, r *run.Run) (err error) {
	var head string
	if r.HasWorkspace {
		head, err = database.Column[string](tx.Row(ctx, `SELECT snapshot FROM runner_workspaces WHERE id = $1`+s.db.ForShare(), r.Scope().ID()))
	}
	if database.OrMissing(err, nil) != nil {
		return err
	}
	first := r.Pin.Start
	r.PinTo(head, time.UnixMicro(r.ClaimedAt))
	if !r.Pin.Late || !r.HasWorkspace {
		return nil
	}
	// A declarative run that wakes starts from Saved. It keeps its first files all the same, for its forks.
	v, err := s.version(ctx, tx, r.WorkflowID, r.Version)
	if err == nil && v.Declarative {
		r.Pin.Start = first
	}
	return err
}

// inheritPin gives a retry the pin that the failed run has now, if any.
func (c *change) inheritPin(ctx context.Context, r *run.Run) error {
	return c.Exec(ctx, `UPDATE runner_runs SET (pinned, start_snapshot, saved_snapshot) =
		(SELECT pinned, start_snapshot, saved_snapshot FROM runner_runs WHERE id = $2) WHERE id = $1`, r.ID, r.RetryOf)
}

// unpinEnded lets go of the saved files that a scope's ended runs keep.
func unpinEnded(ctx context.Context, tx database.Querier, scope run.Scope) error {
	const pinning = `saved_snapshot <> '' AND ended_at > 0 AND workflow_id = $1 AND environment_id = $2 AND workspace_key = $3`
	if err := recheckFiles(ctx, tx, pinning, scope.WorkflowID, scope.EnvironmentID, scope.Key); err != nil {
		return err
	}
	// A run that started from no files still has all that it needs.
	return tx.Exec(ctx, unpin+`, recording = CASE WHEN start_snapshot = '' THEN recording ELSE $4 END WHERE `+pinning,
		scope.WorkflowID, scope.EnvironmentID, scope.Key, int32(run.FilesReset))
}

// notePinSaved records a run's own files at a save. Only a worker that predates
// pins names none; it did not start from the pin, which is then of no more use.
func notePinSaved(ctx context.Context, tx database.Querier, runID, own string) error {
	if own == "" {
		return tx.Exec(ctx, unpin+`WHERE id = $1`, runID)
	}
	return tx.Exec(ctx, `UPDATE runner_runs SET saved_snapshot = $2 WHERE id = $1 AND pinned`, runID, own)
}
