package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/netip"
)

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func (c *cell) DialLocal(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	switch {
	case !address.Addr().IsLoopback():
		return nil, fmt.Errorf("%s is not a loopback address", address)
	case c.network != nil:
		return c.network.dial(ctx, address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

func (c *cell) ListenTCP(ctx context.Context, port uint16) (net.Listener, error) {
	address := netip.AddrPortFrom(localhost, port)
	if c.network != nil {
		return c.network.listen(ctx, address)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offered = append(c.offered, listener.Addr().(*net.TCPAddr).AddrPort().Port())
	return listener, nil
}
