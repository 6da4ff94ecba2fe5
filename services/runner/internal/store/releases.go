package store

import (
	"context"
	"slices"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// A release points an environment at a version. It is made under its workflow's
// lock, in the transaction that sets the triggers, so no other version has any.

// Release is one entry in a workflow's history.
type Release struct {
	Number uint32
	Environment
	Version uint32
	// Previous is the number of the release that a rollback returns to, or 0.
	Previous uint32
	// Source is where a promotion came from.
	Action, Source   string
	Actor, ActorName string
	ReleasedAt       int64
}

// The actions that make a release.
const (
	Deploy   = "deploy"
	Promote  = "promote"
	Rollback = "rollback"
)

const releaseColumns = `number, environment_id, environment, version, previous, action, source, actor, actor_name, released_at`

func (r *Release) fields() []any {
	return []any{&r.Number, &r.ID, &r.Name, &r.Version, &r.Previous, &r.Action, &r.Source, &r.Actor, &r.ActorName, &r.ReleasedAt}
}

const selectRelease = `SELECT ` + releaseColumns + ` FROM runner_release_history WHERE workflow_id = $1 AND `

func scanRelease(scan database.Scan) (*Release, error) {
	r := new(Release)
	return r, scan(r.fields()...)
}

// Releases are those that are in force, the base's first.
type Releases []*Release

// Of returns an environment's own release, or nil.
func (all Releases) Of(environmentID string) *Release {
	if i := slices.IndexFunc(all, func(r *Release) bool { return r.ID == environmentID }); i >= 0 {
		return all[i]
	}
	return nil
}

// Releases reads those that a workflow has now.
func (s *Store) Releases(ctx context.Context, w *Workflow) (Releases, error) {
	return releases(ctx, s.db.Querier, w)
}

func releases(ctx context.Context, q database.Querier, w *Workflow) (Releases, error) {
	return database.List(ctx, q, scanRelease,
		selectRelease+`number IN (SELECT number FROM runner_releases WHERE workflow_id = $1) ORDER BY environment`, w.ID)
}

// ReleaseHistory lists the releases whose numbers are below before, newest first: one environment's, or with nil all.
func (s *Store) ReleaseHistory(ctx context.Context, w *Workflow, only *Environment, before uint32, limit int) ([]*Release, error) {
	query, args := selectRelease+`number < $2`, []any{w.ID, before, limit}
	if only != nil {
		query, args = query+` AND environment_id = $4`, append(args, only.ID)
	}
	return database.List(ctx, s.db.Querier, scanRelease, query+` ORDER BY number DESC LIMIT $3`, args...)
}

// ReleaseNumbered reads one entry of the history.
func (s *Store) ReleaseNumbered(ctx context.Context, w *Workflow, number uint32) (*Release, error) {
	return scanRelease(s.db.Row(ctx, selectRelease+`number = $2`, w.ID, number))
}

// LastReleaseOf returns the latest release that had an environment run a version, or nil.
// One that is not protected may have followed the base, so for it the base's count too.
func (s *Store) LastReleaseOf(ctx context.Context, w *Workflow, environmentID string, version uint32) (*Release, error) {
	r, err := scanRelease(s.db.Row(ctx, selectRelease+`version = $2 AND (environment_id = $3 OR environment_id = '' AND NOT EXISTS (
		SELECT 1 FROM runner_protections WHERE org_id = $4 AND environment_id = $3))
		ORDER BY environment_id DESC, number DESC LIMIT 1`, w.ID, version, environmentID, w.OrgID))
	if err != nil {
		return nil, database.OrMissing(err, nil)
	}
	return r, nil
}

// Change is a release that is asked for. The store numbers it, and gives it its time.
type Change struct {
	Release
	// Named holds the environments that the version's triggers name.
	Named []Environment
}

// Deployed is the outcome of a deploy.
type Deployed struct {
	*Workflow
	Release *Release
	// Changed is false if the package was released there already.
	Changed bool
}

// Deploy makes a package a version, and releases that.
func (s *Store) Deploy(ctx context.Context, org string, v Version, change Change, now time.Time) (d Deployed, err error) {
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		if d.Workflow, err = s.lockWorkflow(ctx, tx, org, v.Descriptor.Slug, now); err != nil {
			return err
		}
		if change.Version, err = ensureVersion(ctx, tx, d.Workflow, change.ID, v, now); err != nil {
			return err
		}
		d.Release, d.Changed, err = s.release(ctx, tx, d.Workflow, change, now)
		return err
	})
	return d, err
}

// Move releases a version that exists. The change was decided from the releases seen, so it fails if those have changed.
func (s *Store) Move(ctx context.Context, w *Workflow, seen Releases, change Change, now time.Time) (made *Release, err error) {
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		if _, err := database.Column[string](tx.Row(ctx, `SELECT id FROM runner_workflows WHERE id = $1`+s.db.ForUpdate(), w.ID)); err != nil {
			return database.OrMissing(err, noWorkflow(w.Slug))
		}
		current, err := releases(ctx, tx, w)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(seen, current, func(a, b *Release) bool { return a.Number == b.Number }) {
			return fault.New(fault.Conflict, "nothing was changed, as someone else has just released %q", w.Slug).
				WithHint("see `trestle releases %s`, and try again", w.Slug)
		}
		made, _, err = s.release(ctx, tx, w, change, now)
		return err
	})
	return made, err
}

// release sets the triggers even if nothing else changes, since an environment that they name may have been made anew.
func (s *Store) release(ctx context.Context, tx database.Querier, w *Workflow, change Change, now time.Time) (own *Release, changed bool, err error) {
	for _, env := range append(change.Named, change.Environment) {
		if err := s.nameEnvironment(ctx, tx, w.OrgID, env); err != nil {
			return nil, false, err
		}
	}
	all, err := releases(ctx, tx, w)
	if err != nil {
		return nil, false, err
	}
	if own = all.Of(change.ID); own == nil || own.Version != change.Version {
		own, changed = &change.Release, true
		if err := record(ctx, tx, w, all, own, now); err != nil {
			return nil, false, err
		}
	}
	return own, changed, s.setTriggers(ctx, tx, w, now)
}

func record(ctx context.Context, tx database.Querier, w *Workflow, all Releases, r *Release, now time.Time) (err error) {
	if r.Action != Rollback {
		before, err := inForce(ctx, tx, w, all, r.ID)
		if err != nil {
			return err
		}
		if before != nil && before.Version == r.Version { // It followed the base, and now has the same for its own.
			r.Previous = before.Previous
		} else if before != nil {
			r.Previous = before.Number
		}
	}
	r.Number, err = database.Column[uint32](tx.Row(ctx, `SELECT coalesce(max(number), 0) + 1 FROM runner_release_history WHERE workflow_id = $1`, w.ID))
	if err != nil {
		return err
	}
	r.ReleasedAt = now.UnixMicro()
	if r.ID == "" {
		w.Released, w.ReleasedAt = r.Version, r.ReleasedAt
	}
	fields := append(r.fields(), w.OrgID, w.ID)
	err = tx.Exec(ctx, `INSERT INTO runner_release_history (`+releaseColumns+`, org_id, workflow_id) VALUES (`+marks(1, len(fields))+`)`, fields...)
	if err != nil {
		return err
	}
	return tx.Exec(ctx, `INSERT INTO runner_releases (org_id, workflow_id, environment_id, version, released_at, number) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (workflow_id, environment_id) DO UPDATE SET version = excluded.version, released_at = excluded.released_at, number = excluded.number`,
		w.OrgID, w.ID, r.ID, r.Version, r.ReleasedAt, r.Number)
}

// InForce returns the release that an environment runs, or nil: its own, or else, unless it is protected, the base's.
func (s *Store) InForce(ctx context.Context, w *Workflow, all Releases, environmentID string) (*Release, error) {
	return inForce(ctx, s.db.Querier, w, all, environmentID)
}

func inForce(ctx context.Context, q database.Querier, w *Workflow, all Releases, environmentID string) (*Release, error) {
	if own := all.Of(environmentID); own != nil {
		return own, nil
	}
	if p, err := protection(ctx, q, w.OrgID, environmentID); p != nil || err != nil {
		return nil, err
	}
	return all.Of(""), nil
}

// Current returns the version that a workflow's slug runs in an environment, or nil.
// Until the workflow's first release that is its newest that was not only evaluated, except where that is protected.
func (s *Store) Current(ctx context.Context, w *Workflow, environmentID string) (*Version, error) {
	return s.current(ctx, s.db.Querier, w, environmentID)
}

func (s *Store) current(ctx context.Context, q database.Querier, w *Workflow, environmentID string) (*Version, error) {
	if environmentID == "" && w.Released != 0 {
		return s.version(ctx, q, w.ID, w.Released)
	}
	number, err := database.Column[uint32](q.Row(ctx, `SELECT coalesce(
		(SELECT version FROM runner_releases WHERE workflow_id = $1 AND environment_id = $2),
		(SELECT 0 FROM runner_protections WHERE org_id = $3 AND environment_id = $2),
		(SELECT version FROM runner_releases WHERE workflow_id = $1 AND environment_id = ''),
		(SELECT 0 FROM runner_release_history WHERE workflow_id = $1 LIMIT 1),
		(SELECT number FROM runner_versions WHERE workflow_id = $1 AND NOT only_evaluated ORDER BY number DESC LIMIT 1),
		0)`, w.ID, environmentID, w.OrgID))
	if err != nil || number == 0 {
		return nil, err
	}
	return s.version(ctx, q, w.ID, number)
}

// NotReleased refuses a workflow that has no version in an environment.
func NotReleased(w *Workflow, env Environment) *fault.Error {
	return fault.New(fault.Conflict, "%q has no release in %s", w.Slug, env).
		WithHint("release it with `trestle deploy --environment %[2]s`, or `trestle promote %[1]s --from ENVIRONMENT --to %[2]s`", w.Slug, env.Word())
}
