package provider

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"

	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/trestle-run/trestle/internal/platform/version"
)

// Client posts requests that are already encoded. A provider's own SDK would have its whole
// API compiled, which takes about a minute, for this one call.
type Client struct {
	HTTP   *http.Client
	Base   string
	Header http.Header
	Query  url.Values
}

// NewClient returns a Client that sends the endpoint's key as a bearer token, to its address or else to defaultBase.
func NewClient(e Endpoint, defaultBase string) *Client {
	c := &Client{HTTP: e.Client, Base: cmp.Or(e.BaseURL, defaultBase), Header: http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json"}, "User-Agent": {"trestle/" + version.String()},
	}}
	if e.Key != "" {
		c.Header.Set("Authorization", "Bearer "+e.Key)
	}
	return c
}

// Post returns the server-sent events of the answer, which the caller closes.
func (c *Client) Post(ctx context.Context, path string, body []byte) (ssestream.Decoder, error) {
	address, err := url.JoinPath(c.Base, path)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header, req.URL.RawQuery = c.Header.Clone(), c.Query.Encode()
	res, err := c.HTTP.Do(req) //nolint:bodyclose // The decoder closes it.
	if err != nil {
		return nil, err
	}
	return ssestream.NewDecoder(res), nil
}
