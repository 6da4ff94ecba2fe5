package auth_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/auth"
)

const (
	viewer = apiv1.Role_ROLE_VIEWER
	member = apiv1.Role_ROLE_MEMBER
	admin  = apiv1.Role_ROLE_ADMIN
	owner  = apiv1.Role_ROLE_OWNER
)

var sharedProvider = servers.Shared(servers.StartIdentityProvider)

// team is the org "acme", whose people sign in at a real Vault.
type team struct {
	t        *testing.T
	db       *database.DB
	secrets  auth.SecretStore
	provider *servers.IdentityProvider
	org      string
	// owner carries the org's first key.
	owner        context.Context
	settings     *authv1.Sso
	clientSecret string

	sso    authv1.SsoServiceClient
	keys   authv1.KeyServiceClient
	people authv1.PersonServiceClient
	tokens authv1.TokenServiceClient
	orgs   authv1.OrgServiceClient
	// otherReplica begins the flows that sso finishes.
	otherReplica authv1.SsoServiceClient
}

func onBothDatabases(t *testing.T, test func(*testing.T, *team)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		test(t, newTeam(t, must(database.OpenSQLite(filepath.Join(t.TempDir(), "auth.db")))))
	})
	t.Run("postgres", func(t *testing.T) { test(t, newTeam(t, must(database.OpenPostgres(servers.Postgres(t), 4)))) })
}

func newTeam(t *testing.T, db *database.DB) *team {
	t.Cleanup(func() { _ = db.Close() })
	m := &team{t: t, db: db, secrets: must(auth.OpenSecretFile(t.Context(), t.TempDir(), "")), provider: sharedProvider(t)}
	connect := m.startReplica()
	gateway := connect(rpc.Gateway)
	m.sso, m.keys, m.people = authv1.NewSsoServiceClient(gateway), authv1.NewKeyServiceClient(gateway), authv1.NewPersonServiceClient(gateway)
	m.tokens, m.orgs = authv1.NewTokenServiceClient(connect(rpc.Runner)), authv1.NewOrgServiceClient(connect(rpc.Operator))
	m.otherReplica = authv1.NewSsoServiceClient(m.startReplica()(rpc.Gateway))
	made := must(m.orgs.CreateOrg(t.Context(), &authv1.CreateOrgRequest{Name: "acme"}))
	m.org, m.owner = made.GetOrg().GetId(), m.as(made.GetToken())
	id, secret, err := m.provider.AddClient(rpc.NewID(), must(m.sso.GetSso(m.owner, &authv1.GetSsoRequest{})).GetRedirectUri())
	m.clientSecret = must(secret, err)
	m.settings = &authv1.Sso{Issuer: m.provider.Issuer, ClientId: id, GroupRoles: map[string]apiv1.Role{"devs": member, "ops": admin}}
	must(0, m.save(m.owner, secret+"\r\n"))
	return m
}

func (m *team) startReplica() (connect func(caller string) grpc.ClientConnInterface) {
	config := auth.Config{KeyLife: 24 * time.Hour, PublicURL: "http://127.0.0.1:1", SSOAllow: []string{"127.0.0.1/32"}}
	made := must(auth.New(m.t.Context(), config, m.db, m.secrets, idleRunner{}))
	server := rpc.NewServer(made.Guard(), slog.New(slog.DiscardHandler))
	made.Register(server)
	m.t.Cleanup(server.Stop)
	return func(caller string) grpc.ClientConnInterface {
		pipe := must(rpc.NewPipe(caller))
		m.t.Cleanup(func() { _ = pipe.Close() })
		pipe.Attach(server)
		return pipe
	}
}

func (m *team) as(token string) context.Context { return rpc.WithToken(m.t.Context(), token) }

func (m *team) save(caller context.Context, secret string) error {
	_, err := m.sso.SetSso(caller, &authv1.SetSsoRequest{Sso: m.settings, ClientSecret: secret})
	return err
}

func (m *team) account(email string, groups ...string) servers.Account {
	account := servers.Account{Username: strings.ToLower(rpc.NewID()), Email: email, Name: "Ada Example", Groups: groups}
	must(0, m.provider.SetAccount(account))
	return account
}

// trip is a browser that has come back from the provider.
type trip struct {
	*authv1.FinishSsoRequest
	secret string
}

func (m *team) visitProvider(account servers.Account) trip {
	begun := must(m.otherReplica.BeginSso(m.t.Context(), &authv1.BeginSsoRequest{Org: " ACME"}))
	back := must(m.provider.Authorize(must(url.Parse(begun.GetUrl())).Query(), account.Username, servers.IdentityPassword)).Query()
	secret := rand.Text()
	return trip{&authv1.FinishSsoRequest{
		Flow: begun.GetFlow(), Org: "acme", State: back.Get("state"), Code: back.Get("code"), Challenge: access.Challenge(secret),
	}, secret}
}

func (m *team) finish(tr trip) (token string, err error) {
	made, err := m.sso.FinishSso(m.t.Context(), tr.FinishSsoRequest)
	return access.PersonToken(made.GetCode(), tr.secret), err
}

func (m *team) signIn(account servers.Account) (token string, err error) {
	return m.finish(m.visitProvider(account))
}

// holder is what the other services learn of a token.
func (m *team) holder(token string) (*authv1.KeyHolder, error) {
	resp, err := m.tokens.Authenticate(m.t.Context(), &authv1.AuthenticateRequest{Token: token})
	return resp.GetPrincipal().GetKey(), err
}

func (m *team) find(email string) (*authv1.KeyHolder, error) {
	resp, err := m.tokens.FindPerson(m.t.Context(), &authv1.FindPersonRequest{OrgId: m.org, Email: email})
	return resp.GetPerson(), err
}

// pass makes every sign-in and key older.
func (m *team) pass(d time.Duration) {
	must(0, m.db.Write(m.owner, `UPDATE auth_person_sign_ins SET created_at = created_at - $1, expires_at = expires_at - $1`, d.Microseconds()))
	must(0, m.db.Write(m.owner, `UPDATE auth_keys SET expires_at = expires_at - $1 WHERE expires_at <> 0`, d.Microseconds()))
}

func errOf(_ any, err error) error { return err }

func refused(t *testing.T, what string, err error, code, text string) {
	t.Helper()
	if !fault.Is(err, code) || !strings.Contains(fault.From(err).Error(), text) {
		t.Errorf("%s: got %v, want %s with %q", what, err, code, text)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
