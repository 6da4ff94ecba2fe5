package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

const (
	selectWorkspace = `SELECT org_id, workflow_id, environment_id, workspace_key, environment,
		number, snapshot, memory, resets, disk_id, worker FROM runner_workspaces `
	// diskOfRun is the disk of a run's scope: empty for none, and NULL if the scope is not stored.
	diskOfRun = `(SELECT w.disk_id FROM runner_workspaces w WHERE w.workflow_id = runner_runs.workflow_id
		AND w.environment_id = runner_runs.environment_id AND w.workspace_key = runner_runs.workspace_key)`
)

func scanWorkspace(scan database.Scan) (*run.Workspace, error) {
	w := &run.Workspace{}
	var memory string
	err := scan(&w.OrgID, &w.WorkflowID, &w.EnvironmentID, &w.Key, &w.Environment,
		&w.Number, &w.Snapshot, &memory, &w.Resets, &w.DiskID, &w.Worker)
	if memory != "" {
		w.Memory = strings.Split(memory, "\n")
	}
	return w, err
}

// Workspace reads a scope, which is empty if it is not stored.
func (s *Store) Workspace(ctx context.Context, scope run.Scope) (*run.Workspace, error) {
	w, err := scanWorkspace(s.db.Row(ctx, selectWorkspace+`WHERE id = $1 AND org_id = $2`, scope.ID(), scope.OrgID))
	if errors.Is(err, sql.ErrNoRows) {
		return &run.Workspace{Scope: scope}, nil
	}
	return w, err
}

// Workspaces lists a workflow's scopes that hold something or have a worker, by ID.
func (s *Store) Workspaces(ctx context.Context, w *Workflow, after string, limit int) ([]*run.Workspace, error) {
	return database.List(ctx, s.db.Querier, scanWorkspace, selectWorkspace+
		`WHERE org_id = $1 AND workflow_id = $2 AND id > $3 AND (snapshot <> '' OR disk_id <> '') ORDER BY id LIMIT $4`, w.OrgID, w.ID, after, limit)
}

// EnvironmentCalled returns the ID of an environment that had this name when it
// stored something under scope's workflow and key, or "".
func (s *Store) EnvironmentCalled(ctx context.Context, scope run.Scope, name string) (string, error) {
	id, err := database.Column[string](s.db.Row(ctx, `SELECT environment_id FROM runner_workspaces WHERE org_id = $1 AND workflow_id = $2
		AND workspace_key = $3 AND lower(environment) = lower($4) AND (snapshot <> '' OR disk_id <> '') ORDER BY environment_id DESC LIMIT 1`,
		scope.OrgID, scope.WorkflowID, scope.Key, name))
	return id, database.OrMissing(err, nil)
}

func addWorkspace(ctx context.Context, tx database.Querier, scope run.Scope) error {
	return tx.Exec(ctx, `INSERT INTO runner_workspaces (id, org_id, workflow_id, environment_id, workspace_key, environment)
		VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`, scope.ID(), scope.OrgID, scope.WorkflowID, scope.EnvironmentID, scope.Key, scope.Environment)
}

// changeWorkspace applies change to a scope under its lock, which comes after a run's.
func (s *Store) changeWorkspace(ctx context.Context, tx database.Querier, scope run.Scope, change func(*run.Workspace) error) (*run.Workspace, error) {
	if err := addWorkspace(ctx, tx, scope); err != nil {
		return nil, err
	}
	w, err := scanWorkspace(tx.Row(ctx, selectWorkspace+`WHERE id = $1`+s.db.ForUpdate(), scope.ID()))
	if err != nil {
		return nil, err
	}
	if err := change(w); err != nil {
		return nil, err
	}
	err = tx.Exec(ctx, `UPDATE runner_workspaces SET (number, snapshot, memory, resets, disk_id, worker) = ($2, $3, $4, $5, $6, $7) WHERE id = $1`,
		scope.ID(), w.Number, w.Snapshot, strings.Join(w.Memory, "\n"), w.Resets, w.DiskID, w.Worker)
	return w, err
}

// takeWorkspace gives the scope of a run that is being claimed to a self-hosted
// worker, if it is empty and nobody's. If another has just taken it, there is no
// run to claim.
func (s *Store) takeWorkspace(ctx context.Context, tx database.Querier, r *run.Run, worker *runnerv1.WorkerInfo) error {
	_, err := s.changeWorkspace(ctx, tx, r.Scope(), func(w *run.Workspace) error {
		if w.DiskID != "" && w.DiskID != worker.GetDiskId() {
			return sql.ErrNoRows
		}
		if w.Snapshot == "" {
			w.DiskID, w.Worker = worker.GetDiskId(), worker.GetName()
		}
		return nil
	})
	return err
}

// KeptSnapshots lists the snapshots in a scope's history and pins. It refuses an
// org that has never deployed here: a disk may also hold another installation's.
func (s *Store) KeptSnapshots(ctx context.Context, org, scopeID string) ([]string, error) {
	if _, err := database.Column[int](s.db.Row(ctx, `SELECT 1 FROM runner_placements WHERE id > $1 AND id < $2 LIMIT 1`, org, org+"Z")); err != nil {
		return nil, database.OrMissing(err, ErrOtherOrg)
	}
	return database.List(ctx, s.db.Querier, database.Column[string], `SELECT snapshot FROM runner_saves WHERE workspace_id = $1 AND org_id = $2
		UNION SELECT start_snapshot `+fromPinnedRuns+` AND start_snapshot <> ''
		UNION SELECT saved_snapshot `+fromPinnedRuns, scopeID, org)
}

// ErrOtherOrg refuses a worker that asks about an org which it does not serve.
var ErrOtherOrg = fault.New(fault.Forbidden, "this worker does not serve that org")
