package api

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/auth/internal/idp"
)

// flowLifetime is how long a person may spend at the provider.
const flowLifetime = 15 * time.Minute

var errBadFlow = fault.New(fault.Unauthorized, "this sign-in took over %d minutes, was begun in another browser, or met a change of the settings", int(flowLifetime.Minutes())).
	WithHint("sign in again")

// GetSsoOffer implements SsoService.
func (s *Server) GetSsoOffer(ctx context.Context, _ *authv1.GetSsoOfferRequest) (*authv1.GetSsoOfferResponse, error) {
	resp := &authv1.GetSsoOfferResponse{Url: s.PublicURL}
	err := s.db.Row(ctx, `SELECT EXISTS (SELECT 1 FROM auth_sso), (SELECT count(*) FROM auth_orgs) > 1`)(&resp.Offered, &resp.NeedsOrg)
	return resp, err
}

// orgNamed finds the org that a person means, or returns no ID. A name must be
// exact only where orgs differ in nothing but letter case.
func (s *Server) orgNamed(ctx context.Context, name string) (string, error) {
	ids, err := database.List(ctx, s.db.Querier, database.Column[string], `SELECT id FROM auth_orgs WHERE name = $1`, name)
	if err == nil && len(ids) == 0 {
		ids, err = database.List(ctx, s.db.Querier, database.Column[string], `SELECT id FROM auth_orgs WHERE $1 = '' OR lower(name) = lower($1) LIMIT 2`, name)
	}
	if len(ids) != 1 {
		return "", err
	}
	return ids[0], err
}

// deriveFlow makes a flow's values from the token that its browser keeps. They
// are signed and not stored, so a stranger who begins flows costs us no row.
func (s *Server) deriveFlow(token, orgName string, settings ssoSettings) idp.Flow {
	derive := func(purpose string) string {
		return hash(s.sealed(strings.Join([]string{"sso", purpose, token, settings.GetIssuer(), settings.GetClientId()}, "\n")))
	}
	return idp.Flow{
		Settings: settings.Sso, RedirectURI: s.redirectURI(orgName),
		State: derive("state"), Nonce: derive("nonce"), Verifier: derive("verifier"),
	}
}

// BeginSso implements SsoService.
func (s *Server) BeginSso(ctx context.Context, req *authv1.BeginSsoRequest) (*authv1.BeginSsoResponse, error) {
	if s.PublicURL == "" {
		return nil, errNoPublicURL
	}
	org, err := s.orgNamed(ctx, strings.TrimSpace(req.GetOrg()))
	if err != nil {
		return nil, err
	}
	settings, err := findSSO(ctx, s.db.Querier, org)
	if err != nil {
		return nil, err
	}
	if settings.Sso == nil {
		return nil, fault.New(fault.NotFound, "no org named %q has single sign-on", req.GetOrg()).WithHint("check the org's name, or sign in with an API key")
	}
	name, err := orgName(ctx, s.db.Querier, org)
	if err != nil {
		return nil, err
	}
	token := fmt.Sprintf("%s_%d_%s", org, time.Now().Add(flowLifetime).Unix(), rand.Text())
	url, err := s.Identity.Begin(ctx, s.deriveFlow(token, name, settings))
	return &authv1.BeginSsoResponse{Url: url, Flow: token}, err
}

// resumeFlow checks that a browser has come back from the flow that it began.
// The state is a signature of the whole token, so it proves the token's parts too.
func (s *Server) resumeFlow(ctx context.Context, req *authv1.FinishSsoRequest) (ssoSettings, idp.Flow, error) {
	parts := strings.Split(req.GetFlow(), "_")
	if len(parts) != 3 {
		return ssoSettings{}, idp.Flow{}, errBadFlow
	}
	settings, err := findSSO(ctx, s.db.Querier, parts[0])
	if err != nil {
		return ssoSettings{}, idp.Flow{}, err
	}
	name, err := orgName(ctx, s.db.Querier, parts[0])
	if err != nil {
		return ssoSettings{}, idp.Flow{}, database.OrMissing(err, errBadFlow)
	}
	flow := s.deriveFlow(req.GetFlow(), name, settings)
	deadline, _ := strconv.ParseInt(parts[1], 10, 64) // 0 has passed.
	if !hmac.Equal([]byte(req.GetState()), []byte(flow.State)) || req.GetOrg() != name || time.Now().Unix() > deadline {
		return ssoSettings{}, idp.Flow{}, errBadFlow
	}
	return settings, flow, nil
}

// FinishSso implements SsoService.
func (s *Server) FinishSso(ctx context.Context, req *authv1.FinishSsoRequest) (*authv1.FinishSsoResponse, error) {
	settings, flow, err := s.resumeFlow(ctx, req)
	if err != nil {
		return nil, err
	}
	secret, found, err := s.secrets.Get(ctx, settings.secretPath())
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, fault.New(fault.ProviderError, "the client secret has just changed, or is missing from the secret store").
			WithHint("try again, or ask an admin to give it again with `trestle sso set --client-secret -`")
	}
	identity, err := s.Identity.Finish(ctx, flow, secret, req.GetCode())
	if err != nil {
		return nil, err
	}
	return s.admit(ctx, settings, identity, req)
}

// admit signs in a person whom the provider has vouched for, if they have a role.
func (s *Server) admit(ctx context.Context, asked ssoSettings, who idp.Identity, req *authv1.FinishSsoRequest) (*authv1.FinishSsoResponse, error) {
	var resp *authv1.FinishSsoResponse
	var refusal error // It does not undo the transaction, which stores what the provider now says.
	err := s.db.Tx(ctx, func(tx database.Querier) error {
		if err := lockOrg(ctx, tx, asked.org); err != nil {
			return err
		}
		settings, err := findSSO(ctx, tx, asked.org)
		if err != nil {
			return err
		}
		if !sameClient(asked.Sso, settings.Sso) || asked.GetGroupsClaim() != settings.GetGroupsClaim() {
			return errBadFlow
		}
		if settings.roleOf(who.Email, who.Groups) == apiv1.Role_ROLE_UNSPECIFIED {
			refusal = errNoRole(settings, who.Email, who.Groups)
			return recordRefusal(ctx, tx, settings, who)
		}
		personID, err := savePerson(ctx, tx, settings, who)
		if err != nil {
			return err
		}
		resp, err = addSignIn(ctx, tx, settings, personID, who.Email, req)
		return err
	})
	if err != nil {
		return nil, err
	}
	return resp, refusal
}

func errNoRole(settings ssoSettings, email string, groups []string) error {
	if !settings.admitsDomain(email) {
		return fault.New(fault.Unauthorized, "this org does not admit the domain of %s", email).WithHint("sign in with another account, or ask an admin")
	}
	return fault.New(fault.Unauthorized, "%s is in no group that has a role here; their groups are %.500s", email, fmt.Sprintf("%q", groups)).
		WithHint("ask an admin for such a group, whose letter case must match too, and then sign in again")
}
