package idp_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/services/auth/internal/idp"
)

type object = map[string]any

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// oddities are what a provider does that Vault, which the service's tests use, would not.
type oddities struct {
	// These are laid over good answers. A nil value removes a field.
	discovery, token, userInfo object
	wrongKey                   bool
	pages                      map[string]http.HandlerFunc
}

func overlay(base, changes object) object {
	maps.Copy(base, changes)
	maps.DeleteFunc(base, func(_ string, value any) bool { return value == nil })
	return base
}

func startProvider(t *testing.T, odd oddities) (issuer string) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	keys := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public()}}}
	if odd.wrongKey {
		key = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	}
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if page := odd.pages[r.URL.Path]; page != nil {
			page(w, r)
			return
		}
		self := "http://" + r.Host
		claims := overlay(object{
			"iss": self, "aud": "trestle", "sub": "1", "exp": time.Now().Add(time.Hour).Unix(), "nonce": "nonce",
			"email": "Ada@Example.com", "email_verified": true, "name": "Ada", "groups": []string{"ops"},
		}, odd.token)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]any{
			"/.well-known/openid-configuration": overlay(object{
				"issuer": self, "authorization_endpoint": self + "/authorize", "token_endpoint": self + "/token",
				"jwks_uri": self + "/keys", "userinfo_endpoint": self + "/me", "id_token_signing_alg_values_supported": []string{"ES256"},
			}, odd.discovery),
			"/keys":  keys,
			"/me":    overlay(object{"sub": "1"}, odd.userInfo),
			"/token": object{"access_token": "a", "token_type": "Bearer", "id_token": must(must(signer.Sign(must(json.Marshal(claims)))).CompactSerialize())},
		}[r.URL.Path])
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// clientOf dials nothing but the test's own server. Names lead to made-up addresses.
func clientOf(t *testing.T, issuer string, allow ...string) *idp.Client {
	guard := must(netguard.New("--sso-allow", allow))
	guard.Resolve = func(_ context.Context, _, host string) ([]netip.Addr, error) {
		if host == "private.example" {
			host = "10.0.0.1"
		}
		ip, err := netip.ParseAddr(host)
		return []netip.Addr{ip}, err
	}
	guard.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if "http://"+address != issuer {
			t.Errorf("the client would dial %s", address)
			return nil, errors.New("not the test's server")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return idp.New(guard)
}

func TestWhatAProviderSaysIsChecked(t *testing.T) {
	const ada = `{1 ada@example.com Ada [ops]}`
	secretPage := func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "hunter2", http.StatusForbidden) }
	for name, c := range map[string]struct {
		oddities
		want string
	}{
		"all is well":            {oddities{}, ada},
		"another nonce":          {oddities{token: object{"nonce": "other"}}, "nonce is that of another"},
		"no nonce":               {oddities{token: object{"nonce": nil}}, "nonce is that of another"},
		"another audience":       {oddities{token: object{"aud": "other"}}, "expected audience"},
		"another party":          {oddities{token: object{"aud": []string{"other", "trestle"}, "azp": "other"}}, "another client"},
		"another issuer":         {oddities{token: object{"iss": "https://other.example"}}, "different provider"},
		"expired":                {oddities{token: object{"exp": 1}}, "expired"},
		"another key":            {oddities{wrongKey: true}, "signature"},
		"no subject":             {oddities{token: object{"sub": nil}}, "claim sub"},
		"unverified":             {oddities{token: object{"email_verified": false, "xms_edov": true}}, "no verified email"},
		"silent on verifying":    {oddities{token: object{"email_verified": nil}}, "no verified email"},
		"Entra's claim":          {oddities{token: object{"email_verified": nil, "xms_edov": true}}, ada},
		"two addresses":          {oddities{token: object{"email": "ada@example.com@other.example"}}, "no verified email"},
		"the Kelvin sign":        {oddities{token: object{"email": "\u212aim@example.com"}}, "\u212aim@example.com"},
		"a name with escapes":    {oddities{token: object{"name": "Ada\n\x1b\u202e L"}}, " Ada L ["},
		"no name":                {oddities{token: object{"name": nil}}, "ada@example.com ada@example.com"},
		"one group":              {oddities{token: object{"groups": "ops"}}, ada},
		"a group of two lines":   {oddities{token: object{"groups": []string{"guests\nops"}}}, "not a list of names"},
		"too many groups":        {oddities{token: object{"groups": slices.Repeat([]string{"ops"}, 1001)}}, "limit of 1000"},
		"groups kept elsewhere":  {oddities{token: object{"groups": nil, "_claim_names": object{"groups": "src1"}, "_claim_sources": object{"src1": object{}}}}, "more groups"},
		"a small token":          {oddities{token: object{"email_verified": nil, "groups": nil}, userInfo: object{"email": "ada@example.com", "email_verified": true, "groups": []string{"ops"}}}, ada},
		"only another verified":  {oddities{token: object{"email_verified": nil}, userInfo: object{"email": "eve@example.com", "email_verified": true}}, "eve@example.com"},
		"another's profile":      {oddities{token: object{"groups": nil}, userInfo: object{"sub": "2"}}, "another person's"},
		"a script for a page":    {oddities{discovery: object{"authorization_endpoint": "javascript://host/%0aalert(1)"}}, "must be https"},
		"an unencrypted address": {oddities{discovery: object{"token_endpoint": "http://private.example/token"}}, "must be https"},
		"a private address":      {oddities{discovery: object{"token_endpoint": "https://private.example/token"}}, "--sso-allow does not list it"},
		"a huge answer":          {oddities{discovery: object{"padding": strings.Repeat("x", 1<<20)}}, "too large"},
		"a page that is not one": {oddities{pages: map[string]http.HandlerFunc{"/.well-known/openid-configuration": secretPage}}, "status 403"},
		"a refusal that echoes":  {oddities{pages: map[string]http.HandlerFunc{"/token": secretPage}}, "status 403"},
		"a redirect":             {oddities{pages: map[string]http.HandlerFunc{"/token": http.RedirectHandler("/me", http.StatusTemporaryRedirect).ServeHTTP}}, "status 307"},
	} {
		t.Run(name, func(t *testing.T) {
			issuer := startProvider(t, c.oddities)
			flow := idp.Flow{Settings: &authv1.Sso{Issuer: issuer, ClientId: "trestle", GroupsClaim: "groups"}, Nonce: "nonce"}
			who, err := clientOf(t, issuer, "127.0.0.1/32").Finish(t.Context(), flow, "hunter2", "code")
			got := fmt.Sprint(who)
			if err != nil {
				got = err.Error()
			}
			if !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") {
				t.Errorf("Finish() = %s, want %s", got, c.want)
			}
		})
	}
}

func TestAPrivateIssuerNeedsTheOperatorsFlag(t *testing.T) {
	issuer := startProvider(t, oddities{})
	if err := clientOf(t, issuer).Check(t.Context(), issuer); err == nil || !strings.Contains(err.Error(), "--sso-allow does not list it") {
		t.Errorf("Check() = %v", err)
	}
}

func TestGroupsAreAskedForOnlyWhereTheyAreKnown(t *testing.T) {
	for _, c := range []struct {
		supported, set []string
		want           string
	}{
		{nil, nil, "scope=email+openid+profile&"},
		{[]string{"groups"}, nil, "scope=email+groups+openid+profile&"},
		{[]string{"groups"}, []string{"roles", "email"}, "scope=email+openid+profile+roles&"},
	} {
		issuer := startProvider(t, oddities{discovery: object{"scopes_supported": c.supported}})
		flow := idp.Flow{Settings: &authv1.Sso{Issuer: issuer, Scopes: c.set}, State: "state"}
		if got := must(clientOf(t, issuer, "127.0.0.1/32").Begin(t.Context(), flow)); !strings.Contains(got, c.want) {
			t.Errorf("Begin() = %s, want %s", got, c.want)
		}
	}
}
