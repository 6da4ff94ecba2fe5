package egress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// Cell is the part of a sandbox's cell that a Network uses.
type Cell interface {
	DialOwn(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// Network is how the worker connects on an attempt's behalf. No two attempts
// share a connection, as each was checked against one attempt's rules.
type Network struct {
	rules          *Rules
	cell           Cell
	model, program transport
	gateway        *toGateway
}

// Network joins r to the cell whose localhost the attempt means. The caller closes it.
func (r *Rules) Network(cell Cell) *Network {
	n := &Network{rules: r, cell: cell}
	n.model, n.program = newTransport(n.Dial), newTransport(n.dialForProgram)
	if !r.Restricted() {
		n.program.Proxy = http.ProxyFromEnvironment
	}
	return n
}

// Dial connects by TCP to what a model or a web page has chosen: a server of the run's, or what the rules allow.
func (n *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, err := split(address)
	if err != nil {
		return nil, err
	}
	if conn, ok := n.dialOwn(ctx, host, port); ok {
		return conn, nil
	}
	return n.rules.Leave(ctx, sandbox.Agent, host, port)
}

// dialForProgram reaches what the program could reach itself.
func (n *Network) dialForProgram(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, err := split(address)
	if err != nil {
		return nil, err
	}
	if n.rules.Restricted() || n.rules.writable != nil {
		if conn, ok := n.dialOwn(ctx, host, port); ok {
			return conn, nil
		}
		return n.rules.Leave(ctx, sandbox.Program, host, port)
	}
	// On the worker's network, the host's server comes before an agent's on the same port.
	conn, err := n.rules.Leave(ctx, sandbox.Program, host, port)
	if err != nil {
		if conn, ok := n.dialOwn(ctx, host, port); ok {
			return conn, nil
		}
	}
	return conn, err
}

// DialForBrowser is Dial, but a page on this machine that the program has named is reached as the program would.
func (n *Network) DialForBrowser(ctx context.Context, address string, named bool) (net.Conn, error) {
	host, port, err := split(address)
	if err != nil {
		return nil, err
	}
	if !n.rules.MayWrite(host, port) {
		return n.dialForReadingBrowser(ctx, host, port)
	}
	if _, local := loopback(host); !local {
		return n.Dial(ctx, "tcp", address)
	}
	if _, err := netip.ParseAddr(host); err != nil { // A resolver need not know the names beneath localhost.
		address = net.JoinHostPort("localhost", strconv.Itoa(int(port)))
	}
	if named {
		return n.dialForProgram(ctx, "tcp", address)
	}
	return n.Dial(ctx, "tcp", address)
}

// dialOwn connects to a server of the run's, if host and port name one.
func (n *Network) dialOwn(ctx context.Context, host string, port uint16) (net.Conn, bool) {
	ip, local := loopback(host)
	if !local {
		return nil, false
	}
	conn, err := n.cell.DialOwn(ctx, netip.AddrPortFrom(ip, port))
	return conn, err == nil
}

// Check refuses, and logs, a host that the rules do not allow. It dials nothing.
func (n *Network) Check(ctx context.Context, address string) error {
	host, port, err := split(address)
	if err != nil {
		return err
	}
	return n.rules.check(ctx, sandbox.Agent, host, port)
}

// ForModel makes requests through Dial.
func (n *Network) ForModel() http.RoundTripper { return n.holdToReads(n.model) }

// ForProgram makes requests to where the program, which named the URL, could make them itself.
func (n *Network) ForProgram() http.RoundTripper {
	if n.gateway != nil {
		return n.holdToReads(n.gateway)
	}
	return n.holdToReads(n.program)
}

// Close ends the idle connections.
func (n *Network) Close() {
	n.model.CloseIdleConnections()
	n.program.CloseIdleConnections()
	if n.gateway != nil {
		n.gateway.own.CloseIdleConnections()
	}
}

func split(address string) (string, uint16, error) {
	host, digits, _ := net.SplitHostPort(address)
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return "", 0, fmt.Errorf("%s has no port from 1 to 65535", address)
	}
	return host, uint16(port), nil
}

// loopback returns the address that host stands for, if it names this machine.
func loopback(host string) (netip.Addr, bool) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap(), ip.Unmap().IsLoopback() || ip.IsUnspecified()
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1}), strings.HasSuffix("."+canonical(host), ".localhost")
}

// methodKey carries a request's method to the event that refuses it.
type methodKey struct{}

type transport struct{ *http.Transport }

func newTransport(dial dialer) transport {
	return transport{&http.Transport{
		DialContext: dial, ForceAttemptHTTP2: true, MaxIdleConns: 16, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
		TLSHandshakeTimeout: 30 * time.Second, MaxResponseHeaderBytes: 256 << 10,
	}}
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Transport.RoundTrip(req.WithContext(context.WithValue(req.Context(), methodKey{}, req.Method)))
}
