package egress

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"
)

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// Cell is the part of a sandbox's cell that a Network uses.
type Cell interface {
	DialLocal(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	Listens(port uint16) bool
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
	return n
}

// Dial connects by TCP to what a model or a web page has chosen, if the rules allow it.
func (n *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	host, port, err := split(address)
	if err != nil {
		return nil, err
	}
	return n.rules.connect(ctx, host, port, func(ctx context.Context, network, address string) (net.Conn, error) {
		if conn, ok := n.dialOwn(ctx, address); ok {
			return conn, nil
		}
		return n.rules.guard.Dial(ctx, network, address)
	})
}

// dialForProgram reaches what an isolated program could reach itself.
func (n *Network) dialForProgram(ctx context.Context, network, address string) (net.Conn, error) {
	if conn, ok := n.dialOwn(ctx, address); ok {
		return conn, nil
	}
	return n.Dial(ctx, network, address)
}

// dialOwn connects to a server on an isolated cell's loopback, if address names one.
func (n *Network) dialOwn(ctx context.Context, address string) (net.Conn, bool) {
	host, port, _ := split(address)
	ips, own := loopback(host)
	if own && n.rules.Restricted() {
		for _, ip := range ips {
			if conn, err := n.cell.DialLocal(ctx, netip.AddrPortFrom(ip, port)); err == nil {
				return conn, true
			}
		}
	}
	return nil, false
}

// Check refuses, and logs, a host that the rules do not allow. It dials nothing.
func (n *Network) Check(ctx context.Context, address string) error {
	host, port, err := split(address)
	if err != nil {
		return err
	}
	return n.rules.check(ctx, host, port)
}

// ForModel makes requests through Dial.
func (n *Network) ForModel() http.RoundTripper { return n.model }

// ForProgram makes requests to where the program, which named the URL, could make them itself.
func (n *Network) ForProgram() http.RoundTripper {
	if n.gateway != nil {
		return n.gateway
	}
	if !n.rules.Restricted() {
		return http.DefaultTransport
	}
	return n.program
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

// loopback returns the addresses that host stands for, if it names this machine.
func loopback(host string) ([]netip.Addr, bool) {
	if ip, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{ip.Unmap()}, ip.IsLoopback() || ip.IsUnspecified()
	}
	return []netip.Addr{netip.MustParseAddr("127.0.0.1"), netip.IPv6Loopback()}, canonical(host) == "localhost"
}

// methodKey carries a request's method to the event that refuses it.
type methodKey struct{}

type transport struct{ *http.Transport }

func newTransport(dial dialer) transport {
	return transport{&http.Transport{
		DialContext: dial, ForceAttemptHTTP2: true, MaxIdleConns: 16, IdleConnTimeout: 30 * time.Second,
		TLSHandshakeTimeout: 30 * time.Second, MaxResponseHeaderBytes: 256 << 10,
	}}
}

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.Transport.RoundTrip(req.WithContext(context.WithValue(req.Context(), methodKey{}, req.Method)))
}
