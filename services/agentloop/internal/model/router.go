// Package model gives an agent its model: the route, and calls that are queued,
// retried, priced and traced. No error that leaves it holds a provider key, and
// no failure of a provider asks the worker to try again.
package model

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/services/agentloop/internal/price"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/anthropic"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/openai"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/scripted"
	"github.com/trestle-run/trestle/services/agentloop/internal/throttle"
)

// Settings is the operator's part of every call.
type Settings struct {
	// Default is the default route, "provider/model".
	Default   string
	Getenv    func(string) string
	Prices    *price.Table
	MaxOutput int
	// Window is the context window of the models for which Prices has none.
	Window    int
	OpenAIAPI string
	// Orgs holds the orgs' own providers, and Guard dials their base URLs.
	Orgs  authv1.InferenceServiceClient
	Guard *netguard.Guard

	Throttle *throttle.Hub

	RetryDelay, RetryFor, MaxRetryAfter, IdleTimeout, Timeout time.Duration
}

var connect = map[string]func(provider.Endpoint) provider.Provider{
	inference.Anthropic: anthropic.New, inference.Bedrock: anthropic.NewBedrock,
	inference.OpenAI: openai.New, inference.Compatible: openai.New, inference.Google: openai.NewGoogle, inference.Azure: openai.NewAzure,
}

// endpoint is a provider ready for use, or why it is not.
type endpoint struct {
	name, source string
	// account is a digest of its address and key, which is the same on every replica.
	account string
	// local is set for a Chat Completions server that may be anyone's.
	local bool
	// keyHint and urlHint say where those were set.
	keyHint, urlHint string
	keys             *redact.Redactor
	window           int
	provider         provider.Provider
	err              error
}

func newEndpoint(name, source string, e provider.Endpoint) endpoint {
	found := endpoint{name: name, source: source, provider: connect[source](e)}
	found.account = digest(e.Key, strings.TrimRight(e.BaseURL, "/"), e.Region, e.Workspace)
	found.local = (source == inference.OpenAI || source == inference.Compatible) && e.BaseURL != "" && e.API != openai.Responses
	return found
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

// Router opens models. It is safe for concurrent use.
type Router struct {
	settings Settings
	// operators and keys are the operator's.
	operators       map[string]endpoint
	keys            *redact.Redactor
	client, guarded *http.Client
	meters          *meters
}

// NewRouter reads the providers' variables. A provider that is set up badly
// fails the agents that ask for it, and no others.
func NewRouter(s Settings) (*Router, error) {
	meters, err := newMeters()
	if err != nil {
		return nil, err
	}
	r := &Router{
		settings: s, meters: meters,
		client: provider.NewHTTPClient(s.IdleTimeout, nil), guarded: provider.NewHTTPClient(s.IdleTimeout, s.Guard),
	}
	r.setUpOperators(func(inference.Variables) (func(string) string, bool) {
		return func(name string) string { return strings.TrimSpace(s.Getenv(name)) }, false
	})
	return r, nil
}

// Close drops the idle connections to providers.
func (r *Router) Close() {
	r.client.CloseIdleConnections()
	r.guarded.CloseIdleConnections()
}

// Open returns the model of the caller's agent, whose spec is valid, with no messages yet.
func (r *Router) Open(ctx context.Context, spec *agentloopv1.AgentSpec, worker Worker) (*Model, error) {
	m := &Model{router: r, spec: spec, worker: worker, usedIDs: map[string]bool{}}
	if worker.TroubledFor > 0 {
		m.troubled = time.Now().Add(-worker.TroubledFor)
	}
	if script := spec.GetScript(); script != nil {
		m.current = &candidate{model: scripted.Name, endpoint: endpoint{name: scripted.Name, keys: r.keys, provider: scripted.Provider{Script: script}}}
		m.candidates = []*candidate{m.current}
		return m, nil
	}
	name, model := strings.ToLower(spec.GetProvider()), spec.GetModel()
	if name == "boardwalk" {
		name = ""
	}
	if model == "auto" {
		model = ""
	}
	own, err := r.lookUp(ctx, name, strings.ToLower(spec.GetRoute()))
	if err != nil {
		return nil, err
	}
	for _, named := range own.GetRoute().GetModels() {
		provider, model, _ := strings.Cut(named, "/")
		m.candidates = append(m.candidates, &candidate{endpoint: endpoint{name: provider}, model: model})
	}
	switch {
	case m.candidates == nil && spec.GetRoute() != "":
		return nil, fault.New(fault.ModelUnresolved, "the org has no route named %q", spec.GetRoute()).
			WithHint("an admin adds it with `trestle inference route set %s PROVIDER/MODEL...`", spec.GetRoute())
	case m.candidates == nil:
		m.candidates = []*candidate{{endpoint: endpoint{name: name}, model: model}}
		m.current = m.candidates[0]
		return m, m.complete(ctx, m.current, own)
	case model != "": // The agent has named its model, so it gets no other.
		m.candidates, m.candidates[0].model = m.candidates[:1], model
	default:
		m.route = own.GetRoute().GetName()
	}
	m.current = m.candidates[0]
	return m, m.resolve(ctx, m.current)
}

// lookUp asks for the org's own settings each time, so a change holds at once.
func (r *Router) lookUp(ctx context.Context, name, route string) (*authv1.ResolveProviderResponse, error) {
	if strings.ContainsRune(name, 0) { // which no database takes
		return new(authv1.ResolveProviderResponse), nil
	}
	caller := access.From(ctx)
	return r.settings.Orgs.ResolveProvider(ctx, &authv1.ResolveProviderRequest{
		OrgId: caller.GetOrgId(), RunId: caller.GetAttempt().GetRunId(), Name: name, Route: route,
	})
}
