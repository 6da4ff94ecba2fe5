package store

import (
	"context"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
)

// A release points an environment at a version. Only Deploy makes one, in the
// transaction that sets the version's triggers, so no other version has any.

// Deploy releases a package to its workflow's base, unless it is released there already.
func (s *Store) Deploy(ctx context.Context, org string, v Version, now time.Time) (w *Workflow, changed bool, err error) {
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		if w, err = s.lockWorkflow(ctx, tx, org, v.Descriptor.Slug, now); err != nil {
			return err
		}
		number, err := ensureVersion(ctx, tx, w, v, now)
		if err != nil || number == w.Released {
			return err
		}
		if err := setTriggers(ctx, tx, w, v.Descriptor, now); err != nil {
			return err
		}
		changed, w.Released, w.ReleasedAt = true, number, now.UnixMicro()
		return tx.Exec(ctx, `INSERT INTO runner_releases (org_id, workflow_id, environment_id, version, released_at) VALUES ($1, $2, '', $3, $4)
			ON CONFLICT (workflow_id, environment_id) DO UPDATE SET version = excluded.version, released_at = excluded.released_at`,
			org, w.ID, w.Released, w.ReleasedAt)
	})
	return w, changed, err
}

// Current returns a workflow, by its slug or ID, with its current version.
func (s *Store) Current(ctx context.Context, org, name string) (*Workflow, *Version, error) {
	w, err := s.Workflow(ctx, org, name)
	if err != nil {
		return nil, nil, err
	}
	v, err := s.Version(ctx, w.ID, w.Current())
	return w, v, err
}
