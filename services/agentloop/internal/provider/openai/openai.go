// Package openai speaks OpenAI's Responses API, and Chat Completions to the
// many servers that imitate it. To those it sends the plainest form, and it
// accepts their variations.
package openai

import (
	"cmp"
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
