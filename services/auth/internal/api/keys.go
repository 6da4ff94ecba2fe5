package api

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const selectKey = `SELECT id, name, role, created_at FROM auth_keys WHERE org_id = $1`

func scanKey(scan database.Scan) (*authv1.Key, error) {
	var key authv1.Key
	var created int64
	err := scan(&key.Id, &key.Name, &key.Role, &created)
	key.Worker, key.CreateTime = key.GetRole() == apiv1.Role_ROLE_UNSPECIFIED, database.Timestamp(created)
	return &key, err
}

// newKey is a key that has not been stored yet.
type newKey struct {
	*authv1.Key
	token string
}

// makeKey makes a worker token if role is unspecified.
func makeKey(name string, role apiv1.Role) newKey {
	key := &authv1.Key{
		Id: rpc.NewID(), Name: name, Role: role, Worker: role == apiv1.Role_ROLE_UNSPECIFIED,
		CreateTime: database.Timestamp(time.Now().UnixMicro()),
	}
	if key.GetWorker() {
		return newKey{key, workerPrefix + rand.Text()}
	}
	return newKey{key, keyPrefix + rand.Text()}
}

func (k newKey) target() string {
	kind := access.RoleName(k.GetRole())
	if k.GetWorker() {
		kind = "worker"
	}
	return fmt.Sprintf("%s (%s, %s)", k.GetId(), k.GetName(), kind)
}

func (k newKey) insert(ctx context.Context, tx database.Querier, org string) error {
	return tx.Exec(ctx, `INSERT INTO auth_keys (id, org_id, name, role, hash, created_at) VALUES ($1, $2, $3, $4, $5, $6)`,
		k.GetId(), org, k.GetName(), int32(k.GetRole()), hash(k.token), k.GetCreateTime().AsTime().UnixMicro())
}

func (s *Server) createKey(ctx context.Context, name string, role apiv1.Role) (newKey, error) {
	key := makeKey(name, role)
	return key, s.change(ctx, "key.create", key.target(), func(tx database.Querier, org string) error {
		if err := checkRank(ctx, role); err != nil {
			return err
		}
		if err := checkRoom(ctx, tx, maxKeys, "keys", `SELECT count(*) FROM auth_keys WHERE org_id = $1`, org); err != nil {
			return err
		}
		return key.insert(ctx, tx, org)
	})
}

func checkRank(ctx context.Context, role apiv1.Role) error {
	if own := access.From(ctx).GetKey().GetRole(); role > own {
		return fault.New(fault.Forbidden, "a key with the role %s cannot manage keys with the role %s", access.RoleName(own), access.RoleName(role)).
			WithHint("ask an owner")
	}
	return nil
}

// CreateKey implements KeyService.
func (s *Server) CreateKey(ctx context.Context, req *authv1.CreateKeyRequest) (*authv1.CreateKeyResponse, error) {
	key, err := s.createKey(ctx, req.GetName(), req.GetRole())
	return &authv1.CreateKeyResponse{Key: key.Key, Token: key.token}, err
}

// CreateWorkerToken implements KeyService.
func (s *Server) CreateWorkerToken(ctx context.Context, req *authv1.CreateWorkerTokenRequest) (*authv1.CreateWorkerTokenResponse, error) {
	key, err := s.createKey(ctx, req.GetName(), apiv1.Role_ROLE_UNSPECIFIED)
	return &authv1.CreateWorkerTokenResponse{Key: key.Key, Token: key.token}, err
}

// WhoAmI implements KeyService.
func (s *Server) WhoAmI(ctx context.Context, _ *authv1.WhoAmIRequest) (*authv1.WhoAmIResponse, error) {
	caller := access.From(ctx)
	key, err := scanKey(s.db.Row(ctx, selectKey+` AND id = $2`, caller.GetOrgId(), caller.GetKey().GetId()))
	if err != nil {
		return nil, database.OrMissing(err, errBadToken)
	}
	resp := &authv1.WhoAmIResponse{Key: key, OrgId: caller.GetOrgId()}
	return resp, s.db.Row(ctx, `SELECT name FROM auth_orgs WHERE id = $1`, caller.GetOrgId())(&resp.OrgName)
}

// ListKeys implements KeyService.
func (s *Server) ListKeys(ctx context.Context, _ *authv1.ListKeysRequest) (*authv1.ListKeysResponse, error) {
	keys, err := database.List(ctx, s.db.Querier, scanKey, selectKey+` ORDER BY id`, access.From(ctx).GetOrgId())
	return &authv1.ListKeysResponse{Keys: keys}, err
}

// GetKeyName implements KeyService.
func (s *Server) GetKeyName(ctx context.Context, req *authv1.GetKeyNameRequest) (*authv1.GetKeyNameResponse, error) {
	id := strings.ToUpper(req.GetId())
	key, err := scanKey(s.db.Row(ctx, selectKey+` AND id = $2`, access.From(ctx).GetOrgId(), id))
	return &authv1.GetKeyNameResponse{Name: key.GetName()}, database.OrMissing(err, errNoKey(id))
}

func errNoKey(id string) error {
	return fault.New(fault.NotFound, "there is no key %s", id).WithHint("`trestle keys` lists them")
}

// RevokeKey implements KeyService.
func (s *Server) RevokeKey(ctx context.Context, req *authv1.RevokeKeyRequest) (*authv1.RevokeKeyResponse, error) {
	id := strings.ToUpper(req.GetId())
	return &authv1.RevokeKeyResponse{}, s.change(ctx, "key.revoke", id, func(tx database.Querier, org string) error {
		key, err := scanKey(tx.Row(ctx, `DELETE FROM auth_keys WHERE org_id = $1 AND id = $2 RETURNING id, name, role, created_at`, org, id))
		if err != nil {
			return database.OrMissing(err, errNoKey(id))
		}
		if err := checkRank(ctx, key.GetRole()); err != nil {
			return err
		}
		var owner string
		err = tx.Row(ctx, `SELECT id FROM auth_keys WHERE org_id = $1 AND role = $2 LIMIT 1`, org, int32(apiv1.Role_ROLE_OWNER))(&owner)
		return database.OrMissing(err, fault.New(fault.Conflict, "%s is the org's last owner key", id).
			WithHint("make another first, with `trestle keys create NAME --role owner`"))
	})
}
