package api

import (
	"cmp"
	"context"
	"path"
	"time"

	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// The kinds of setting, as stored and as named in messages.
const (
	variableKind = "variable"
	secretKind   = "secret"
)

// setting is a variable, or a secret, whose value here is its binding as JSON, or empty.
type setting struct {
	name, value string
	updatedAt   int64
}

// place is where settings live: an environment, or the org's base.
type place struct {
	org, environmentID, environment string
	// secretsRefused marks the base beneath an environment that takes none of its secrets.
	secretsRefused bool
}

func findPlace(ctx context.Context, q database.Querier, environment string) (place, error) {
	org := access.From(ctx).GetOrgId()
	env, err := findEnvironment(ctx, q, org, environment)
	return place{org: org, environmentID: env.GetId(), environment: environment}, err
}

// target names a setting in the audit log.
func target(environment, name string) string { return path.Join(environment, name) }

func (p place) secretPath(name string) string {
	return path.Join("orgs", p.org, cmp.Or(p.environmentID, "base"), name)
}

func (p place) list(ctx context.Context, q database.Querier, kind string) ([]setting, error) {
	return database.List(ctx, q, func(scan database.Scan) (s setting, err error) {
		err = scan(&s.name, &s.value, &s.updatedAt)
		return s, err
	}, `SELECT name, value, updated_at FROM auth_settings WHERE org_id = $1 AND environment_id = $2 AND kind = $3 ORDER BY name`,
		p.org, p.environmentID, kind)
}

func (p place) checkRoom(ctx context.Context, tx database.Querier, kind, name string) error {
	return checkRoom(ctx, tx, maxSettings, kind+"s here",
		`SELECT count(*) FROM auth_settings WHERE org_id = $1 AND environment_id = $2 AND kind = $3 AND name <> $4`,
		p.org, p.environmentID, kind, name)
}

func (p place) value(ctx context.Context, q database.Querier, kind, name string) (string, error) {
	return database.Column[string](q.Row(ctx,
		`SELECT value FROM auth_settings WHERE org_id = $1 AND environment_id = $2 AND kind = $3 AND name = $4`,
		p.org, p.environmentID, kind, name))
}

func (p place) checkExists(ctx context.Context, q database.Querier, kind, name string) error {
	_, err := p.value(ctx, q, kind, name)
	where, flag := "the base", ""
	if p.environment != "" {
		where, flag = p.environment, " --environment "+p.environment
	}
	return database.OrMissing(err, fault.New(fault.NotFound, "there is no %s %s in %s", kind, name, where).
		WithHint("`trestle %ss%s` lists them", kind, flag))
}

func (p place) put(ctx context.Context, tx database.Querier, kind, name, value string) error {
	return tx.Exec(ctx, `
		INSERT INTO auth_settings (org_id, environment_id, kind, name, value, updated_at) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (org_id, environment_id, kind, name) DO UPDATE SET value = excluded.value, updated_at = excluded.updated_at`,
		p.org, p.environmentID, kind, name, value, time.Now().UnixMicro())
}

func (p place) remove(ctx context.Context, tx database.Querier, kind, name string) error {
	return tx.Exec(ctx, `DELETE FROM auth_settings WHERE org_id = $1 AND environment_id = $2 AND kind = $3 AND name = $4`,
		p.org, p.environmentID, kind, name)
}

// changeSetting is change for one setting of the named environment.
func (s *Server) changeSetting(ctx context.Context, action, environment, name string, fn func(database.Querier, place) error) error {
	return s.change(ctx, action, target(environment, name), func(tx database.Querier, _ string) error {
		where, err := findPlace(ctx, tx, environment)
		if err != nil {
			return err
		}
		return fn(tx, where)
	})
}

func (s *Server) listSettings(ctx context.Context, environment, kind string) ([]setting, error) {
	where, err := findPlace(ctx, s.db.Querier, environment)
	if err != nil {
		return nil, err
	}
	return where.list(ctx, s.db.Querier, kind)
}
