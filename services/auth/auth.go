// Package auth is the service that knows who may do what: orgs, people, API keys, run
// tokens, environments, variables, secrets and providers. It stores no token, only hashes,
// and releases no secret before the read is in the audit log.
package auth

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/api"
	"github.com/trestle-run/trestle/services/auth/internal/idp"
	"github.com/trestle-run/trestle/services/auth/internal/issuer"
	"github.com/trestle-run/trestle/services/auth/internal/migrations"
	"github.com/trestle-run/trestle/services/auth/internal/secretstore"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

// SecretStore holds secret values and the key that signs run tokens.
type SecretStore = secretstore.Store

// VaultConfig says where Vault is and how to log in.
type VaultConfig = secretstore.VaultConfig

// OpenSecretFile returns the encrypted file in dir. An empty key means the one
// stored beside it.
func OpenSecretFile(ctx context.Context, dir, key string) (SecretStore, error) {
	return secretstore.OpenFile(ctx, dir, key)
}

// OpenVault returns a store in Vault, and the function that closes it.
func OpenVault(config VaultConfig, log *slog.Logger) (SecretStore, func(), error) {
	vault, err := secretstore.OpenVault(config, log)
	if err != nil {
		return nil, nil, err
	}
	return vault, vault.Close, nil
}

// Config is the service's settings.
type Config struct {
	// PublicURL is the gateway's, and the issuer of ID tokens. It has no flag
	// here, as the runner has the same one.
	PublicURL string
	KeyLife   time.Duration
	// SSOAllow lists the private ranges that an org's identity provider may be at.
	SSOAllow []string
	// Dotenv gives the variables of the .env that a run was lent. It is nil except in embedded mode.
	Dotenv func(*runnerv1.Grant) map[string]string
}

// Flags binds c to its flags and sets their defaults.
func (c *Config) Flags(f *pflag.FlagSet) {
	f.DurationVar(&c.KeyLife, "id-token-key-lifetime", 30*24*time.Hour, "how often the key of ID tokens is replaced")
	f.StringSliceVar(&c.SSOAllow, "sso-allow", c.SSOAllow, "private address `RANGES` that an org's identity provider may be at, such as 10.0.0.0/8")
}

// Service is the auth service.
type Service struct {
	api    *api.Server
	runner grpc.ClientConnInterface
}

// sweepInterval is how soon a value that could not be deleted is tried again.
const sweepInterval = 5 * time.Second

// New migrates the service's tables and loads the key of run tokens. Until ctx
// ends, it deletes from the secret store the values that are no longer used.
func New(ctx context.Context, c Config, db *database.DB, secrets SecretStore, runner grpc.ClientConnInterface) (*Service, error) {
	if c.KeyLife < issuer.MinKeyLife {
		return nil, fault.New(fault.Validation, "--id-token-key-lifetime must be at least %s", issuer.MinKeyLife)
	}
	guard, err := netguard.New("--sso-allow", c.SSOAllow)
	if err != nil {
		return nil, err
	}
	if err := db.Migrate(ctx, rpc.Auth, migrations.FS); err != nil {
		return nil, err
	}
	store := &values.Store{DB: db, Backend: secrets, Now: time.Now}
	server, err := api.New(ctx, db, store)
	if err != nil {
		return nil, err
	}
	server.Attempts = runnerv1.NewAttemptServiceClient(runner)
	server.Workflows = runnerv1.NewWorkflowServiceClient(runner)
	server.Issuer = &issuer.Issuer{URL: c.PublicURL, KeyLife: c.KeyLife, DB: db, Signer: secrets, Now: time.Now}
	server.PublicURL, server.Identity, server.Dotenv = c.PublicURL, idp.New(guard), c.Dotenv
	go chore.Repeat(ctx, slog.Default(), "deleting unused secret values", sweepInterval, store.Sweep)
	return &Service{api: server, runner: runner}, nil
}

// Guard admits this service's calls.
func (s *Service) Guard() rpc.Admit { return access.Guard(s.api.Holder, s.runner) }

// Register adds the service's RPCs to a server.
func (s *Service) Register(r grpc.ServiceRegistrar) {
	authv1.RegisterTokenServiceServer(r, s.api)
	authv1.RegisterKeyServiceServer(r, s.api)
	authv1.RegisterSsoServiceServer(r, s.api)
	authv1.RegisterPersonServiceServer(r, s.api)
	authv1.RegisterOrgServiceServer(r, s.api)
	authv1.RegisterAuditServiceServer(r, s.api)
	authv1.RegisterEnvironmentServiceServer(r, s.api)
	authv1.RegisterVariableServiceServer(r, s.api)
	authv1.RegisterSecretServiceServer(r, s.api)
	authv1.RegisterCredentialServiceServer(r, s.api)
	authv1.RegisterInferenceServiceServer(r, s.api)
	authv1.RegisterPolicyServiceServer(r, s.api)
	authv1.RegisterOriginServiceServer(r, s.api)
	authv1.RegisterWebhookServiceServer(r, s.api)
	authv1.RegisterNotificationServiceServer(r, s.api)
}
