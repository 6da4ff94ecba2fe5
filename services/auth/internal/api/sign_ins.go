package api

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	signInLifetime = 30 * 24 * time.Hour
	// maxSignIns is for each key. It counts expired rows too, so they need no sweep.
	maxSignIns = 100
)

var errSignInEnded = fault.New(fault.Unauthorized, "the sign-in has expired or been ended, or its key has been revoked").
	WithHint("sign in again")

func callerIsSignIn(ctx context.Context) bool {
	return strings.HasPrefix(rpc.Token(ctx), access.SignInPrefix)
}

// SignIn implements KeyService.
func (s *Server) SignIn(ctx context.Context, _ *authv1.SignInRequest) (*authv1.SignInResponse, error) {
	if callerIsSignIn(ctx) { // It could otherwise outlive its own end.
		return nil, fault.New(fault.Forbidden, "a sign-in cannot make another").WithHint("sign in with an API key")
	}
	keyID := access.From(ctx).GetKey().GetId()
	token := access.SignInPrefix + rand.Text() + rand.Text()
	expiresAt := time.Now().Add(signInLifetime).UnixMicro()
	err := s.change(ctx, "key.sign_in", keyID, func(tx database.Querier, org string) error {
		// The key may have been revoked since this call was admitted.
		if _, err := scanKey(tx.Row(ctx, selectKey+` AND id = $2`, org, keyID)); err != nil {
			return database.OrMissing(err, errBadToken)
		}
		err := tx.Exec(ctx, `DELETE FROM auth_sign_ins WHERE key_id = $1 AND hash NOT IN
			(SELECT hash FROM auth_sign_ins WHERE key_id = $1 ORDER BY expires_at DESC LIMIT $2)`, keyID, maxSignIns-1)
		if err != nil {
			return err
		}
		return tx.Exec(ctx, `INSERT INTO auth_sign_ins (hash, key_id, expires_at) VALUES ($1, $2, $3)`, hash(token), keyID, expiresAt)
	})
	if err != nil {
		return nil, err
	}
	return &authv1.SignInResponse{Token: token, ExpireTime: database.Timestamp(expiresAt)}, nil
}

// SignOut implements KeyService.
func (s *Server) SignOut(ctx context.Context, _ *authv1.SignOutRequest) (*authv1.SignOutResponse, error) {
	if !callerIsSignIn(ctx) {
		return nil, fault.New(fault.Validation, "this token is an API key, and only a sign-in can sign out").
			WithHint("`trestle keys revoke` ends a key with all its sign-ins")
	}
	keyID := access.From(ctx).GetKey().GetId()
	return &authv1.SignOutResponse{}, s.change(ctx, "key.sign_out", keyID, func(tx database.Querier, _ string) error {
		return tx.Exec(ctx, `DELETE FROM auth_sign_ins WHERE hash = $1`, hash(rpc.Token(ctx)))
	})
}

// signInHolder names the key that a sign-in stands for.
func (s *Server) signInHolder(ctx context.Context, token string) (*authv1.Principal, error) {
	key := &authv1.KeyHolder{}
	principal := &authv1.Principal{Kind: &authv1.Principal_Key{Key: key}}
	err := s.db.Row(ctx, `SELECT k.org_id, k.id, k.role FROM auth_sign_ins s JOIN auth_keys k ON k.id = s.key_id
		WHERE s.hash = $1 AND s.expires_at > $2`, hash(token), time.Now().UnixMicro())(&principal.OrgId, &key.Id, &key.Role)
	if err != nil {
		return nil, database.OrMissing(err, errSignInEnded)
	}
	return principal, nil
}
