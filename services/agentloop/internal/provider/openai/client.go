package openai

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/trestle-run/trestle/internal/platform/version"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// client posts requests that are already encoded. The SDK's own would link its
// whole API, some 50 MB, for this one call.
type client struct {
	http   *http.Client
	base   string
	header http.Header
	query  url.Values
}

func connect(e provider.Endpoint) *client {
	c := &client{http: e.Client, base: cmp.Or(e.BaseURL, "https://api.openai.com/v1/"), header: http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json"}, "User-Agent": {"trestle/" + version.String()},
	}}
	if e.Key != "" {
		c.header.Set("Authorization", "Bearer "+e.Key)
	}
	return c
}

// post returns the events of the answer, which the caller closes.
func (c *client) post(ctx context.Context, path string, body []byte) (ssestream.Decoder, error) {
	address, err := url.JoinPath(c.base, path)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header, req.URL.RawQuery = c.header.Clone(), c.query.Encode()
	res, err := c.http.Do(req) //nolint:bodyclose // The decoder closes it.
	if err != nil {
		return nil, err
	}
	return ssestream.NewDecoder(res), nil
}
