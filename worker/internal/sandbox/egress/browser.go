package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// DialForBrowser is Dial, but also reaches the servers that the run has started.
// Where the run shares the host's loopback, its other ports stay barred unless
// the program has named the address.
func (n *Network) DialForBrowser(ctx context.Context, address string, named bool) (conn net.Conn, err error) {
	host, port, err := split(address)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(canonical(host), ".localhost") {
		host = "localhost"
	}
	if ips, own := loopback(host); own && (n.rules.Restricted() || named || n.cell.Listens(port)) {
		for _, ip := range ips {
			if ip.IsUnspecified() { // What servers print when they listen everywhere.
				ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
			}
			if conn, err = n.cell.DialLocal(ctx, netip.AddrPortFrom(ip, port)); err == nil {
				return conn, nil
			}
		}
		if listed, _ := n.rules.match(host, port); !listed || !n.rules.Restricted() {
			return nil, fmt.Errorf("no server of the run's listens at %s", address)
		}
	}
	return n.Dial(ctx, "tcp", address)
}
