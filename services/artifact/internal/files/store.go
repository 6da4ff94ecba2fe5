// Package files keeps artifacts: the files that runs publish.
//
// A row is uploading, then stored, then dropped, and changes state only under its
// org's lock. It counts toward the quota until it is dropped, and can be read only
// while it is stored. It comes before its bytes and goes after them, so a crash
// leaves nothing that a sweep does not find.
package files

import (
	"context"
	"fmt"
	"strings"
	"time"

	"gocloud.dev/blob"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
)

// Store is the artifacts of every org. All fields are required but Retention.
type Store struct {
	DB      *database.DB
	Bucket  *blob.Bucket
	Uploads *blobs.Uploads
	Quota   quota.Quota
	// WithRoom calls charge, and again if it could free what the quota lacked.
	WithRoom func(ctx context.Context, org string, bytes int64, charge func() error) error
	// Retention is how long an artifact is kept; 0 is for ever.
	Retention time.Duration
	Now       func() time.Time
}

// File is an artifact, with what its readers are not shown.
type File struct {
	*artifactv1.Artifact
	Org, WorkflowID, RequestID string
	linkKey                    string
}

const (
	columns = `id, org_id, run_id, attempt, workflow_id, workflow, name, content_type, bytes, digest, metadata_json, idempotency_key, link_key, created_at`
	stored  = `SELECT ` + columns + ` FROM artifact_files WHERE state = 'stored' AND `
)

func scanFile(scan database.Scan) (*File, error) {
	f, createdAt := &File{Artifact: &artifactv1.Artifact{}}, int64(0)
	err := scan(&f.Id, &f.Org, &f.RunId, &f.Attempt, &f.WorkflowID, &f.Workflow, &f.Name, &f.ContentType, &f.Size, &f.Digest,
		&f.MetadataJson, &f.RequestID, &f.linkKey, &createdAt)
	f.CreateTime = database.Timestamp(createdAt)
	return f, err
}

func key(org, id string) string { return "orgs/" + org + "/artifacts/" + id }

func missing(id string) error {
	return fault.New(fault.NotFound, "there is no artifact %s", id).WithHint("`trestle artifacts list` lists them; it may have been deleted")
}

// Get finds an artifact of an org.
func (s *Store) Get(ctx context.Context, org, id string) (*File, error) {
	f, err := scanFile(s.DB.Row(ctx, stored+`org_id = $1 AND id = $2`, org, id))
	return f, database.OrMissing(err, missing(id))
}

// Filter selects artifacts. Empty fields, other than Org, select all.
type Filter struct{ Org, RunID, Workflow, Name string }

// List returns artifacts with an ID below before, newest first. It stops after
// the one that passes pageBytes.
func (s *Store) List(ctx context.Context, f Filter, before string, limit int) ([]*File, error) {
	query, args := stored+`org_id = $1 AND id < $2`, []any{f.Org, before, limit}
	mark := func(value string) string {
		args = append(args, value)
		return fmt.Sprint("$", len(args))
	}
	if f.RunID != "" {
		query += ` AND run_id = ` + mark(f.RunID)
	}
	if f.Name != "" {
		query += ` AND name = ` + mark(f.Name)
	}
	if f.Workflow != "" {
		query += ` AND (workflow = ` + mark(f.Workflow) + ` OR workflow_id = ` + mark(strings.ToUpper(f.Workflow)) + `)`
	}
	size := 0
	return database.List(ctx, s.DB.Querier, func(scan database.Scan) (*File, error) {
		if size > pageBytes {
			return nil, database.ErrEnough
		}
		file, err := scanFile(scan)
		size += proto.Size(file.Artifact)
		return file, err
	}, query+` ORDER BY id DESC LIMIT $3`, args...)
}
