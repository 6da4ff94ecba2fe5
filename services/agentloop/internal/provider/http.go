package provider

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/netguard"
)

const (
	maxStreamBytes = 128 << 20
	maxErrorBytes  = 64 << 10
	dialTime       = 30 * time.Second
	// How long to wait for the end of a finished response, which frees its
	// connection for the next call.
	drainTime = 50 * time.Millisecond
)

// Endpoint is where a provider's SDK sends its requests.
type Endpoint struct {
	// BaseURL is empty for the provider's own.
	BaseURL string
	Key     string
	// API chooses between the formats of a provider that has several.
	API string
	// APIVersion is Azure's, and Region is Bedrock's.
	APIVersion, Region string
	// Workspace is Anthropic's, for a key that can act in several.
	Workspace string
	// Ambient lets Bedrock use the AWS credentials of this process.
	Ambient bool
	Client  *http.Client
}

// NewHTTPClient returns a client for the SDKs. It gives either an event stream
// or a *Failure, gives up on a server that is silent for idle, and follows no
// redirect, since that could take the key elsewhere. With a guard, it uses no proxy.
func NewHTTPClient(idle time.Duration, guard *netguard.Guard) *http.Client {
	next := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: dialTime}).DialContext,
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: 15 * time.Second,
		MaxIdleConnsPerHost: 1024,
		IdleConnTimeout:     90 * time.Second,
	}
	if guard != nil {
		next.Proxy, next.DialContext = nil, func(ctx context.Context, network, address string) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(ctx, dialTime)
			defer cancel()
			return guard.DialContext(ctx, network, address)
		}
	}
	return &http.Client{Transport: &transport{idle: idle, next: next}}
}

type transport struct {
	idle time.Duration
	next *http.Transport
}

func (t *transport) CloseIdleConnections() { t.next.CloseIdleConnections() }

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	body := &stream{ctx: ctx, cancel: cancel, idle: t.idle, host: req.URL.Host}
	body.timer = time.AfterFunc(t.idle, func() {
		cancel(&Failure{Kind: "timeout", Message: fmt.Sprintf("%s sent nothing for %s", body.host, t.idle), Transient: true})
	})
	res, err := t.next.RoundTrip(req.WithContext(ctx))
	body.timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, body.failure(err)
	}
	body.raw = res.Body
	kind := res.Header.Get("Content-Type")
	if res.StatusCode == http.StatusOK && !strings.HasPrefix(kind, "application/json") && !strings.HasPrefix(kind, "text/html") {
		// Some servers leave out the blank line that ends their last event.
		res.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(body, strings.NewReader("\n\n")), body}
		return res, nil
	}
	defer body.Close()
	text, _ := io.ReadAll(io.LimitReader(body, maxErrorBytes)) // a part of it will do
	failure := statusFailure(res, text)
	if res.StatusCode == http.StatusOK {
		e := EventFailure(text)
		failure.Message = "expected an event stream, got: " + e.Message
		failure.Transient, failure.Cause = false, 0
		if strings.Contains(string(text), `"error":`) {
			failure.Transient, failure.Cause, failure.Window = e.Transient, e.Cause, e.Window
			failure.RetryAfter = max(failure.RetryAfter, e.RetryAfter)
		}
	}
	return nil, failure
}

// stream is a response body with an idle timer and a size limit.
type stream struct {
	raw    io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	idle   time.Duration
	host   string
	size   int
}

func (s *stream) Read(p []byte) (int, error) {
	// The timer runs only while we wait: a slow consumer is not the server's fault.
	s.timer.Reset(s.idle)
	n, err := s.raw.Read(p)
	s.timer.Stop()
	if s.size += n; s.size > maxStreamBytes {
		return 0, TooLarge("the response is larger than %d MiB", maxStreamBytes>>20)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = s.failure(err)
	}
	return n, err
}

func (s *stream) Close() error {
	s.timer.Reset(drainTime)
	_, _ = io.CopyN(io.Discard, s.raw, 4096)
	s.timer.Stop()
	defer s.cancel(nil)
	return s.raw.Close()
}

func (s *stream) failure(err error) error {
	if cause := context.Cause(s.ctx); cause != nil {
		return cause
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, plain := errors.AsType[tls.RecordHeaderError](err)
	message := fmt.Sprintf("connection to %s: %v", s.host, err)
	if untrusted || plain || errors.Is(err, netguard.ErrBarred) {
		return &Failure{Kind: "network", Message: message, Cause: Account}
	}
	return &Failure{Kind: "network", Message: message, Transient: true}
}
