package api

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// personKeyLifetime is the default for a key that a person makes. Nothing tells
// us when they leave, so such a key must not last for ever unless they say so.
const personKeyLifetime = 90 * 24 * time.Hour

// storedKey is the row of a key or a worker token.
type storedKey struct {
	*authv1.Key
	org, makerID string
}

const selectKeys = `SELECT k.org_id, k.id, k.name, k.role, k.created_at, k.expires_at, k.maker_id, COALESCE(p.email, '')
	FROM auth_keys k LEFT JOIN auth_people p ON p.id = k.maker_id `

func scanKey(scan database.Scan) (storedKey, error) {
	key := storedKey{Key: &authv1.Key{}}
	var created, expires int64
	err := scan(&key.org, &key.Id, &key.Name, &key.Role, &created, &expires, &key.makerID, &key.Maker)
	key.Worker = key.GetRole() == apiv1.Role_ROLE_UNSPECIFIED
	key.CreateTime, key.ExpireTime = database.Timestamp(created), database.Timestamp(expires)
	return key, err
}

// newKey is a key that has not been stored yet.
type newKey struct {
	*authv1.Key
	token, makerID string
}

// makeKey makes a worker token if role is unspecified.
func makeKey(name string, role apiv1.Role) newKey {
	key := &authv1.Key{
		Id: rpc.NewID(), Name: name, Role: role, Worker: role == apiv1.Role_ROLE_UNSPECIFIED,
		CreateTime: database.Timestamp(time.Now().UnixMicro()),
	}
	if key.GetWorker() {
		return newKey{Key: key, token: workerPrefix + rand.Text()}
	}
	return newKey{Key: key, token: keyPrefix + rand.Text()}
}

func (k newKey) target() string {
	kind := access.RoleName(k.GetRole())
	if k.GetWorker() {
		kind = "worker"
	}
	return fmt.Sprintf("%s (%s, %s)", k.GetId(), k.GetName(), kind)
}

func (k newKey) insert(ctx context.Context, tx database.Querier, org string) error {
	var expires int64
	if k.GetExpireTime() != nil {
		expires = k.GetExpireTime().AsTime().UnixMicro()
	}
	return tx.Exec(ctx, `INSERT INTO auth_keys (id, org_id, name, role, hash, created_at, expires_at, maker_id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		k.GetId(), org, k.GetName(), int32(k.GetRole()), hash(k.token), k.GetCreateTime().AsTime().UnixMicro(), expires, k.makerID)
}

func (s *Server) createKey(ctx context.Context, req *authv1.CreateKeyRequest) (newKey, error) {
	key := makeKey(req.GetName(), req.GetRole())
	err := s.change(ctx, "key.create", key.target(), func(tx database.Querier, org string) error {
		if err := checkRank(ctx, req.GetRole(), "keys"); err != nil {
			return err
		}
		maker, err := findHolder(ctx, tx, rpc.Token(ctx))
		if err != nil {
			return err
		}
		key.makerID = cmp.Or(maker.person.GetId(), maker.key.makerID)
		key.Maker = cmp.Or(maker.person.GetEmail(), maker.key.GetMaker())
		if key.ExpireTime, err = keyExpiry(req, key.GetCreateTime().AsTime(), maker); err != nil {
			return err
		}
		if err := checkRoom(ctx, tx, maxKeys, "keys", `SELECT count(*) FROM auth_keys WHERE org_id = $1`, org); err != nil {
			return err
		}
		return key.insert(ctx, tx, org)
	})
	return key, err
}

// keyExpiry returns nil for never. A key cannot outlast the key that makes it,
// or an admin's key could renew itself without end.
func keyExpiry(req *authv1.CreateKeyRequest, now time.Time, maker storedHolder) (*timestamppb.Timestamp, error) {
	var wanted *timestamppb.Timestamp
	if req.GetLifetime() != nil {
		wanted = timestamppb.New(now.Add(req.GetLifetime().AsDuration()))
	}
	unstated, limit := req.GetExpiry() == nil, maker.key.GetExpireTime()
	switch {
	case maker.person != nil && unstated && req.GetRole() != apiv1.Role_ROLE_UNSPECIFIED:
		return timestamppb.New(now.Add(personKeyLifetime)), nil
	case maker.person != nil, limit == nil:
		return wanted, nil
	case unstated:
		return limit, nil
	case wanted == nil, wanted.AsTime().After(limit.AsTime()):
		return nil, fault.New(fault.Forbidden, "this key expires at %s, and cannot make one that lasts longer", limit.AsTime().Format(time.RFC3339)).
			WithHint("ask for a shorter time, or sign in as a person or with a key that does not expire")
	}
	return wanted, nil
}

// checkRank refuses to manage what has a higher role than the caller.
func checkRank(ctx context.Context, role apiv1.Role, what string) error {
	if own := access.From(ctx).GetKey().GetRole(); role > own {
		return fault.New(fault.Forbidden, "the role %s cannot manage %s with the role %s", access.RoleName(own), what, access.RoleName(role)).
			WithHint("ask an owner")
	}
	return nil
}

// CreateKey implements KeyService.
func (s *Server) CreateKey(ctx context.Context, req *authv1.CreateKeyRequest) (*authv1.CreateKeyResponse, error) {
	key, err := s.createKey(ctx, req)
	return &authv1.CreateKeyResponse{Key: key.Key, Token: key.token}, err
}

// CreateWorkerToken implements KeyService.
func (s *Server) CreateWorkerToken(ctx context.Context, req *authv1.CreateWorkerTokenRequest) (*authv1.CreateWorkerTokenResponse, error) {
	key, err := s.createKey(ctx, &authv1.CreateKeyRequest{Name: req.GetName()})
	return &authv1.CreateWorkerTokenResponse{Key: key.Key, Token: key.token}, err
}

// WhoAmI implements KeyService.
func (s *Server) WhoAmI(ctx context.Context, _ *authv1.WhoAmIRequest) (*authv1.WhoAmIResponse, error) {
	holder, err := findHolder(ctx, s.db.Querier, rpc.Token(ctx))
	if err != nil {
		return nil, err
	}
	name, err := orgName(ctx, s.db.Querier, holder.org)
	return &authv1.WhoAmIResponse{Key: holder.key.Key, Person: holder.person, OrgId: holder.org, OrgName: name}, err
}

// ListKeys implements KeyService.
func (s *Server) ListKeys(ctx context.Context, _ *authv1.ListKeysRequest) (*authv1.ListKeysResponse, error) {
	keys, err := database.List(ctx, s.db.Querier, scanKey, selectKeys+`WHERE k.org_id = $1 ORDER BY k.id`, access.From(ctx).GetOrgId())
	resp := &authv1.ListKeysResponse{}
	for _, key := range keys {
		resp.Keys = append(resp.Keys, key.Key)
	}
	return resp, err
}

// GetKeyName implements KeyService.
func (s *Server) GetKeyName(ctx context.Context, req *authv1.GetKeyNameRequest) (*authv1.GetKeyNameResponse, error) {
	id := strings.ToUpper(req.GetId())
	name, err := database.Column[string](s.db.Row(ctx, `SELECT name FROM auth_keys WHERE org_id = $1 AND id = $2
		UNION ALL SELECT name FROM auth_people WHERE org_id = $1 AND id = $2`, access.From(ctx).GetOrgId(), id))
	return &authv1.GetKeyNameResponse{Name: name}, database.OrMissing(err, errNoKey(id))
}

func errNoKey(id string) error {
	return fault.New(fault.NotFound, "there is no key %s", id).WithHint("`trestle keys` lists them")
}

// RevokeKey implements KeyService.
func (s *Server) RevokeKey(ctx context.Context, req *authv1.RevokeKeyRequest) (*authv1.RevokeKeyResponse, error) {
	id := strings.ToUpper(req.GetId())
	return &authv1.RevokeKeyResponse{}, s.change(ctx, "key.revoke", id, func(tx database.Querier, org string) error {
		return deleteKey(ctx, tx, org, id)
	})
}

// deleteKey always leaves an owner key that never expires, so that neither time
// nor a broken identity provider can lock the org out.
func deleteKey(ctx context.Context, tx database.Querier, org, id string) error {
	role, err := database.Column[apiv1.Role](tx.Row(ctx, `DELETE FROM auth_keys WHERE org_id = $1 AND id = $2 RETURNING role`, org, id))
	if err != nil {
		return database.OrMissing(err, errNoKey(id))
	}
	if err := checkRank(ctx, role, "keys"); err != nil {
		return err
	}
	var owner string
	err = tx.Row(ctx, `SELECT id FROM auth_keys WHERE org_id = $1 AND role = $2 AND expires_at = 0 LIMIT 1`, org, int32(apiv1.Role_ROLE_OWNER))(&owner)
	return database.OrMissing(err, fault.New(fault.Conflict, "%s is the org's last owner key that never expires", id).
		WithHint("make another first, with `trestle keys create NAME --role owner --expires never`"))
}
