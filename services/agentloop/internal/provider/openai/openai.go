// Package openai speaks OpenAI's Responses API, and Chat Completions to the
// many servers that imitate it. To those it sends the plainest form, and it
// accepts their variations.
package openai

import (
	"cmp"
	"net/url"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// The values of provider.Endpoint.API.
const (
	Responses = "responses"
	Chat      = "chat"
)

// New returns a provider that takes nothing from the environment. Unless told
// otherwise, it speaks Chat Completions if and only if it has a base URL.
func New(e provider.Endpoint) provider.Provider {
	if e.API == Responses || (e.API == "" && e.BaseURL == "") {
		return responses{connect(e)}
	}
	return &chat{client: connect(e), imitation: e.BaseURL != "" && !strings.HasPrefix(e.BaseURL, "https://api.openai.com/")}
}

// NewGoogle returns a provider for Gemini's Chat Completions endpoint.
func NewGoogle(e provider.Endpoint) provider.Provider {
	e.BaseURL = cmp.Or(e.BaseURL, "https://generativelanguage.googleapis.com/v1beta/openai/")
	return &chat{client: connect(e), imitation: true, google: true}
}

// Is reports whether p speaks one of this package's APIs.
func Is(p provider.Provider) bool {
	switch p.(type) {
	case responses, *chat, azure:
		return true
	}
	return false
}

// appendElement adds v to the JSON array that is open at the end of list.
func appendElement(list []byte, v any) []byte {
	if list[len(list)-1] != '[' {
		list = append(list, ',')
	}
	return append(list, provider.Marshal(v)...)
}

// resultText marks a failure in words, as neither format has a flag for it.
func resultText(result *agentloopv1.ToolResult) string {
	if result.GetIsError() {
		return "Error: " + result.GetText()
	}
	return result.GetText()
}

// azure is an Azure OpenAI resource at a dated version of its API.
type azure struct{ client provider.Client }

// NewAzure returns a provider for an Azure OpenAI resource, whose models are its
// deployments. It speaks the v1 Responses API, or at a dated version, Chat Completions.
func NewAzure(e provider.Endpoint) provider.Provider {
	// The portal shows the endpoint with and without these.
	root := strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(e.BaseURL, "/"), "/openai/v1"), "/openai")
	c := connect(provider.Endpoint{BaseURL: root + "/openai/", Client: e.Client})
	if c.Header.Set("Api-Key", e.Key); e.APIVersion == "" || e.APIVersion == "v1" {
		c.Base += "v1/"
		return responses{c}
	}
	c.Query = url.Values{"api-version": {e.APIVersion}}
	return azure{*c}
}

func (a azure) Open(agent provider.Agent) provider.Conversation {
	v1 := a.client
	v1.Base, v1.Query = v1.Base+"v1/", nil
	// The model is an author's text: it must not lead the key to another path.
	a.client.Base += "deployments/" + url.PathEscape(provider.Segment(agent.Model)) + "/"
	return (&chat{client: &a.client, responses: &v1}).Open(agent)
}

func connect(e provider.Endpoint) *provider.Client {
	return provider.NewClient(e, "https://api.openai.com/v1/")
}
