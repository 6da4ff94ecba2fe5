package openai_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/openai"
)

// recorder notes where a request would go, and sends nothing.
type recorder struct{ url string }

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	r.url = req.URL.String()
	return nil, errors.New("not sent")
}

func TestWhereCallsGo(t *testing.T) {
	for _, c := range []struct {
		connect         func(provider.Endpoint) provider.Provider
		base, api, want string
	}{
		{openai.New, "", "", "https://api.openai.com/v1/responses"},
		{openai.New, "", openai.Chat, "https://api.openai.com/v1/chat/completions"},
		{openai.New, "http://127.0.0.1/v1", "", "http://127.0.0.1/v1/chat/completions"},
		{openai.New, "http://127.0.0.1/v1", openai.Responses, "http://127.0.0.1/v1/responses"},
		{openai.NewGoogle, "", openai.Responses, "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions"},
	} {
		var got recorder
		p := c.connect(provider.Endpoint{BaseURL: c.base, API: c.api, Key: "key", Client: &http.Client{Transport: &got}})
		if _, err := p.Open(provider.Agent{Model: "m"}).Call(t.Context(), &provider.Draft{}); err == nil || got.url != c.want {
			t.Errorf("got %s, %v; want %s", got.url, err, c.want)
		}
	}
}
