package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func isLocal(address netip.AddrPort) bool {
	return address.Addr().IsLoopback() || address.Addr().IsUnspecified()
}

type dialFunc = func(context.Context, netip.AddrPort) (net.Conn, error)

// dialLocal tries both kinds of loopback address, since two networks may not mean the same by localhost.
func dialLocal(ctx context.Context, dial dialFunc, address netip.AddrPort) (conn net.Conn, err error) {
	for _, ip := range slices.Compact([]netip.Addr{address.Addr(), localhost, netip.IPv6Loopback()}) {
		if conn, err = dial(ctx, netip.AddrPortFrom(ip, address.Port())); err == nil {
			break
		}
	}
	return conn, err
}

func dialHost(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

func (c *cell) DialOwn(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	if !isLocal(address) {
		return nil, fmt.Errorf("%s is not a loopback address", address)
	}
	if n := c.network.Load(); n != nil {
		if conn, err := dialLocal(ctx, n.dial, address); err == nil {
			return conn, nil
		}
	}
	if !c.listensOnHost(address.Port()) {
		return nil, fmt.Errorf("no server of the run's listens at %s", address)
	}
	return dialLocal(ctx, dialHost, address)
}

func (c *cell) ListenTCP(ctx context.Context, port uint16) (net.Listener, error) {
	address := netip.AddrPortFrom(localhost, port)
	if c.isolated {
		return c.network.Load().listen(ctx, address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return nil, err
	}
	port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.offered == nil {
		c.offered = map[uint16]bool{}
	}
	c.offered[port] = true
	return offer{listener, c, port}, nil
}

// offer is a port of the host's, which stops being the cell's when it is closed.
type offer struct {
	net.Listener
	cell *cell
	port uint16
}

func (o offer) Close() error {
	o.cell.mu.Lock()
	defer o.cell.mu.Unlock()
	delete(o.cell.offered, o.port)
	return o.Listener.Close()
}
