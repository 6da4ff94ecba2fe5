package secretstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	vault "github.com/hashicorp/vault/api"
	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const podTokenFile = "/var/run/secrets/kubernetes.io/serviceaccount/token"

// VaultConfig says where Vault is and how to log in: with a token, an AppRole
// or a Kubernetes service account.
type VaultConfig struct {
	TransitMount                           string
	Addr, CAFile, Namespace, Mount, Prefix string
	Token                                  string
	RoleID, SecretID, SecretIDFile         string
	KubernetesRole, KubernetesTokenFile    string
	LoginMount                             string
}

// Flags adds the Vault settings.
func (c *VaultConfig) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Addr, "vault-addr", "", "Vault's URL")
	flags.StringVar(&c.CAFile, "vault-ca-file", "", "authority of Vault's certificate, if not a public one")
	flags.StringVar(&c.Namespace, "vault-namespace", "", "Vault namespace")
	flags.StringVar(&c.Mount, "vault-mount", "secret", "path of the KV version 2 engine")
	flags.StringVar(&c.TransitMount, "vault-transit-mount", "transit", "path of the Transit engine, which signs ID tokens")
	flags.StringVar(&c.Prefix, "vault-prefix", "trestle", "path in that engine under which everything is kept")
	flags.StringVar(&c.Token, "vault-token", "", "log in with this token")
	flags.StringVar(&c.RoleID, "vault-role-id", "", "log in with this AppRole")
	flags.StringVar(&c.SecretID, "vault-secret-id", "", "the AppRole's secret ID")
	flags.StringVar(&c.SecretIDFile, "vault-secret-id-file", "", "file with the AppRole's secret ID, read at each login")
	flags.StringVar(&c.KubernetesRole, "vault-kubernetes-role", "", "log in to this role with the pod's service account")
	flags.StringVar(&c.KubernetesTokenFile, "vault-kubernetes-token-file", podTokenFile, "the service account's token, read at each login")
	flags.StringVar(&c.LoginMount, "vault-login-mount", "", `path of the login method (default "approle" or "kubernetes")`)
}

func count(values ...string) (set int) {
	for _, value := range values {
		if value != "" {
			set++
		}
	}
	return set
}

func (c *VaultConfig) check() error {
	switch {
	case !strings.HasPrefix(strings.ToLower(c.Addr), "http://") && !strings.HasPrefix(strings.ToLower(c.Addr), "https://"):
		return fault.New(fault.Validation, "Vault's address is missing or malformed").WithHint("set --vault-addr to https://host:8200")
	case count(c.Token, c.RoleID, c.KubernetesRole) != 1:
		return fault.New(fault.Validation, "Vault needs exactly one way to log in").
			WithHint("set one of --vault-token, --vault-role-id and --vault-kubernetes-role")
	case count(c.SecretID, c.SecretIDFile) != count(c.RoleID):
		return fault.New(fault.Validation, "--vault-role-id goes with exactly one of --vault-secret-id and --vault-secret-id-file")
	case c.KubernetesRole == "" && cmp.Or(c.KubernetesTokenFile, podTokenFile) != podTokenFile:
		return fault.New(fault.Validation, "--vault-kubernetes-token-file has no meaning without --vault-kubernetes-role").WithHint("remove it")
	case count(c.Token, c.LoginMount) == 2:
		return fault.New(fault.Validation, "--vault-login-mount has no meaning with --vault-token").WithHint("remove it")
	}
	return nil
}

// OpenVault checks the settings. It logs in on first use, so it works while
// Vault is sealed or away.
func OpenVault(config VaultConfig, log *slog.Logger) (*Vault, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	options := vault.DefaultConfig()
	options.Address, options.Timeout, options.MaxRetries = config.Addr, vaultTimeout, 0
	if config.CAFile != "" {
		if err := options.ConfigureTLS(&vault.TLSConfig{CACert: config.CAFile}); err != nil {
			return nil, fmt.Errorf("--vault-ca-file: %w", err)
		}
	}
	client, err := vault.NewClient(options)
	if err != nil {
		return nil, fmt.Errorf("--vault-addr: %w", err)
	}
	client.ClearToken()
	client.SetNamespace(config.Namespace)
	s := &session{config: config, client: client, log: log}
	return &Vault{session: s, kv: client.KVv2(config.Mount), mount: config.Mount, transit: config.TransitMount, prefix: config.Prefix}, nil
}

// session keeps the client's token alive.
type session struct {
	config VaultConfig
	client *vault.Client
	log    *slog.Logger

	mu      sync.Mutex
	token   string
	watcher *vault.LifetimeWatcher
}

// ensure returns the token in use, after logging in if there is none or it is
// the stale one.
func (s *session) ensure(ctx context.Context, stale string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.token != "" && s.token != stale {
		return s.token, nil
	}
	secret, err := s.login(ctx)
	if err != nil {
		return "", fmt.Errorf("logging in to Vault: %w", err)
	}
	s.stopWatching()
	s.token = secret.Auth.ClientToken
	s.client.SetToken(s.token)
	if secret.Auth.Renewable {
		if s.watcher, err = s.client.NewLifetimeWatcher(&vault.LifetimeWatcherInput{Secret: secret}); err != nil {
			return "", err
		}
		go s.watch(s.watcher)
	}
	return s.token, nil
}

// watch renews the token until it nears its maximum life. The next call then
// logs in afresh.
func (s *session) watch(watcher *vault.LifetimeWatcher) {
	go watcher.Start()
	if err := <-watcher.DoneCh(); err != nil {
		s.log.Warn("the Vault token could not be renewed", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watcher == watcher {
		s.token, s.watcher = "", nil
	}
}

func (s *session) login(ctx context.Context) (*vault.Secret, error) {
	c := s.config
	anonymous, err := s.client.CloneWithHeaders()
	if err != nil {
		return nil, err
	}
	anonymous.SetToken(c.Token)
	if c.Token != "" {
		return describeToken(ctx, anonymous)
	}
	method, file, field := "kubernetes", c.KubernetesTokenFile, "jwt"
	data := map[string]any{"role": c.KubernetesRole}
	if c.RoleID != "" {
		method, file, field = "approle", c.SecretIDFile, "secret_id"
		data = map[string]any{"role_id": c.RoleID, field: c.SecretID}
	}
	if file != "" {
		if data[field], err = readCredential(file); err != nil {
			return nil, err
		}
	}
	secret, err := anonymous.Logical().WriteWithContext(ctx, "auth/"+cmp.Or(c.LoginMount, method)+"/login", data)
	if err == nil && (secret == nil || secret.Auth == nil) {
		err = errors.New("the answer holds no token")
	}
	return secret, err
}

// describeToken gives a ready-made token the shape of a login's answer.
func describeToken(ctx context.Context, client *vault.Client) (*vault.Secret, error) {
	self, err := client.Auth().Token().LookupSelfWithContext(ctx)
	if err != nil {
		return nil, err
	}
	renewable, renewableErr := self.TokenIsRenewable()
	life, lifeErr := self.TokenTTL()
	return &vault.Secret{Auth: &vault.SecretAuth{
		ClientToken: client.Token(), Renewable: renewable, LeaseDuration: int(life.Seconds()),
	}}, errors.Join(renewableErr, lifeErr)
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopWatching()
}

func (s *session) stopWatching() {
	if s.watcher != nil {
		s.watcher.Stop()
		s.watcher = nil
	}
}
