package issuer_test

import (
	"encoding/json"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	vault "github.com/hashicorp/vault/api"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/auth/internal/issuer"
	"github.com/trestle-run/trestle/services/auth/internal/migrations"
	"github.com/trestle-run/trestle/services/auth/internal/secretstore"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A verifier may have fetched the keys up to 45 minutes before a token was
// made, or may fetch them as it expires.
func TestRotationLeavesNoGap(t *testing.T) {
	for name, open := range map[string]func(*testing.T) secretstore.Signer{
		"file": func(t *testing.T) secretstore.Signer { return must(secretstore.OpenFile(t.Context(), t.TempDir(), "")) },
		"vault": func(t *testing.T) secretstore.Signer {
			server := servers.For(t, servers.StartVault)
			must(0, server.Client.Sys().Mount("transit", &vault.MountInput{Type: "transit"}))
			v := must(secretstore.OpenVault(secretstore.VaultConfig{
				Addr: server.URL, Token: server.RootToken, Mount: "secret", TransitMount: "transit", Prefix: "a/b",
			}, slog.New(slog.DiscardHandler)))
			t.Cleanup(v.Close)
			return v
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, now := t.Context(), time.Unix(1e9, 0)
			db := must(database.OpenSQLite(filepath.Join(t.TempDir(), "db")))
			defer db.Close()
			must(0, db.Migrate(ctx, "auth", migrations.FS))
			i := &issuer.Issuer{KeyLife: issuer.MinKeyLife, DB: db, Signer: open(t), Now: func() time.Time { return now }}
			var sets []jose.JSONWebKeySet
			var tokens []*jose.JSONWebSignature
			for ; len(sets) < 24; now = now.Add(15 * time.Minute) {
				var set jose.JSONWebKeySet
				must(0, json.Unmarshal([]byte(must(i.KeySet(ctx))), &set))
				sets, tokens = append(sets, set), append(tokens, must(jose.ParseSignedCompact(must(i.Mint(ctx, map[string]any{})), []jose.SignatureAlgorithm{jose.RS256})))
			}
			signers := map[string]bool{}
			for n, token := range tokens {
				signers[token.Signatures[0].Header.KeyID] = true
				for _, set := range sets[max(0, n-3):min(n+2, len(sets))] {
					if _, err := token.Verify(set); err != nil {
						t.Fatalf("token %d: %v", n, err)
					}
				}
			}
			if _, err := tokens[0].Verify(sets[len(sets)-1]); err == nil || len(signers) != 3 {
				t.Errorf("%d keys signed, and the first is still good: %v", len(signers), err == nil)
			}
			if first, again := must(i.Signer.PublicKey(ctx, "oidc-1")), must(i.Signer.PublicKey(ctx, "oidc-1")); string(first) != string(again) {
				t.Error("a key changed when it was asked for again")
			}
		})
	}
}
