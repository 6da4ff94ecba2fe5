package store

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

// RunFilter selects runs. Zero fields, other than OrgID, select all.
type RunFilter struct {
	OrgID, WorkflowID, ParentID, SessionID string
	Status                                 runnerv1.RunStatus
}

// Runs lists a page of runs, newest first, and gives the next page's token.
func (s *Store) Runs(ctx context.Context, f RunFilter, pageToken string, pageSize uint32) ([]*run.Run, string, error) {
	limit := database.PageLimit(pageSize)
	query, args := selectRun+`WHERE org_id = $1 AND id < $2`, []any{f.OrgID, database.IDsBefore(pageToken), limit}
	if f.WorkflowID != "" {
		query, args = query+` AND workflow_id = $4`, append(args, f.WorkflowID)
	}
	if f.ParentID != "" {
		args = append(args, f.ParentID)
		query += fmt.Sprintf(` AND parent_id = $%d AND parent_id <> ''`, len(args))
	}
	if f.SessionID != "" {
		args = append(args, f.SessionID)
		query += fmt.Sprintf(` AND session_id = $%d AND session_id <> ''`, len(args))
	}
	if f.Status != 0 {
		query += fmt.Sprintf(` AND status = %d`, f.Status)
	}
	page := largePage[*run.Run]{
		org: f.OrgID, rows: limit - 1, scan: scanRun,
		size: func(r *run.Run) int { return proto.Size(r.Error) + len(r.TriggerJSON) },
		id:   func(r *run.Run) string { return r.ID },
	}
	return page.read(ctx, s.db.Querier, query+` ORDER BY id DESC LIMIT $3`, args...)
}
