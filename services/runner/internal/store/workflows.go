package store

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const maxWorkflows = 10_000

// Workflow is a program, or a declarative agent or flow, with its versions.
type Workflow struct {
	ID, OrgID, Slug  string
	Enabled, CatchUp bool
	// Newest is its highest version, and Released the base's release, or 0 if it has none.
	Newest, Released      uint32
	CreatedAt, ReleasedAt int64
}

// Shown is the version that describes the workflow.
func (w *Workflow) Shown() uint32 { return cmp.Or(w.Released, w.Newest) }

// Subqueries in place of a join, so that a locking clause can follow.
const (
	baseRelease    = ` FROM runner_releases WHERE workflow_id = runner_workflows.id AND environment_id = ''`
	selectWorkflow = `SELECT id, org_id, slug, enabled, catch_up, version, created_at,
		coalesce((SELECT version` + baseRelease + `), 0), coalesce((SELECT released_at` + baseRelease + `), 0)
		FROM runner_workflows WHERE org_id = $1 AND `
)

func scanWorkflow(scan database.Scan) (*Workflow, error) {
	w := &Workflow{}
	return w, scan(&w.ID, &w.OrgID, &w.Slug, &w.Enabled, &w.CatchUp, &w.Newest, &w.CreatedAt, &w.Released, &w.ReleasedAt)
}

func noWorkflow(name string) error {
	return fault.New(fault.NotFound, "there is no workflow %q", name).WithHint("`trestle workflows` lists them, and `trestle deploy DIR` adds one")
}

// Disabled refuses a new run of a workflow that is disabled.
func Disabled(slug string) error {
	return fault.New(fault.WorkflowDisabled, "the workflow %q is disabled", slug).WithHint("`trestle workflows enable %s` allows new runs", slug)
}

// Workflow finds a workflow by its slug, or else by its ID.
func (s *Store) Workflow(ctx context.Context, org, name string) (*Workflow, error) {
	w, err := scanWorkflow(s.db.Row(ctx, selectWorkflow+`slug = $2 UNION ALL `+selectWorkflow+`id = $3
		AND NOT EXISTS (SELECT 1 FROM runner_workflows WHERE org_id = $1 AND slug = $2)`, org, name, strings.ToUpper(name)))
	return w, database.OrMissing(err, noWorkflow(name))
}

// Workflows lists an org's workflows by slug, from after the given one. If it is given slugs, it lists only those.
func (s *Store) Workflows(ctx context.Context, org, after string, limit int, only ...string) ([]*Workflow, error) {
	query, args := selectWorkflow+`slug > $2`, []any{org, after, limit}
	if len(only) > 0 {
		query += ` AND slug IN (` + marks(len(args)+1, len(only)) + `)`
	}
	for _, slug := range only {
		args = append(args, slug)
	}
	return database.List(ctx, s.db.Querier, scanWorkflow, query+` ORDER BY slug LIMIT $3`, args...)
}

// lockWorkflow locks the workflow that has a slug, and makes it if there is none.
func (s *Store) lockWorkflow(ctx context.Context, tx database.Querier, org, slug string, now time.Time) (*Workflow, error) {
	added, err := tx.ExecCount(ctx, `INSERT INTO runner_workflows (id, org_id, slug, enabled, version, created_at)
		VALUES ($1, $2, $3, TRUE, 0, $4) ON CONFLICT DO NOTHING`, rpc.NewID(), org, slug, now.UnixMicro())
	if err != nil {
		return nil, err
	}
	if added > 0 {
		if err := checkRoom(ctx, tx, maxWorkflows, "workflows", `SELECT count(*) FROM runner_workflows WHERE org_id = $1`, org); err != nil {
			return nil, err
		}
	}
	// The lock has a statement of its own, since one that waits for it reads other tables as they were before.
	id, err := database.Column[string](tx.Row(ctx, `SELECT id FROM runner_workflows WHERE org_id = $1 AND slug = $2`+s.db.ForUpdate(), org, slug))
	if err != nil {
		return nil, err
	}
	return scanWorkflow(tx.Row(ctx, selectWorkflow+`id = $2`, org, id))
}

// checkRoom refuses a row that has just taken the query's count past a limit.
func checkRoom(ctx context.Context, tx database.Querier, limit int, what, query string, args ...any) error {
	n, err := database.Column[int](tx.Row(ctx, query, args...))
	if err != nil || n <= limit {
		return err
	}
	return fault.New(fault.LimitExceeded, "the org has %d %s, which is the limit", limit, what).WithHint("remove some first")
}

// SetEnabled allows or refuses new runs.
func (s *Store) SetEnabled(ctx context.Context, w *Workflow, enabled bool) error {
	err := s.db.Write(ctx, `UPDATE runner_workflows SET enabled = $1 WHERE id = $2`, enabled, w.ID)
	w.Enabled = enabled
	return err
}

// DeleteWorkflow disables a workflow and then deletes its runs in batches, so
// that no transaction is long. If it is cut off, a second call finishes it.
func (s *Store) DeleteWorkflow(ctx context.Context, w *Workflow) error {
	for done := false; !done; {
		err := s.db.Tx(ctx, func(tx database.Querier) error {
			// This waits for the runs that are being stored, and refuses later ones.
			if err := tx.Exec(ctx, `UPDATE runner_workflows SET enabled = FALSE WHERE id = $1`, w.ID); err != nil {
				return err
			}
			if err := checkIdle(ctx, tx, w); err != nil {
				return err
			}
			n, err := deleteRuns(ctx, tx, `id IN (SELECT id FROM runner_runs WHERE workflow_id = $1 LIMIT 200)`, w.ID)
			if done = n == 0; err == nil && done {
				err = tx.Exec(ctx, `DELETE FROM runner_workflows WHERE id = $1`, w.ID)
			}
			if err == nil && done {
				err = recordDeletion(ctx, tx, w.OrgID, deletedWorkflow, w.ID)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckIdle refuses a workflow that has a run which has not ended.
func (s *Store) CheckIdle(ctx context.Context, w *Workflow) error {
	return checkIdle(ctx, s.db.Querier, w)
}

func checkIdle(ctx context.Context, q database.Querier, w *Workflow) error {
	return refuseIfOpen(ctx, q, fmt.Sprintf("the workflow %q", w.Slug), w.OrgID, "workflow_id", w.ID)
}

// refuseIfOpen refuses to delete something while a run whose column names it has not ended.
func refuseIfOpen(ctx context.Context, q database.Querier, what, org, column, id string) error {
	open, err := database.Column[string](q.Row(ctx,
		`SELECT id FROM runner_runs WHERE org_id = $1 AND `+isOpen+` AND `+column+` = $2 LIMIT 1`, org, id))
	if err != nil {
		return database.OrMissing(err, nil)
	}
	return fault.New(fault.Conflict, "%s has a run that has not ended", what).WithHint("wait for it, or run `trestle cancel %s`", open)
}
