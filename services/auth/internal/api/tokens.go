package api

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// A token's prefix tells people and secret scanners what it is.
const (
	keyPrefix    = "trestle_key_"
	workerPrefix = "trestle_worker_"
	runPrefix    = "trestle_run_"
)

var errBadToken = fault.New(fault.Unauthorized, "the token is unknown or has been revoked").
	WithHint("check that it is whole and is for this server, or ask an admin for a new one")

// hash needs no salt or stretching: tokens are random, not chosen by people.
func hash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Holder names a token's holder.
func (s *Server) Holder(ctx context.Context, token string) (*authv1.Principal, error) {
	if claims, ok := strings.CutPrefix(token, runPrefix); ok {
		return s.runTokenHolder(token, strings.Split(claims, "_"))
	}
	if strings.HasPrefix(token, access.APITokenPrefix) {
		return s.programHolder(ctx, token)
	}
	if strings.HasPrefix(token, access.SignInPrefix) {
		return s.signInHolder(ctx, token)
	}
	var principal authv1.Principal
	var key authv1.KeyHolder
	err := s.db.Row(ctx, `SELECT org_id, id, role FROM auth_keys WHERE hash = $1`, hash(token))(&principal.OrgId, &key.Id, &key.Role)
	if err != nil {
		return nil, database.OrMissing(err, errBadToken)
	}
	if key.GetRole() == apiv1.Role_ROLE_UNSPECIFIED {
		principal.Kind = &authv1.Principal_WorkerTokenId{WorkerTokenId: key.GetId()}
	} else {
		principal.Kind = &authv1.Principal_Key{Key: &key}
	}
	return &principal, nil
}

// runToken is signed, not stored, so a claim costs this service no write. It
// needs no expiry: the runner refuses it once its attempt has ended.
func (s *Server) runToken(org string, attempt *authv1.AttemptRef) string {
	return s.sealed(fmt.Sprintf("%s%s_%s_%d", runPrefix, org, attempt.GetRunId(), attempt.GetNumber()))
}

func (s *Server) runTokenHolder(token string, parts []string) (*authv1.Principal, error) {
	if len(parts) != 4 {
		return nil, errBadToken
	}
	number, err := strconv.ParseUint(parts[2], 10, 32)
	attempt := &authv1.AttemptRef{RunId: parts[1], Number: uint32(number)}
	if err != nil || !hmac.Equal([]byte(token), []byte(s.runToken(parts[0], attempt))) {
		return nil, errBadToken
	}
	return &authv1.Principal{OrgId: parts[0], Kind: &authv1.Principal_Attempt{Attempt: attempt}}, nil
}

// Authenticate implements TokenService.
func (s *Server) Authenticate(ctx context.Context, req *authv1.AuthenticateRequest) (*authv1.AuthenticateResponse, error) {
	principal, err := s.Holder(ctx, req.GetToken())
	return &authv1.AuthenticateResponse{Principal: principal}, err
}

// MintRunToken implements TokenService.
func (s *Server) MintRunToken(_ context.Context, req *authv1.MintRunTokenRequest) (*authv1.MintRunTokenResponse, error) {
	return &authv1.MintRunTokenResponse{Token: s.runToken(req.GetOrgId(), req.GetAttempt())}, nil
}

// RevokeWorkerToken implements TokenService.
func (s *Server) RevokeWorkerToken(ctx context.Context, req *authv1.RevokeWorkerTokenRequest) (*authv1.RevokeWorkerTokenResponse, error) {
	return &authv1.RevokeWorkerTokenResponse{}, s.db.Tx(ctx, func(tx database.Querier) error {
		n, err := tx.ExecCount(ctx, `DELETE FROM auth_keys WHERE org_id = $1 AND id = $2 AND role = 0`, req.GetOrgId(), req.GetId())
		if err != nil || n == 0 {
			return err
		}
		return audit(ctx, tx, req.GetOrgId(), req.GetActor(), "key.revoke", req.GetId())
	})
}
