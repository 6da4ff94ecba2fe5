package api

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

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
	if strings.HasPrefix(token, access.ClientTokenPrefix) {
		return s.clientHolder(ctx, token)
	}
	holder, err := findHolder(ctx, s.db.Querier, token)
	if err != nil {
		return nil, err
	}
	return holder.principal(), nil
}

// storedHolder is who has a stored token: a key, a worker token or a person.
type storedHolder struct {
	org string
	// key describes a person's sign-in too, as WhoAmI does.
	key storedKey
	// person is nil for a key.
	person *authv1.Person
}

func (h storedHolder) principal() *authv1.Principal {
	if h.key.GetWorker() {
		return &authv1.Principal{OrgId: h.org, Kind: &authv1.Principal_WorkerTokenId{WorkerTokenId: h.key.GetId()}}
	}
	key := &authv1.KeyHolder{Id: h.key.GetId(), Role: h.key.GetRole(), Name: h.key.GetName(), MakerId: h.key.makerID}
	if h.person != nil {
		key = personAsHolder(h.person)
	}
	return &authv1.Principal{OrgId: h.org, Kind: &authv1.Principal_Key{Key: key}}
}

// findHolder refuses a token that has expired. A change that hands out access
// calls it again in its transaction, as the caller may have lost theirs meanwhile.
func findHolder(ctx context.Context, q database.Querier, token string) (storedHolder, error) {
	if strings.HasPrefix(token, access.PersonPrefix) {
		return personHolder(ctx, q, token)
	}
	key, err := keyOfToken(ctx, q, token)
	if err != nil {
		return storedHolder{}, err
	}
	if end := key.GetExpireTime(); end != nil && !time.Now().Before(end.AsTime()) {
		return storedHolder{}, fault.New(fault.Unauthorized, "the key %q expired at %s", key.GetName(), end.AsTime().Format(time.RFC3339)).
			WithHint("ask an admin for a new one, which `trestle keys create NAME` makes")
	}
	return storedHolder{org: key.org, key: key}, nil
}

// keyOfToken finds a key by its own token, or by that of one of its sign-ins.
func keyOfToken(ctx context.Context, q database.Querier, token string) (storedKey, error) {
	if strings.HasPrefix(token, access.SignInPrefix) {
		key, err := scanKey(q.Row(ctx, selectKeys+`JOIN auth_sign_ins s ON s.key_id = k.id WHERE s.hash = $1 AND s.expires_at > $2`,
			hash(token), time.Now().UnixMicro()))
		return key, database.OrMissing(err, errSignInEnded)
	}
	key, err := scanKey(q.Row(ctx, selectKeys+`WHERE k.hash = $1`, hash(token)))
	return key, database.OrMissing(err, errBadToken)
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
