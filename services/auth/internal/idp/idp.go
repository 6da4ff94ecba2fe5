// Package idp asks an org's OpenID Connect provider who a person is, by the
// authorization code flow with PKCE. An org's admin names the provider, so all
// that it says is checked, and every address that it gives is guarded.
package idp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/oauth2"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/netguard"
)

// discoveryLifetime is how long a provider's endpoints and keys are remembered.
const discoveryLifetime = 5 * time.Minute

// Client talks to any number of providers.
type Client struct {
	http      *http.Client
	providers *lru.Cache[string, provider]
}

type provider struct {
	*oidc.Provider
	hasGroupsScope bool
	discovered     time.Time
}

// New returns a Client that dials through guard.
func New(guard *netguard.Guard) *Client {
	providers, _ := lru.New[string, provider](1000) // Fails only for a size below 1.
	return &Client{http: guardedClient(guard), providers: providers}
}

// Flow is one trip of a browser to the provider and back.
type Flow struct {
	Settings               *authv1.Sso
	RedirectURI            string
	State, Nonce, Verifier string
}

// Check reports whether an issuer is a provider that can be reached.
func (c *Client) Check(ctx context.Context, issuer string) error {
	if err := checkURL(issuer); err != nil {
		return fault.New(fault.Validation, "the issuer %v", err).WithHint("give the provider's issuer URL, such as https://login.example.com")
	}
	c.providers.Remove(issuer)
	_, err := c.discover(ctx, issuer)
	return err
}

func (c *Client) discover(ctx context.Context, issuer string) (provider, error) {
	if known, ok := c.providers.Get(issuer); ok && time.Since(known.discovered) < discoveryLifetime {
		return known, nil
	}
	found, err := oidc.NewProvider(oidc.ClientContext(ctx, c.http), issuer)
	if mismatch, ok := errors.AsType[*oidc.IssuerMismatchError](err); ok {
		return provider{}, fault.New(fault.ProviderError, "the identity provider at %s calls itself %.500q", issuer, mismatch.Discovered).
			WithHint("give the issuer exactly as the provider writes it")
	}
	var listed struct {
		Scopes []string `json:"scopes_supported"`
	}
	if err == nil {
		err = found.Claims(&listed)
	}
	if err == nil {
		err = checkURL(found.Endpoint().AuthURL) // A browser goes there, so the transport never sees it.
	}
	if err != nil {
		return provider{}, fault.New(fault.ProviderError, "cannot use the identity provider at %s: %.300v", issuer, err).
			WithHint("check the issuer's URL, and that the auth service can reach it")
	}
	p := provider{Provider: found, hasGroupsScope: slices.Contains(listed.Scopes, "groups"), discovered: time.Now()}
	c.providers.Add(issuer, p)
	return p, nil
}

func (p provider) config(flow Flow, secret string) *oauth2.Config {
	scopes := append([]string{oidc.ScopeOpenID, "email", "profile"}, flow.Settings.GetScopes()...)
	if len(flow.Settings.GetScopes()) == 0 && p.hasGroupsScope { // Some providers refuse a scope that they do not know.
		scopes = append(scopes, "groups")
	}
	slices.Sort(scopes)
	return &oauth2.Config{
		ClientID: flow.Settings.GetClientId(), ClientSecret: secret, Endpoint: p.Endpoint(),
		RedirectURL: flow.RedirectURI, Scopes: slices.Compact(scopes),
	}
}

// Begin returns the provider's page for a flow.
func (c *Client) Begin(ctx context.Context, flow Flow) (string, error) {
	p, err := c.discover(ctx, flow.Settings.GetIssuer())
	if err != nil {
		return "", err
	}
	return p.config(flow, "").AuthCodeURL(flow.State, oidc.Nonce(flow.Nonce), oauth2.S256ChallengeOption(flow.Verifier)), nil
}

// Finish trades a flow's code for the person's identity.
func (c *Client) Finish(ctx context.Context, flow Flow, secret, code string) (Identity, error) {
	p, err := c.discover(ctx, flow.Settings.GetIssuer())
	if err != nil {
		return Identity{}, err
	}
	ctx = oidc.ClientContext(ctx, c.http)
	tokens, err := p.config(flow, secret).Exchange(ctx, code, oauth2.VerifierOption(flow.Verifier))
	if err != nil {
		return Identity{}, exchangeError(err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := p.Verifier(&oidc.Config{ClientID: flow.Settings.GetClientId()}).Verify(ctx, raw)
	if err == nil && token.Nonce != flow.Nonce {
		err = errors.New("its nonce is that of another sign-in")
	}
	var said claims
	if err == nil {
		err = token.Claims(&said)
	}
	if party, named := said["azp"]; err == nil && named && party != flow.Settings.GetClientId() {
		err = errors.New("it was issued to another client")
	}
	if err != nil {
		return Identity{}, fault.New(fault.Unauthorized, "the identity provider's ID token is not valid: %.300v", err).WithHint("try again, or tell an admin")
	}
	groupsClaim := flow.Settings.GetGroupsClaim()
	if said.incomplete(groupsClaim) && p.UserInfoEndpoint() != "" {
		more, err := p.userInfo(ctx, tokens, token.Subject)
		if err != nil {
			return Identity{}, fault.New(fault.ProviderError, "cannot read your profile from the identity provider: %.300v", err).WithHint("try again, or tell an admin")
		}
		said.complete(more, groupsClaim)
	}
	return said.identity(token.Subject, groupsClaim)
}

func (p provider) userInfo(ctx context.Context, tokens *oauth2.Token, subject string) (claims, error) {
	info, err := p.UserInfo(ctx, oauth2.StaticTokenSource(tokens))
	if err != nil {
		return nil, err
	}
	if info.Subject != subject {
		return nil, errors.New("it is another person's")
	}
	var said claims
	err = info.Claims(&said)
	return said, err
}

// exchangeError leaves out the body of a refusal, which could echo the client secret.
func exchangeError(err error) error {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return fault.New(fault.ProviderError, "the identity provider did not finish the sign-in: %.300v", err).WithHint("try again, or tell an admin")
	}
	return fault.New(fault.Unauthorized, "the identity provider refused the sign-in, with status %d and the error %.40q", refusal.Response.StatusCode, refusal.ErrorCode).
		WithHint("try again, or ask an admin to check the client ID and secret")
}
