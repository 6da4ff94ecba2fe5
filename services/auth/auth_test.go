package auth_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/auth"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var sharedVault = servers.Shared(servers.StartVault)

// service is the auth service on a real Vault, with one org.
type service struct {
	// ctx carries the org's owner key, for calls on conn.
	ctx  context.Context
	conn grpc.ClientConnInterface
	// agentloop is a connection that may read a provider's key.
	agentloop grpc.ClientConnInterface
	org       string

	vault  *servers.VaultServer
	prefix string
	// deletesFail cuts off the deletes that are sent to Vault.
	deletesFail atomic.Bool
}

func start(t *testing.T) *service {
	s := &service{vault: sharedVault(t), prefix: rpc.NewID()}
	forward := httputil.NewSingleHostReverseProxy(must(url.Parse(s.vault.URL)))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete && s.deletesFail.Load() {
			http.Error(w, "Vault is sealed", http.StatusServiceUnavailable)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	log := slog.New(slog.DiscardHandler)
	secrets, closeVault, err := auth.OpenVault(auth.VaultConfig{
		Addr: proxy.URL, Token: s.vault.RootToken, Mount: "secret", TransitMount: "transit", Prefix: s.prefix,
	}, log)
	t.Cleanup(must(closeVault, err))
	db := must(database.OpenSQLite(filepath.Join(t.TempDir(), "auth.db")))
	t.Cleanup(func() { _ = db.Close() })
	made := must(auth.New(t.Context(), auth.Config{KeyLife: 24 * time.Hour}, db, secrets, idleRunner{}))
	server := rpc.NewServer(made.Guard(), log)
	made.Register(server)
	t.Cleanup(server.Stop)
	connect := func(caller string) grpc.ClientConnInterface {
		pipe := must(rpc.NewPipe(caller))
		t.Cleanup(func() { _ = pipe.Close() })
		pipe.Attach(server)
		return pipe
	}
	org := must(authv1.NewOrgServiceClient(connect(rpc.Operator)).CreateOrg(t.Context(), &authv1.CreateOrgRequest{Name: "default"}))
	s.ctx, s.org = rpc.WithToken(t.Context(), org.GetToken()), org.GetOrg().GetId()
	s.conn, s.agentloop = connect(rpc.Gateway), connect(rpc.Agentloop)
	return s
}

// stored lists the tests' values that Vault holds, in any version of any path.
func (s *service) stored() string {
	var found []string
	var walk func(dir string)
	walk = func(dir string) {
		listed := must(s.vault.Client.Logical().List(path.Join("secret/metadata", dir)))
		if listed == nil {
			return
		}
		for _, key := range listed.Data["keys"].([]any) {
			at := path.Join(dir, key.(string))
			if strings.HasSuffix(key.(string), "/") {
				walk(at)
				continue
			}
			for version := 1; ; version++ {
				secret, err := s.vault.Client.KVv2("secret").GetVersion(s.ctx, at, version)
				if err != nil {
					break
				}
				if value, ours := strings.CutPrefix(secret.Data["value"].(string), "value-of-"); ours {
					found = append(found, value)
				}
			}
		}
	}
	walk(s.prefix)
	slices.Sort(found)
	return strings.Join(found, " ")
}

func (s *service) setSecret(environment, name, value string) error {
	_, err := authv1.NewSecretServiceClient(s.conn).SetSecret(s.ctx, &authv1.SetSecretRequest{Environment: environment, Name: name, Value: value})
	return err
}

func (s *service) setProvider(p *authv1.Provider, key string) error {
	_, err := authv1.NewInferenceServiceClient(s.conn).SetProvider(s.ctx, &authv1.SetProviderRequest{Provider: p, ApiKey: key})
	return err
}

func TestDeletedValuesLeaveVaultAfterAnOutage(t *testing.T) {
	t.Setenv("VAULT_MAX_RETRIES", "0")
	s := start(t)
	hooks, environments := authv1.NewWebhookServiceClient(s.conn), authv1.NewEnvironmentServiceClient(s.conn)
	secrets := authv1.NewSecretServiceClient(s.conn)
	must(environments.CreateEnvironment(s.ctx, &authv1.CreateEnvironmentRequest{Name: "staging"}))
	must(0, s.setSecret("staging", "A", "value-of-staging"))
	must(0, s.setSecret("", "A", "value-of-secret"))
	must(0, s.setProvider(&authv1.Provider{Name: "ours", Source: "openai", BaseUrl: "http://127.0.0.1:1"}, "value-of-provider"))
	must(hooks.CreateWebhook(s.ctx, &authv1.CreateWebhookRequest{Name: "pushes", Secret: "value-of-webhook"}))

	s.deletesFail.Store(true)
	succeeds := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Errorf("while Vault refuses deletes: %v", err)
		}
	}
	if _, err := hooks.CreateWebhook(s.ctx, &authv1.CreateWebhookRequest{Name: "pushes", Secret: "value-of-refused"}); !fault.Is(err, fault.Conflict) {
		t.Errorf("a second webhook of one name: %v", err)
	}
	succeeds(hooks.DeleteWebhook(s.ctx, &authv1.DeleteWebhookRequest{Name: "pushes"}))
	succeeds(authv1.NewInferenceServiceClient(s.conn).DeleteProvider(s.ctx, &authv1.DeleteProviderRequest{Name: "ours"}))
	succeeds(environments.DeleteEnvironment(s.ctx, &authv1.DeleteEnvironmentRequest{Name: "staging"}))
	succeeds(secrets.DeleteSecret(s.ctx, &authv1.DeleteSecretRequest{Name: "A"}))
	succeeds(nil, s.setSecret("", "A", "value-of-successor"))
	if got, want := s.stored(), "provider refused secret staging successor webhook"; got != want {
		t.Fatalf("during the outage Vault holds %q, want %q", got, want)
	}

	s.deletesFail.Store(false)
	for deadline := time.Now().Add(time.Minute); s.stored() != "successor"; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("Vault holds %q, want only the secret that was set again", s.stored())
		}
	}
}

func TestReplacedValuesStayInVaultUntilTheirOwnerIsDeleted(t *testing.T) {
	t.Parallel()
	s := start(t)
	hooks := authv1.NewWebhookServiceClient(s.conn)
	must(hooks.CreateWebhook(s.ctx, &authv1.CreateWebhookRequest{Name: "pushes", Secret: "value-of-webhook-0"}))
	environments := authv1.NewEnvironmentServiceClient(s.conn)
	must(environments.CreateEnvironment(s.ctx, &authv1.CreateEnvironmentRequest{Name: "staging"}))
	for _, n := range []string{"1", "2"} {
		must(0, s.setSecret("staging", "A", "value-of-staging-"+n))
		must(0, s.setSecret("", "A", "value-of-secret-"+n))
		must(0, s.setProvider(&authv1.Provider{Name: "ours", Source: "openai", BaseUrl: "http://127.0.0.1:1"}, "value-of-provider-"+n))
		must(hooks.RotateWebhook(s.ctx, &authv1.RotateWebhookRequest{Name: "pushes", Secret: "value-of-webhook-" + n}))
	}
	if err := s.setSecret("nowhere", "A", "value-of-refused"); !fault.Is(err, fault.NotFound) {
		t.Errorf("a secret in no environment: %v", err)
	}
	holds := func(want string) {
		t.Helper()
		if got := s.stored(); got != want {
			t.Errorf("Vault holds %q, want %q", got, want)
		}
	}
	holds("provider-1 provider-2 secret-1 secret-2 staging-1 staging-2 webhook-0 webhook-1 webhook-2")
	must(hooks.DeleteWebhook(s.ctx, &authv1.DeleteWebhookRequest{Name: "pushes"}))
	must(environments.DeleteEnvironment(s.ctx, &authv1.DeleteEnvironmentRequest{Name: "staging"}))
	holds("provider-1 provider-2 secret-1 secret-2")
	must(authv1.NewInferenceServiceClient(s.conn).DeleteProvider(s.ctx, &authv1.DeleteProviderRequest{Name: "ours"}))
	must(authv1.NewSecretServiceClient(s.conn).DeleteSecret(s.ctx, &authv1.DeleteSecretRequest{Name: "A"}))
	holds("")
}

func TestAProviderKeepsItsKeyAtItsOwnAddress(t *testing.T) {
	t.Parallel()
	s := start(t)
	const address = "http://127.0.0.1:1/v1"
	compatible := &authv1.Provider{Source: "openai_compatible", BaseUrl: address}
	bedrock := &authv1.Provider{Source: "bedrock", Region: "eu-west-1", BaseUrl: address}
	for name, c := range map[string]struct {
		from, to *authv1.Provider
		refused  bool
	}{
		"model":  {compatible, &authv1.Provider{Source: "openai_compatible", BaseUrl: address + "/"}, false},
		"aws":    {bedrock, &authv1.Provider{Source: "bedrock", Region: "eu-west-1", BaseUrl: address}, false},
		"host":   {compatible, &authv1.Provider{Source: "openai_compatible", BaseUrl: "http://127.0.0.2:1/v1"}, true},
		"path":   {compatible, &authv1.Provider{Source: "openai_compatible", BaseUrl: address + "/theirs"}, true},
		"source": {compatible, &authv1.Provider{Source: "openai", BaseUrl: address}, true},
		"region": {bedrock, &authv1.Provider{Source: "bedrock", Region: "us-east-1", BaseUrl: address}, true},
	} {
		c.from.Name, c.to.Name, c.to.Model = name, name, "new"
		must(0, s.setProvider(c.from, "first-key"))
		err := s.setProvider(c.to, "")
		if (err != nil) != c.refused || c.refused && !strings.Contains(fault.From(err).Hint, "give the key again") {
			t.Errorf("%s: SetProvider() = %v, want refused = %v", name, err, c.refused)
		}
		got := must(authv1.NewInferenceServiceClient(s.agentloop).ResolveProvider(t.Context(), &authv1.ResolveProviderRequest{OrgId: s.org, Name: name}))
		if changed := got.GetProvider().GetModel() == "new"; got.GetApiKey() != "first-key" || changed == c.refused {
			t.Errorf("%s: the provider is %v with the key %q", name, got.GetProvider(), got.GetApiKey())
		}
	}
}

// idleRunner has no runs, so it lets every environment close.
type idleRunner struct{ grpc.ClientConnInterface }

func (idleRunner) Invoke(context.Context, string, any, any, ...grpc.CallOption) error { return nil }
