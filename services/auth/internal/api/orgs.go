package api

import (
	"context"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// CreateOrg implements OrgService.
func (s *Server) CreateOrg(ctx context.Context, req *authv1.CreateOrgRequest) (*authv1.CreateOrgResponse, error) {
	now := time.Now().UnixMicro()
	resp := &authv1.CreateOrgResponse{Org: &authv1.Org{Id: rpc.NewID(), Name: req.GetName(), CreateTime: database.Timestamp(now)}}
	return resp, s.db.Tx(ctx, func(tx database.Querier) error {
		id := resp.GetOrg().GetId()
		n, err := tx.ExecCount(ctx, `INSERT INTO auth_orgs (id, name, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, id, req.GetName(), now)
		if err != nil {
			return err
		}
		if n == 0 {
			return fault.New(fault.Conflict, "the org %q exists already", req.GetName()).
				WithHint("`trestle orgs key %s` makes it a new owner key", req.GetName())
		}
		if err := audit(ctx, tx, id, access.From(ctx).Actor(), "org.create", req.GetName()); err != nil {
			return err
		}
		resp.Token, err = addOwner(ctx, tx, id)
		return err
	})
}

// CreateOwnerKey implements OrgService.
func (s *Server) CreateOwnerKey(ctx context.Context, req *authv1.CreateOwnerKeyRequest) (*authv1.CreateOwnerKeyResponse, error) {
	resp := &authv1.CreateOwnerKeyResponse{}
	return resp, s.db.Tx(ctx, func(tx database.Querier) error {
		id, err := database.Column[string](tx.Row(ctx, `SELECT id FROM auth_orgs WHERE name = $1`, req.GetOrg()))
		if err != nil {
			return database.OrMissing(err, fault.New(fault.NotFound, "there is no org %q", req.GetOrg()).WithHint("`trestle orgs` lists them"))
		}
		resp.Token, err = addOwner(ctx, tx, id)
		return err
	})
}

func addOwner(ctx context.Context, tx database.Querier, org string) (token string, err error) {
	key := makeKey("owner", apiv1.Role_ROLE_OWNER)
	if err := key.insert(ctx, tx, org); err != nil {
		return "", err
	}
	return key.token, audit(ctx, tx, org, access.From(ctx).Actor(), "key.create", key.target())
}

func orgName(ctx context.Context, q database.Querier, id string) (string, error) {
	return database.Column[string](q.Row(ctx, `SELECT name FROM auth_orgs WHERE id = $1`, id))
}

// ListOrgs implements OrgService.
func (s *Server) ListOrgs(ctx context.Context, _ *authv1.ListOrgsRequest) (*authv1.ListOrgsResponse, error) {
	orgs, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (*authv1.Org, error) {
		var org authv1.Org
		var created int64
		err := scan(&org.Id, &org.Name, &created)
		org.CreateTime = database.Timestamp(created)
		return &org, err
	}, `SELECT id, name, created_at FROM auth_orgs ORDER BY name`)
	return &authv1.ListOrgsResponse{Orgs: orgs}, err
}
