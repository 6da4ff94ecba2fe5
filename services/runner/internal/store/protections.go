package store

import (
	"context"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
)

const selectProtection = `SELECT environment, release_role, start_role FROM runner_protections WHERE org_id = $1`

func scanProtection(scan database.Scan) (*runnerv1.Protection, error) {
	p := new(runnerv1.Protection)
	return p, scan(&p.Environment, (*int32)(&p.ReleaseRole), (*int32)(&p.StartRole))
}

// Protection returns an environment's, or nil.
func (s *Store) Protection(ctx context.Context, org, environmentID string) (*runnerv1.Protection, error) {
	return protection(ctx, s.db.Querier, org, environmentID)
}

func protection(ctx context.Context, q database.Querier, org, environmentID string) (*runnerv1.Protection, error) {
	p, err := scanProtection(q.Row(ctx, selectProtection+` AND environment_id = $2`, org, environmentID))
	if err != nil {
		return nil, database.OrMissing(err, nil)
	}
	return p, nil
}

// Protections lists an org's.
func (s *Store) Protections(ctx context.Context, org string) ([]*runnerv1.Protection, error) {
	return database.List(ctx, s.db.Querier, scanProtection, selectProtection+` ORDER BY environment`, org)
}

// Protect sets an environment's protection.
func (s *Store) Protect(ctx context.Context, org string, env Environment, release, start apiv1.Role) error {
	return s.db.Tx(ctx, func(tx database.Querier) error {
		if err := s.nameEnvironment(ctx, tx, org, env); err != nil {
			return err
		}
		return tx.Exec(ctx, `INSERT INTO runner_protections (org_id, environment_id, environment, release_role, start_role) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (org_id, environment_id) DO UPDATE SET release_role = excluded.release_role, start_role = excluded.start_role`,
			org, env.ID, env.Name, int32(release), int32(start))
	})
}

// Unprotect lifts it.
func (s *Store) Unprotect(ctx context.Context, org, environmentID string) error {
	return s.db.Write(ctx, `DELETE FROM runner_protections WHERE org_id = $1 AND environment_id = $2`, org, environmentID)
}

// Followers names up to 100 workflows that have a release in the base, and none in an environment.
func (s *Store) Followers(ctx context.Context, org, environmentID string) ([]string, error) {
	return database.List(ctx, s.db.Querier, database.Column[string], `SELECT slug FROM runner_workflows WHERE org_id = $1
		AND EXISTS (SELECT 1`+baseRelease+`)
		AND NOT EXISTS (SELECT 1 FROM runner_releases WHERE workflow_id = runner_workflows.id AND environment_id = $2)
		ORDER BY slug LIMIT 100`, org, environmentID)
}
