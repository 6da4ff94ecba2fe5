// Package api implements the auth service's RPCs. Every query names the
// caller's org, and every change commits together with its audit entry.
package api

import (
	"context"
	"crypto/rand"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/auth/internal/idp"
	"github.com/trestle-run/trestle/services/auth/internal/issuer"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

// Limits per org, and for settings per environment.
const (
	maxKeys         = 1000
	maxPeople       = 10_000
	maxEnvironments = 200
	maxSettings     = 500
)

// Server implements every service of trestle.auth.v1.
type Server struct {
	authv1.UnsafeTokenServiceServer
	authv1.UnsafeKeyServiceServer
	authv1.UnsafeSsoServiceServer
	authv1.UnsafePersonServiceServer
	authv1.UnsafeOrgServiceServer
	authv1.UnsafeAuditServiceServer
	authv1.UnsafeEnvironmentServiceServer
	authv1.UnsafeVariableServiceServer
	authv1.UnsafeSecretServiceServer
	authv1.UnsafeInferenceServiceServer
	authv1.UnsafePolicyServiceServer
	authv1.UnsafeOriginServiceServer
	authv1.UnsafeWebhookServiceServer
	authv1.UnsafeCredentialServiceServer
	authv1.UnsafeNotificationServiceServer

	// These must be set before the first call.
	PublicURL string
	Identity  *idp.Client
	Issuer    *issuer.Issuer
	Attempts  runnerv1.AttemptServiceClient
	// Workflows closes an environment before it is deleted, and says who uses a secret.
	Workflows runnerv1.WorkflowServiceClient
	// Dotenv may be nil; see addDotenv.
	Dotenv func(*runnerv1.Grant) map[string]string

	db          *database.DB
	secrets     *values.Store
	runTokenKey []byte
	// recordingRoot is what each workflow's recording key is derived from.
	recordingRoot []byte
}

// New loads the keys of run tokens and of recordings, making them if no replica
// has yet. They are two so that replacing the first leaves recordings readable.
func New(ctx context.Context, db *database.DB, secrets *values.Store) (*Server, error) {
	key, err := secrets.Backend.Ensure(ctx, "keys/run-token", rand.Text()+rand.Text())
	if err != nil {
		return nil, err
	}
	root, err := secrets.Backend.Ensure(ctx, "keys/recording", rand.Text()+rand.Text())
	if err != nil {
		return nil, err
	}
	return &Server{db: db, secrets: secrets, runTokenKey: []byte(key), recordingRoot: []byte(root)}, nil
}

// change runs fn and audits it in one transaction. It holds the org's row, so
// limits and "last owner" checks cannot race.
func (s *Server) change(ctx context.Context, action, target string, fn func(tx database.Querier, org string) error) error {
	caller := access.From(ctx)
	return s.db.Tx(ctx, func(tx database.Querier) error {
		if err := lockOrg(ctx, tx, caller.GetOrgId()); err != nil {
			return err
		}
		if err := fn(tx, caller.GetOrgId()); err != nil {
			return err
		}
		return audit(ctx, tx, caller.GetOrgId(), caller.Actor(), action, target)
	})
}

func lockOrg(ctx context.Context, tx database.Querier, org string) error {
	return tx.Exec(ctx, `UPDATE auth_orgs SET created_at = created_at WHERE id = $1`, org)
}

// checkRoom refuses one more of something that the query counts.
func checkRoom(ctx context.Context, tx database.Querier, limit int, what, query string, args ...any) error {
	var n int
	if err := tx.Row(ctx, query, args...)(&n); err != nil || n < limit {
		return err
	}
	return fault.New(fault.LimitExceeded, "there are already %d %s, which is the limit", limit, what).WithHint("delete some first")
}
