package model

import (
	"cmp"
	"strings"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/openai"
)

// orgEndpoint is made of the org's settings alone: none of the operator's keys is in it.
func (r *Router) orgEndpoint(p *authv1.Provider, key, model string) (endpoint, string, error) {
	if connect[p.GetSource()] == nil {
		return endpoint{}, "", fault.New(fault.Unsupported, "this agentloop does not know the source %s", p.GetSource()).WithHint("upgrade it")
	}
	if model = cmp.Or(model, p.GetModel()); model == "" {
		return endpoint{}, "", fault.New(fault.ModelUnresolved, "the provider %s needs a model", p.GetName()).
			WithHint("pass model to agent(), or give --model to `trestle inference add %s`", p.GetName())
	}
	e := provider.Endpoint{BaseURL: p.GetBaseUrl(), Key: key, Region: p.GetRegion(), APIVersion: p.GetApiVersion(), API: openai.Responses, Client: r.client}
	e.Workspace = p.GetWorkspaceId()
	if p.GetSource() == inference.Compatible {
		e.API = openai.Chat
	}
	if e.BaseURL != "" {
		e.Client = r.guarded
	}
	keys, label := redact.New(), p.GetName()+"_API_KEY"
	if keys.Add(label, key); p.GetSource() == inference.Bedrock {
		for part := range strings.SplitSeq(key, ":") {
			keys.Add(label, part)
		}
	}
	where := " that was given to `trestle inference add " + p.GetName() + "`"
	found := newEndpoint(p.GetName(), p.GetSource(), e)
	found.keyHint, found.urlHint, found.keys, found.window = "the key"+where, "the endpoint"+where, keys, int(p.GetContextWindow())
	return found, model, nil
}
