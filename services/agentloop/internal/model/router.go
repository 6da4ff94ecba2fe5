// Package model gives an agent its model: the route, and calls that are
// retried, priced and traced. No error that leaves it holds a provider key, and
// no failure of a provider asks the worker to try again.
package model

import (
	"cmp"
	"context"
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

	RetryDelay, MaxRetryAfter, IdleTimeout, Timeout time.Duration
}

var connect = map[string]func(provider.Endpoint) provider.Provider{
	inference.Anthropic: anthropic.New, inference.Bedrock: anthropic.NewBedrock,
	inference.OpenAI: openai.New, inference.Compatible: openai.New, inference.Google: openai.NewGoogle, inference.Azure: openai.NewAzure,
}

// route is a provider ready for use, or why it is not.
type route struct {
	name string
	// keyHint and urlHint say where those were set.
	keyHint, urlHint string
	keys             *redact.Redactor
	window           int
	provider         provider.Provider
	err              error
}

// Router opens models. It is safe for concurrent use.
type Router struct {
	settings Settings
	// routes and keys are the operator's.
	routes          map[string]route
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
		settings: s, routes: map[string]route{}, keys: redact.New(), meters: meters,
		client: provider.NewHTTPClient(s.IdleTimeout, nil), guarded: provider.NewHTTPClient(s.IdleTimeout, s.Guard),
	}
	for _, v := range operatorVariables {
		r.routes[v.source] = r.operatorRoute(v)
	}
	return r, nil
}

// Close drops the idle connections to providers.
func (r *Router) Close() {
	r.client.CloseIdleConnections()
	r.guarded.CloseIdleConnections()
}

// Open returns the model of the caller's agent, whose spec is valid, with no messages yet.
func (r *Router) Open(ctx context.Context, spec *agentloopv1.AgentSpec) (*Model, error) {
	m := &Model{router: r, usedIDs: map[string]bool{}, hideReasoning: spec.GetReasoning().GetExclude()}
	if script := spec.GetScript(); script != nil {
		m.route = route{name: scripted.Name, keys: r.keys, provider: scripted.Provider{Script: script}}
		m.name = scripted.Name
	} else {
		var err error
		if m.route, m.name, err = r.resolve(ctx, spec.GetProvider(), spec.GetModel()); err != nil {
			return nil, err
		}
		if asked := spec.GetReasoning(); asked.GetMaxTokens() > 0 && asked.GetEffort() == "" && openai.Is(m.route.provider) {
			return nil, fault.New(fault.Validation, "the provider %s has no use for reasoning.maxTokens, as its API takes no budget", m.route.name).
				WithHint(`give an effort instead, such as reasoning: "low"`)
		}
		m.rate, m.priced = r.settings.Prices.Find(m.route.name, m.name)
		if given := spec.GetMetering().GetPrices()[m.fullName()]; given != nil {
			input := given.GetInput()
			m.rate = price.Rate{Input: input, Output: given.GetOutput(), CacheRead: input, CacheWrite: input, Window: m.rate.Window}
			m.priced = true
		}
		m.window = cmp.Or(m.route.window, m.rate.Window, r.settings.Window)
	}
	m.agent = provider.Agent{
		Model: m.name, Instructions: spec.GetInstructions(), Tools: spec.GetTools(),
		Schema: spec.GetOutputSchemaJson(), MaxOutput: r.settings.MaxOutput, Reasoning: spec.GetReasoning(),
	}
	m.Rewrite(nil)
	return m, nil
}

// resolve asks for the org's own provider each time, so a change holds at once.
func (r *Router) resolve(ctx context.Context, name, model string) (route, string, error) {
	if name = strings.ToLower(name); name == "boardwalk" {
		name = ""
	}
	if model == "auto" {
		model = ""
	}
	if !strings.ContainsRune(name, 0) { // which no database takes
		caller := access.From(ctx)
		own, err := r.settings.Orgs.ResolveProvider(ctx, &authv1.ResolveProviderRequest{OrgId: caller.GetOrgId(), RunId: caller.GetAttempt().GetRunId(), Name: name})
		if err != nil {
			return route{}, "", err
		} else if own.GetProvider() != nil {
			return r.orgRoute(own.GetProvider(), own.GetApiKey(), model)
		}
	}
	return r.resolveOperator(name, model)
}
