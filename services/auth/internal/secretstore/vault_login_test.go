package secretstore_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	vault "github.com/hashicorp/vault/api"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

type fields = map[string]any

func write(t *testing.T, server *servers.VaultServer, path string, data fields) *vault.Secret {
	t.Helper()
	secret, err := server.Client.Logical().Write(path, data)
	must(t, err)
	return secret
}

func enable(t *testing.T, server *servers.VaultServer, method, path string) {
	t.Helper()
	write(t, server, "sys/auth/"+path, fields{"type": method})
	t.Cleanup(func() { must(t, server.Client.Sys().DisableAuth(path)) })
}

func revokeLogins(t *testing.T, server *servers.VaultServer, path string) {
	t.Helper()
	write(t, server, "sys/leases/revoke-prefix/auth/"+path, fields{"sync": true})
}

// outlive returns when Vault has expired a token that is made now and not renewed.
func outlive(t *testing.T, server *servers.VaultServer, life string) {
	t.Helper()
	token := newToken(t, server, life)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if _, err := server.Client.Auth().Token().Lookup(token); err != nil {
			return
		}
	}
	t.Fatal("a token does not expire")
}

func TestVaultRenewsItsToken(t *testing.T) {
	t.Parallel()
	server := sharedVault(t)
	enable(t, server, "approle", "renewed")
	// The secret ID works once, so a second login cannot stand in for renewal.
	write(t, server, "auth/renewed/role/r", fields{"role_id": "r", "token_policies": "trestle", "token_period": "6s", "secret_id_num_uses": 1})
	secretID := write(t, server, "auth/renewed/role/r/secret-id", nil).Data["secret_id"].(string)
	byRole := openVault(t, server, "--vault-login-mount=renewed", "--vault-role-id=r", "--vault-secret-id", secretID)
	byToken := openVault(t, server, "--vault-token", newToken(t, server, "6s"))
	must(t, byRole.Put(t.Context(), "renewed", "a"))
	wantValue(t, byToken, "renewed", "a")

	outlive(t, server, "7s")
	wantValue(t, byRole, "renewed", "a")
	wantValue(t, byToken, "renewed", "a")
}

func TestVaultAppRole(t *testing.T) {
	t.Parallel()
	server, file := sharedVault(t), filepath.Join(t.TempDir(), "secret-id")
	enable(t, server, "approle", "approle")
	write(t, server, "auth/approle/role/r", fields{"role_id": "r", "token_policies": "trestle", "token_ttl": "1h"})
	rotate := func() string {
		id := write(t, server, "auth/approle/role/r/secret-id", nil).Data["secret_id"].(string)
		must(t, os.WriteFile(file, []byte(id+"\r\n"), 0o600))
		return id
	}
	first := rotate()
	store := openVault(t, server, "--vault-role-id=r", "--vault-secret-id-file", file)
	must(t, store.Put(t.Context(), "approle", "a"))

	write(t, server, "auth/approle/role/r/secret-id/destroy", fields{"secret_id": first})
	revokeLogins(t, server, "approle")
	wantUnavailable(t, store, "invalid role or secret ID")

	write(t, server, "auth/approle/role/r", fields{"token_ttl": "2s", "token_max_ttl": "2s"})
	rotate()
	wantValue(t, store, "approle", "a")
	outlive(t, server, "3s") // Past the most that renewal can give.
	wantValue(t, store, "approle", "a")
}

func TestVaultKubernetes(t *testing.T) {
	t.Parallel()
	server, file := sharedVault(t), filepath.Join(t.TempDir(), "token")
	var current atomic.Value
	rotate := func() {
		token := serviceAccountToken(t)
		current.Store(token)
		must(t, os.WriteFile(file, []byte(token), 0o600))
	}
	cluster := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Spec struct{ Token string } }
		if r.URL.Path != "/apis/authentication.k8s.io/v1/tokenreviews" || json.NewDecoder(r.Body).Decode(&review) != nil {
			http.NotFound(w, r)
			return
		}
		_ = json.NewEncoder(w).Encode(fields{"status": fields{
			"authenticated": review.Spec.Token == current.Load(),
			"user":          fields{"username": "system:serviceaccount:trestle:auth", "uid": "1"},
		}})
	}))
	defer cluster.Close()
	enable(t, server, "kubernetes", "kubernetes")
	write(t, server, "auth/kubernetes/config", fields{
		"kubernetes_host": cluster.URL, "disable_local_ca_jwt": true,
		"kubernetes_ca_cert": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cluster.Certificate().Raw})),
	})
	write(t, server, "auth/kubernetes/role/r", fields{
		"bound_service_account_names": "auth", "bound_service_account_namespaces": "trestle", "token_policies": "trestle",
	})
	rotate()
	store := openVault(t, server, "--vault-kubernetes-role=r", "--vault-kubernetes-token-file", file)
	must(t, store.Put(t.Context(), "kubernetes", "a"))

	current.Store("another")
	revokeLogins(t, server, "kubernetes")
	wantUnavailable(t, store, "permission denied")
	rotate()
	wantValue(t, store, "kubernetes", "a")
}

func serviceAccountToken(t *testing.T) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	must(t, err)
	token, err := jwt.Signed(signer).Claims(fields{
		"sub": "system:serviceaccount:trestle:auth", "iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(),
		"kubernetes.io": fields{"namespace": "trestle", "serviceaccount": fields{"name": "auth", "uid": "1"}},
	}).Serialize()
	must(t, err)
	return token
}
