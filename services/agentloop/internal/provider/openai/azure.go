package openai

import (
	"net/url"
	"strings"

	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// azure is an Azure OpenAI resource at a dated version of its API.
type azure struct{ client client }

// NewAzure returns a provider for an Azure OpenAI resource, whose models are its
// deployments. It speaks the v1 Responses API, or at a dated version, Chat Completions.
func NewAzure(e provider.Endpoint) provider.Provider {
	// The portal shows the endpoint with and without these.
	root := strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(e.BaseURL, "/"), "/openai/v1"), "/openai")
	c := connect(provider.Endpoint{BaseURL: root + "/openai/", Client: e.Client})
	if c.header.Set("Api-Key", e.Key); e.APIVersion == "" || e.APIVersion == "v1" {
		c.base += "v1/"
		return responses{c}
	}
	c.query = url.Values{"api-version": {e.APIVersion}}
	return azure{*c}
}

func (a azure) Open(agent provider.Agent) provider.Conversation {
	// The model is an author's text: it must not lead the key to another path.
	a.client.base += "deployments/" + url.PathEscape(provider.Segment(agent.Model)) + "/"
	return (&chat{client: &a.client}).Open(agent)
}
