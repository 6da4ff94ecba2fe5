package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// What a refusal says was refused. Only a request can be seen to be a write.
const (
	aWrite       = "an evaluation's writes to the outside are refused"
	aBrowser     = "a browser's reads cannot be told from its writes, and an evaluation's writes to the outside are refused"
	anMCPTool    = "the MCP server does not mark its tool %q as read-only, and an evaluation's writes to the outside are refused"
	howToAllowIt = "; to allow that, add `--allow-writes %s`"
)

// RefuseWrites leaves the attempt only its reads, but at its own servers and at the hosts in
// except. It covers the worker's own requests; a cell's connections also need Broker.ReadsOnly.
// Call it before any other method.
func (r *Rules) RefuseWrites(except []string) error {
	r.writable = &Rules{level: "custom", guard: r.guard}
	return r.writable.parse(except)
}

// MayWrite reports whether anything may be sent to a host, which is a name or an address as the run gave it.
func (r *Rules) MayWrite(host string, port uint16) bool {
	if r.writable == nil {
		return true
	}
	allowed, _ := r.writable.match(host, port)
	return allowed
}

// LeadsToWritable reports whether an address is that of a name to which the run may write. Other names may share it.
func (r *Rules) LeadsToWritable(ctx context.Context, address string, port uint16) bool {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	return r.writable != nil && r.writable.namesAddress(ctx, address, port)
}

// RefuseWrite logs a request that is no read, and returns an error that says how to allow it.
func (r *Rules) RefuseWrite(role sandbox.Role, method, host string, port uint16) error {
	return r.RefuseUnknown(role, method, host, port, aWrite)
}

// RefuseUnknown is RefuseWrite for what might be a write, with the reason why that is not known.
func (r *Rules) RefuseUnknown(role sandbox.Role, method, host string, port uint16, why string) error {
	entry := net.JoinHostPort(canonical(host), strconv.Itoa(int(port)))
	return r.refusals.add(context.WithValue(context.Background(), methodKey{}, method), role, host, why+fmt.Sprintf(howToAllowIt, entry))
}

// These headers ask some servers to take a GET for another method, or end HTTP on the connection.
var notOnlyReading = []string{"Upgrade", "X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// IsRead reports whether a request only asks for something, as far as HTTP says.
func IsRead(req *http.Request) bool {
	if slices.ContainsFunc(notOnlyReading, func(name string) bool { return req.Header.Get(name) != "" }) {
		return false
	}
	switch req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return true
	case http.MethodPost: // git clones and fetches in this way. A push goes to git-receive-pack.
		return strings.HasSuffix(req.URL.Path, "/git-upload-pack") && req.Header.Get("Content-Type") == "application/x-git-upload-pack-request"
	}
	return false
}

// IsLoopback reports whether a host names this machine.
func IsLoopback(host string) bool {
	_, local := loopback(host)
	return local
}

func addressOf(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// judgedKey marks a request whose sender has asked CheckMCPTool, where that was needed.
type judgedKey struct{}

// ForMCP lets the requests of an MCP client through, which are POSTs whether or not they write.
func ForMCP(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		return next.RoundTrip(req.WithContext(context.WithValue(req.Context(), judgedKey{}, true)))
	})
}

// CheckMCPTool refuses, and logs, the call of a tool that may write at a server with a URL.
func (n *Network) CheckMCPTool(ctx context.Context, serverURL, tool string) error {
	if n.rules.writable == nil {
		return nil
	}
	server, err := url.Parse(serverURL)
	if err != nil {
		return err
	}
	host, port, err := split(addressOf(server))
	if err != nil || n.rules.MayWrite(host, port) {
		return err
	}
	if conn, ok := n.dialOwn(ctx, host, port); ok {
		return conn.Close()
	}
	return n.rules.RefuseUnknown(sandbox.Program, http.MethodPost, host, port, fmt.Sprintf(anMCPTool, tool))
}

// dialForReadingBrowser reaches only the run's own servers.
func (n *Network) dialForReadingBrowser(ctx context.Context, host string, port uint16) (net.Conn, error) {
	if conn, ok := n.dialOwn(ctx, host, port); ok {
		return conn, nil
	}
	return nil, n.rules.RefuseUnknown(sandbox.Program, "", host, port, aBrowser)
}

var errNotOwn = errors.New("no server of the run's listens there")

// holdToReads returns next, less the writes that the attempt may not make.
func (n *Network) holdToReads(next http.RoundTripper) http.RoundTripper {
	if n.rules.writable == nil {
		return next
	}
	// A write has a connection of its own, so that it cannot leave by one that a read has opened.
	own := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, _ := split(address) // It has been split before.
		if conn, ok := n.dialOwn(ctx, host, port); ok {
			return conn, nil
		}
		return nil, errNotOwn
	}}
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		host, port, err := split(addressOf(req.URL))
		if err != nil {
			return nil, err
		}
		if IsRead(req) || req.Context().Value(judgedKey{}) != nil || n.rules.MayWrite(host, port) {
			return next.RoundTrip(req)
		}
		resp, err := own.RoundTrip(req)
		if errors.Is(err, errNotOwn) {
			return nil, n.rules.RefuseWrite(sandbox.Program, req.Method, host, port)
		}
		return resp, err
	})
}
