package store

import (
	"context"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/database"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/internal/rpc"
)

const maxWorkflows = 10_000

// Workflow is a deployed program.
type Workflow struct {
	ID, OrgID, Slug  string
	Enabled, CatchUp bool
	Version          uint32
	CreatedAt        int64
}

const selectWorkflow = `SELECT id, org_id, slug, enabled, catch_up, version, created_at FROM runner_workflows WHERE org_id = $1 AND `

func scanWorkflow(scan database.Scan) (*Workflow, error) {
	w := &Workflow{}
	return w, scan(&w.ID, &w.OrgID, &w.Slug, &w.Enabled, &w.CatchUp, &w.Version, &w.CreatedAt)
}

func noWorkflow(name string) error {
	return fault.New(fault.NotFound, "there is no workflow %q", name).WithHint("`trestle workflows` lists them, and `trestle deploy DIR` adds one")
}

// Workflow finds a workflow by its slug, or else by its ID.
func (s *Store) Workflow(ctx context.Context, org, name string) (*Workflow, error) {
	w, err := scanWorkflow(s.db.Row(ctx, selectWorkflow+`slug = $2 UNION ALL `+selectWorkflow+`id = $3
		AND NOT EXISTS (SELECT 1 FROM runner_workflows WHERE org_id = $1 AND slug = $2)`, org, name, strings.ToUpper(name)))
	return w, database.OrMissing(err, noWorkflow(name))
}

// Workflows lists an org's workflows by slug, from after the given one.
func (s *Store) Workflows(ctx context.Context, org, after string, limit int) ([]*Workflow, error) {
	return database.List(ctx, s.db.Querier, scanWorkflow, selectWorkflow+`slug > $2 ORDER BY slug LIMIT $3`, org, after, limit)
}

// Deploy makes a package its workflow's current version, unless it is already.
func (s *Store) Deploy(ctx context.Context, org string, v Version, now time.Time) (w *Workflow, changed bool, err error) {
	d, digest := v.Descriptor, v.PackageDigest
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		added, err := tx.Exec(ctx, `INSERT INTO runner_workflows (id, org_id, slug, enabled, version, created_at)
			VALUES ($1, $2, $3, TRUE, 0, $4) ON CONFLICT DO NOTHING`, rpc.NewID(), org, d.Slug, now.UnixMicro())
		if err != nil {
			return err
		}
		if added > 0 {
			if err := checkRoom(ctx, tx, maxWorkflows, "workflows", `SELECT count(*) FROM runner_workflows WHERE org_id = $1`, org); err != nil {
				return err
			}
		}
		if w, err = scanWorkflow(tx.Row(ctx, selectWorkflow+`slug = $2`+s.db.ForUpdate(), org, d.Slug)); err != nil {
			return err
		}
		same, err := database.Column[int](tx.Row(ctx,
			`SELECT count(*) FROM runner_versions WHERE workflow_id = $1 AND number = $2 AND package_digest = $3`, w.ID, w.Version, digest))
		if changed = same == 0; err != nil || !changed {
			return err
		}
		if err := setTriggers(ctx, tx, w, d, now); err != nil {
			return err
		}
		return addVersion(ctx, tx, w, v, now)
	})
	return w, changed, err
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
	_, err := s.db.Write(ctx, `UPDATE runner_workflows SET enabled = $1 WHERE id = $2`, enabled, w.ID)
	w.Enabled = enabled
	return err
}

// DeleteWorkflow disables a workflow and then deletes its runs in batches, so
// that no transaction is long. If it is cut off, a second call finishes it.
func (s *Store) DeleteWorkflow(ctx context.Context, w *Workflow) error {
	for done := false; !done; {
		err := s.db.Tx(ctx, func(tx database.Querier) error {
			// This waits for the runs that are being stored, and refuses later ones.
			if _, err := tx.Exec(ctx, `UPDATE runner_workflows SET enabled = FALSE WHERE id = $1`, w.ID); err != nil {
				return err
			}
			if err := checkIdle(ctx, tx, w); err != nil {
				return err
			}
			n, err := tx.Exec(ctx, `DELETE FROM runner_runs WHERE id IN (SELECT id FROM runner_runs WHERE workflow_id = $1 LIMIT 200)`, w.ID)
			if done = n == 0; err == nil && done {
				_, err = tx.Exec(ctx, `DELETE FROM runner_workflows WHERE id = $1`, w.ID)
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
	open, err := database.Column[string](q.Row(ctx,
		`SELECT id FROM runner_runs WHERE org_id = $1 AND status IN (1, 2, 3, 4, 8, 9, 10) AND workflow_id = $2 LIMIT 1`, w.OrgID, w.ID))
	if err != nil {
		return database.OrMissing(err, nil)
	}
	return fault.New(fault.Conflict, "the workflow %q has a run that has not ended", w.Slug).WithHint("wait for it, or run `trestle cancel %s`", open)
}
