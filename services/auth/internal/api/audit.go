package api

import (
	"context"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func audit(ctx context.Context, tx database.Querier, org, actor, action, target string) error {
	return tx.Exec(ctx, `INSERT INTO auth_audit (org_id, id, at, actor, action, target) VALUES ($1, $2, $3, $4, $5, $6)`,
		org, rpc.NewID(), time.Now().UnixMicro(), actor, action, target)
}

// RecordAuditEntry implements AuditService.
func (s *Server) RecordAuditEntry(ctx context.Context, req *authv1.RecordAuditEntryRequest) (*authv1.RecordAuditEntryResponse, error) {
	return &authv1.RecordAuditEntryResponse{}, s.db.Tx(ctx, func(tx database.Querier) error {
		return audit(ctx, tx, req.GetOrgId(), req.GetActor(), req.GetAction(), req.GetTarget())
	})
}

// RecordRunActions implements AuditService.
func (s *Server) RecordRunActions(ctx context.Context, req *authv1.RecordRunActionsRequest) (*authv1.RecordRunActionsResponse, error) {
	caller := access.From(ctx)
	return &authv1.RecordRunActionsResponse{}, s.db.Tx(ctx, func(tx database.Querier) error {
		for _, done := range req.GetActions() {
			if err := audit(ctx, tx, caller.GetOrgId(), caller.Actor(), done.GetAction(), done.GetTarget()); err != nil {
				return err
			}
		}
		return nil
	})
}

// ListAuditEntries implements AuditService.
func (s *Server) ListAuditEntries(ctx context.Context, req *authv1.ListAuditEntriesRequest) (*authv1.ListAuditEntriesResponse, error) {
	entries, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (*authv1.AuditEntry, error) {
		var entry authv1.AuditEntry
		var at int64
		err := scan(&entry.Id, &at, &entry.Actor, &entry.Action, &entry.Target)
		entry.Time = database.Timestamp(at)
		return &entry, err
	}, `SELECT id, at, actor, action, target FROM auth_audit WHERE org_id = $1 AND id < $2
		AND (action = $4 OR $4 = '') AND (actor = $5 OR $5 = '') ORDER BY id DESC LIMIT $3`,
		access.From(ctx).GetOrgId(), database.IDsBefore(req.GetPageToken()), database.PageLimit(req.GetPageSize()), req.GetAction(), req.GetActor())
	entries, next := database.Page(entries, req.GetPageSize(), (*authv1.AuditEntry).GetId)
	return &authv1.ListAuditEntriesResponse{Entries: entries, NextPageToken: next}, err
}
