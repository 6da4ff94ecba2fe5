package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/trestle-run/trestle/internal/database"
	"github.com/trestle-run/trestle/internal/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// Version is one deploy of a workflow. It never changes, so it is cached and shared.
type Version struct {
	Number         uint32
	PackageDigest  string
	DescriptorJSON string
	Descriptor     *descriptor.Descriptor
	// Declarative means an agent or a flow, and no program.
	Declarative bool
	CreatedAt   int64
}

type versionKey struct {
	workflowID string
	number     uint32
}

func addVersion(ctx context.Context, tx database.Querier, w *Workflow, v Version, now time.Time) error {
	d := v.Descriptor
	w.Version++
	placement := run.PlacementOf(d)
	if _, err := tx.Exec(ctx, `INSERT INTO runner_placements (id, org_id, spec) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
		placement.ID(w.OrgID), w.OrgID, placement.JSON()); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, `INSERT INTO runner_versions (org_id, workflow_id, number, package_digest, descriptor, declared, created_at)
		VALUES ($1, $2, $3, $4, $5, $6, $7)`, w.OrgID, w.ID, w.Version, v.PackageDigest, string(d.JSON()), v.Declarative, now.UnixMicro()); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `UPDATE runner_workflows SET version = $1 WHERE id = $2`, w.Version, w.ID)
	return err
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
	err := q.Row(ctx, `SELECT package_digest, descriptor, declared, created_at FROM runner_versions WHERE workflow_id = $1 AND number = $2`,
		workflowID, number)(&v.PackageDigest, &v.DescriptorJSON, &v.Declarative, &v.CreatedAt)
	if err != nil {
		return nil, database.OrMissing(err, noWorkflow(workflowID))
	}
	// Not validated again: a stricter rule must not shut out what is stored.
	if err := json.Unmarshal([]byte(v.DescriptorJSON), &v.Descriptor); err != nil {
		return nil, err
	}
	s.versions.Add(key, v)
	return v, nil
}

// Versions lists a workflow's newest 100, without their descriptors.
func (s *Store) Versions(ctx context.Context, w *Workflow) ([]*Version, error) {
	return database.List(ctx, s.db.Querier, func(scan database.Scan) (*Version, error) {
		v := &Version{}
		return v, scan(&v.Number, &v.PackageDigest, &v.CreatedAt)
	}, `SELECT number, package_digest, created_at FROM runner_versions WHERE workflow_id = $1 ORDER BY number DESC LIMIT 100`, w.ID)
}
