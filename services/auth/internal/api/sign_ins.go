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
	// maxSignIns is for each key or person. It counts expired rows too, so they need no sweep.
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
	err := s.change(ctx, "key.sign_in", keyID, func(tx database.Querier, _ string) error {
		holder, err := findHolder(ctx, tx, rpc.Token(ctx))
		if err != nil {
			return err
		}
		if end := holder.key.GetExpireTime(); end != nil {
			expiresAt = min(expiresAt, end.AsTime().UnixMicro())
		}
		err = tx.Exec(ctx, `DELETE FROM auth_sign_ins WHERE key_id = $1 AND hash NOT IN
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
	caller := access.From(ctx).GetKey()
	if caller.GetEmail() != "" {
		return &authv1.SignOutResponse{}, s.change(ctx, "person.sign_out", caller.GetEmail(), func(tx database.Querier, _ string) error {
			return tx.Exec(ctx, `DELETE FROM auth_person_sign_ins WHERE hash = $1`, personTokenHash(rpc.Token(ctx)))
		})
	}
	return &authv1.SignOutResponse{}, s.change(ctx, "key.sign_out", caller.GetId(), func(tx database.Querier, _ string) error {
		return tx.Exec(ctx, `DELETE FROM auth_sign_ins WHERE hash = $1`, hash(rpc.Token(ctx)))
	})
}
