// Package mcp gives an agent the tools of MCP servers.
//
// No server can hang a run: each request has a time limit and each message a
// size limit, and a failure names the server. Nothing is asked of a person.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/version"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	maxMessage = 16 << 20
	// handshakeRevision is the last revision of the protocol that begins with initialize.
	handshakeRevision = "2025-11-25"
	// maxDiscovery is how long a server has to say which later revisions it speaks.
	maxDiscovery = 5 * time.Second
)

var errTooLarge = errors.New("it sent a message of over 16 MiB")

// Env is where an attempt's servers run.
type Env struct {
	Cell sandbox.Cell
	// HTTP reaches the servers that have a URL.
	HTTP http.RoundTripper
	// CheckWrite, if set, may refuse a call at such a server, of a tool that is not marked as read-only.
	CheckWrite func(ctx context.Context, serverURL, tool string) error
	// Environ lays a server's variables over the run's.
	Environ func(map[string]string) []string
	// Timeout bounds each request.
	Timeout time.Duration
	// Warn tells whoever watches the run.
	Warn func(code, text string)
	// Declarative gives the rules of mcp(): no redirect is followed, and structured content comes first.
	Declarative bool
}

// server is one connection, which is made again if a remote server forgets or breaks it.
type server struct {
	Env
	ref *hostv1.McpServer
	// life ends the connection's streams, and outlasts any one request.
	life context.Context

	mu      sync.Mutex
	session *mcp.ClientSession
	process *process
}

// connect lets the library negotiate the revision. Its first request is one at which some
// older servers exit or drop the connection, so those get a second one, without that request.
func (s *server) connect(ctx context.Context) error {
	if err := s.open(ctx, ""); err == nil || ctx.Err() != nil {
		return err
	}
	if s.process != nil {
		s.process.stop()
	}
	return s.open(ctx, handshakeRevision)
}

// limitDiscovery has the library go on to initialize with a server that ignores what it does not know.
func (s *server) limitDiscovery(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if method == "server/discover" {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, min(maxDiscovery, s.Timeout/4))
			defer cancel()
		}
		return next(ctx, method, req)
	}
}

// open connects with at most the given revision, or if that is empty, with the library's newest.
func (s *server) open(ctx context.Context, revision string) (err error) {
	var transport mcp.Transport
	agreed := new(atomic.Pointer[string])
	if s.ref.GetTransport() == "stdio" {
		if s.process, err = start(ctx, s.Env, s.ref); err != nil {
			return err
		}
		transport = s.process.transport()
	} else if transport, err = overHTTP(s.Env, s.ref, agreed); err != nil {
		return err
	}
	// The SSE transport keeps the context that it connects with.
	life, abandon := context.WithCancelCause(s.life)
	defer context.AfterFunc(ctx, func() { abandon(context.Cause(ctx)) })()
	client := mcp.NewClient(&mcp.Implementation{Name: "trestle", Version: version.String()}, &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	client.AddSendingMiddleware(s.limitDiscovery)
	session, err := client.Connect(life, verbatim{transport, agreed}, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	if err == nil {
		s.session = session
	}
	return err
}

// request bounds do, and explains its failure.
func (s *server) request(ctx context.Context, do func(context.Context) error) error {
	late := fmt.Errorf("it did not answer within %s", s.Timeout)
	bounded, cancel := s.withTimeout(ctx, late)
	defer cancel()
	err := do(bounded)
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case bounded.Err() != nil:
		err = late
	}
	if s.process != nil {
		return s.process.explain(err)
	}
	return err
}

// withTimeout does not count against a local server the time for which its run is paused.
func (s *server) withTimeout(ctx context.Context, cause error) (context.Context, context.CancelFunc) {
	if s.ref.GetTransport() == "stdio" {
		return sandbox.WithTimeout(ctx, s.Cell, s.Timeout, cause)
	}
	return context.WithTimeoutCause(ctx, s.Timeout, cause)
}

func (s *server) call(ctx context.Context, params *mcp.CallToolParams) (result *mcp.CallToolResult, err error) {
	err = s.request(ctx, func(ctx context.Context) error {
		session, err := s.current(ctx, nil)
		if err != nil {
			return err
		}
		// One bad answer closes a session. A call that the server never took is safe to make again.
		var taken atomic.Bool
		result, err = session.CallTool(context.WithValue(ctx, takenKey{}, &taken), params)
		if s.process == nil && !taken.Load() && (errors.Is(err, mcp.ErrSessionMissing) || errors.Is(err, mcp.ErrConnectionClosed)) {
			if session, err = s.current(ctx, session); err == nil {
				result, err = session.CallTool(ctx, params)
			}
		}
		return err
	})
	return result, err
}

// current returns the session, having replaced it if it is the stale one.
func (s *server) current(ctx context.Context, stale *mcp.ClientSession) (_ *mcp.ClientSession, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == stale {
		go stale.Close() //nolint:errcheck // The server need not answer the goodbye.
		err = s.connect(ctx)
	}
	return s.session, err
}

func (s *server) close() {
	if s.process != nil {
		s.process.stop()
	}
	if s.session != nil {
		_ = s.session.Close()
	}
}
