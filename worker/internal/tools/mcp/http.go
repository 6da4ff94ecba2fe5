package mcp

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
)

func overHTTP(env Env, ref *hostv1.McpServer, agreed *atomic.Pointer[string]) (mcp.Transport, error) {
	origin, err := url.Parse(ref.GetUrl())
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: withHeaders{env.HTTP, origin, ref.GetHeaders(), agreed}}
	if env.Declarative {
		client.CheckRedirect = func(*http.Request, []*http.Request) error {
			return errors.New("it answered with a redirect, which is not followed; put the final address in url")
		}
	}
	if ref.GetTransport() == "sse" {
		return &mcp.SSEClientTransport{Endpoint: ref.GetUrl(), HTTPClient: client, MaxEventSize: maxMessage}, nil
	}
	return &mcp.StreamableClientTransport{Endpoint: ref.GetUrl(), HTTPClient: client, MaxRetries: 2, DisableStandaloneSSE: true}, nil
}

// withHeaders sends a server's headers to that server alone.
type withHeaders struct {
	next    http.RoundTripper
	origin  *url.URL
	headers map[string]string
	// agreed is the protocol's version, once the server has named it.
	agreed *atomic.Pointer[string]
}

// takenKey is for a flag in a call's context, which is set once the server may have acted on it.
type takenKey struct{}

// notTaken are the answers of a server that ran nothing.
var notTaken = []int{http.StatusNotFound, http.StatusTemporaryRedirect, http.StatusPermanentRedirect}

var errUnauthorized = errors.New("it answered 401; give its credentials in headers, as OAuth is not supported")

func (t withHeaders) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != t.origin.Scheme || req.URL.Host != t.origin.Host {
		return nil, errors.New("it points to another host, " + req.URL.Host + "; name that one in url")
	}
	req = req.Clone(req.Context())
	if version := t.agreed.Load(); version != nil {
		req.Header.Set("Mcp-Protocol-Version", *version)
	}
	for name, value := range t.headers {
		req.Header.Set(name, value)
	}
	resp, err := t.next.RoundTrip(req)
	if taken, ok := req.Context().Value(takenKey{}).(*atomic.Bool); ok && (err != nil || !slices.Contains(notTaken, resp.StatusCode)) {
		taken.Store(true)
	}
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode == http.StatusUnauthorized:
		return nil, errors.Join(errUnauthorized, resp.Body.Close())
	case req.Method == http.MethodPost:
		resp.Body = limited{http.MaxBytesReader(nil, resp.Body, maxMessage)}
	}
	return resp, nil
}

type limited struct{ io.ReadCloser }

func (l limited) Read(p []byte) (int, error) {
	n, err := l.ReadCloser.Read(p)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		err = errTooLarge
	}
	return n, err
}
