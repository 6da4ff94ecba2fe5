package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Version is one package of a workflow. It never changes, so it is cached and shared.
type Version struct {
	Number         uint32
	PackageDigest  string
	DescriptorJSON string
	Descriptor     *descriptor.Descriptor
	// Declarative means an agent or a flow, and no program.
	Declarative bool
	// Signature is nil if the version has no schema. It compiles its input's at the first check.
	Signature *signature.Signature
	CreatedAt int64
	// OnlyEvaluated is given with a new version, and is not read back.
	OnlyEvaluated bool
}

type versionKey struct {
	workflowID string
	number     uint32
}

// CreateVersion makes a package a version of its workflow, and releases nothing.
func (s *Store) CreateVersion(ctx context.Context, org string, v Version, now time.Time) (w *Workflow, number uint32, err error) {
	err = s.db.Tx(ctx, func(tx database.Querier) error {
		if w, err = s.lockWorkflow(ctx, tx, org, v.Descriptor.Slug, now); err != nil {
			return err
		}
		number, err = ensureVersion(ctx, tx, w, "", v, now)
		return err
	})
	return w, number, err
}

// VersionOf returns the number that a package has as a released version or as the
// newest, or 0. If several have it, the environment's own release comes first.
func (s *Store) VersionOf(ctx context.Context, w *Workflow, environmentID, digest string) (uint32, error) {
	return versionOf(ctx, s.db.Querier, w, environmentID, digest)
}

func versionOf(ctx context.Context, q database.Querier, w *Workflow, environmentID, digest string) (uint32, error) {
	const released = `SELECT version FROM runner_releases WHERE workflow_id = $1`
	number, err := database.Column[uint32](q.Row(ctx, `SELECT number FROM runner_versions
		WHERE workflow_id = $1 AND number IN (`+released+` UNION SELECT CAST($2 AS INTEGER)) AND package_digest = $3
		ORDER BY number IN (`+released+` AND environment_id = $4) DESC, number LIMIT 1`, w.ID, w.Newest, digest, environmentID))
	return number, database.OrMissing(err, nil)
}

// ensureVersion returns a package's number in a locked workflow, and adds it if it has none.
func ensureVersion(ctx context.Context, tx database.Querier, w *Workflow, environmentID string, v Version, now time.Time) (uint32, error) {
	if number, err := versionOf(ctx, tx, w, environmentID, v.PackageDigest); number != 0 || err != nil {
		return number, err
	}
	d := v.Descriptor
	w.Newest++
	if err := addPlacement(ctx, tx, w.OrgID, run.PlacementOf(d, nil)); err != nil {
		return 0, err
	}
	if err := tx.Exec(ctx, `INSERT INTO runner_versions (org_id, workflow_id, number, package_digest, descriptor, declared, created_at, only_evaluated, signature)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		w.OrgID, w.ID, w.Newest, v.PackageDigest, string(d.JSON()), v.Declarative, now.UnixMicro(), v.OnlyEvaluated, string(v.Signature.JSON())); err != nil {
		return 0, err
	}
	err := tx.Exec(ctx, `UPDATE runner_workflows SET version = $1 WHERE id = $2`, w.Newest, w.ID)
	return w.Newest, err
}

// Version reads a version of a workflow that the caller has already been shown.
func (s *Store) Version(ctx context.Context, workflowID string, number uint32) (*Version, error) {
	return s.version(ctx, s.db.Querier, workflowID, number)
}

func (s *Store) version(ctx context.Context, q database.Querier, workflowID string, number uint32) (*Version, error) {
	key := versionKey{workflowID, number}
	if v, ok := s.versions.Get(key); ok {
		return v, nil
	}
	v := &Version{Number: number}
	var signed string
	err := q.Row(ctx, `SELECT package_digest, descriptor, declared, created_at, signature FROM runner_versions WHERE workflow_id = $1 AND number = $2`,
		workflowID, number)(&v.PackageDigest, &v.DescriptorJSON, &v.Declarative, &v.CreatedAt, &signed)
	if err != nil {
		return nil, database.OrMissing(err, noWorkflow(workflowID))
	}
	// Not validated again: a stricter rule must not shut out what is stored.
	if err := json.Unmarshal([]byte(v.DescriptorJSON), &v.Descriptor); err != nil {
		return nil, err
	}
	if v.Signature, err = signature.Parse([]byte(signed)); err != nil {
		return nil, err
	}
	s.versions.Add(key, v)
	return v, nil
}

// Versions lists a workflow's newest 100 and its released ones, without their descriptors.
func (s *Store) Versions(ctx context.Context, w *Workflow) ([]*Version, error) {
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*Version, error) {
		v := &Version{}
		return v, scan(&v.Number, &v.PackageDigest, &v.CreatedAt)
	}, `SELECT number, package_digest, created_at FROM runner_versions
		WHERE workflow_id = $1 AND (number > $2 OR number IN (SELECT version FROM runner_releases WHERE workflow_id = $1))
		ORDER BY number DESC`, w.ID, int64(w.Newest)-100)
}
