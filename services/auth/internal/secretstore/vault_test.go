package secretstore_test

import (
	"crypto/rand"
	"log/slog"
	"os"
	"strings"
	"testing"

	vault "github.com/hashicorp/vault/api"
	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/auth/internal/secretstore"
)

// startVault holds every test to the policy that operators are given.
func startVault(dir string) (*servers.VaultServer, error) {
	policy, err := os.ReadFile("../../../../deploy/compose/vault-policy.hcl")
	if err != nil {
		return nil, err
	}
	server, err := servers.StartVault(dir)
	if err != nil {
		return nil, err
	}
	return server, server.Client.Sys().PutPolicy("trestle", string(policy))
}

var sharedVault = servers.Shared(startVault)

func vaultConfig(t *testing.T, args ...string) (config secretstore.VaultConfig) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Flags(flags)
	must(t, flags.Parse(args))
	return config
}

func openVault(t *testing.T, server *servers.VaultServer, args ...string) secretstore.Store {
	t.Helper()
	store, err := secretstore.OpenVault(vaultConfig(t, append(args, "--vault-addr", server.URL)...), slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(store.Close)
	return store
}

func newToken(t *testing.T, server *servers.VaultServer, period string) string {
	t.Helper()
	secret, err := server.Client.Auth().Token().Create(&vault.TokenCreateRequest{Policies: []string{"trestle"}, Period: period})
	must(t, err)
	return secret.Auth.ClientToken
}

func TestVault(t *testing.T) {
	t.Parallel()
	server := sharedVault(t)
	token, prefix := newToken(t, server, "1h"), "trestle/"+rand.Text()
	testStore(t, func() secretstore.Store {
		return openVault(t, server, "--vault-token", token, "--vault-prefix", prefix)
	})
}

func wantUnavailable(t *testing.T, store secretstore.Store, cause string) {
	t.Helper()
	_, _, get := store.Get(t.Context(), "a")
	_, ensure := store.Ensure(t.Context(), "a", "hunter2")
	for _, err := range []error{get, ensure, store.Put(t.Context(), "a", "hunter2"), store.Delete(t.Context(), "a")} {
		if !fault.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an outage that says %q", err, cause)
		}
	}
}

// A failure must never read as "there is no such secret".
func TestVaultOutage(t *testing.T) {
	t.Parallel()
	server := servers.For(t, startVault)
	token := newToken(t, server, "1h")
	store := openVault(t, server, "--vault-token", token)
	must(t, store.Put(t.Context(), "a", "kept"))

	wantUnavailable(t, openVault(t, server, "--vault-token", "hunter2"), "permission denied")
	wantUnavailable(t, openVault(t, server, "--vault-token", token, "--vault-prefix", "others"), "permission denied")
	wantUnavailable(t, openVault(t, server, "--vault-token", server.RootToken, "--vault-mount", "none"), "no handler for route")
	must(t, server.Client.Sys().Seal())
	wantUnavailable(t, store, "sealed")
	server.Kill()
	wantUnavailable(t, store, "connection refused")
	late := openVault(t, server, "--vault-token", token)

	must(t, server.Start())
	wantValue(t, store, "a", "kept")
	wantValue(t, late, "a", "kept")
}

func TestVaultSettingsAreRefusedByName(t *testing.T) {
	const addr = "--vault-addr=http://127.0.0.1:1 "
	for args, want := range map[string]string{
		"--vault-token=t":                        "--vault-addr",
		addr:                                     "exactly one way",
		"--vault-token=t --vault-addr=127.0.0.1": "--vault-addr",
		addr + "--vault-token=t --vault-kubernetes-role=r":                        "exactly one way",
		addr + "--vault-role-id=r":                                                "--vault-secret-id",
		addr + "--vault-token=t --vault-secret-id=s":                              "--vault-role-id",
		addr + "--vault-role-id=r --vault-secret-id=s --vault-secret-id-file=f":   "exactly one of",
		addr + "--vault-token=t --vault-kubernetes-token-file=f":                  "--vault-kubernetes-token-file",
		addr + "--vault-token=t --vault-login-mount=m":                            "--vault-login-mount",
		addr + "--vault-token=t --vault-ca-file=" + t.TempDir() + "/not-here.crt": "--vault-ca-file",
	} {
		_, err := secretstore.OpenVault(vaultConfig(t, strings.Fields(args)...), slog.New(slog.DiscardHandler))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
