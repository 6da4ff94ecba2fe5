// Package netguard dials the hosts that authors and models name. It checks the
// very address that it connects to, so neither DNS nor a redirect can lead it to
// a private or a metadata address.
package netguard

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Guard dials public addresses, and those in Allow.
type Guard struct {
	// Flag is the setting that fills Allow.
	Flag  string
	Allow []netip.Prefix
	// Metadata lets Allow open a metadata address too.
	Metadata bool
	// Resolve and Dial are the network's.
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
}

// New returns a Guard on the real network, given a flag and its ranges.
func New(flag string, ranges []string) (*Guard, error) {
	g := &Guard{Flag: flag, Resolve: net.DefaultResolver.LookupNetIP, Dial: new(net.Dialer).DialContext}
	for _, text := range ranges {
		allowed, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fault.New(fault.Validation, "%s has %q, which is not an address range", flag, text).WithHint("write it like 10.0.0.0/8 or 10.1.2.3/32")
		}
		g.Allow = append(g.Allow, allowed)
	}
	return g, nil
}

// ErrBarred marks a host with no address that may be dialled. ErrMetadata is one of those.
var (
	ErrBarred   = errors.New("not a public address")
	ErrMetadata = fmt.Errorf("%w but a cloud's metadata address", ErrBarred)
)

// Addresses returns those of a host's that may be dialled. With none it fails.
func (g *Guard) Addresses(ctx context.Context, host string) (open []netip.Addr, err error) {
	ips, err := g.Resolve(ctx, "ip", host)
	if err != nil {
		return nil, err
	}
	err = fmt.Errorf("%s is %w, and the operator's %s does not list it", host, ErrBarred, g.Flag)
	for _, ip := range ips {
		switch ip = ip.Unmap().WithZone(""); {
		case within(metadata, ip) && !g.Metadata:
			err = fmt.Errorf("%s is %w", host, ErrMetadata)
		case public(ip) || within(g.Allow, ip):
			open = append(open, ip)
		}
	}
	if len(open) == 0 {
		return nil, err
	}
	return open, nil
}

// DialContext suits an http.Transport that has no proxy.
func (g *Guard) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	host, port, _ := net.SplitHostPort(address)
	ips, err := g.Addresses(ctx, host)
	for _, ip := range ips {
		if conn, err = g.Dial(ctx, network, net.JoinHostPort(ip.String(), port)); err == nil {
			break
		}
	}
	return conn, err
}

func ranges(all ...string) (prefixes []netip.Prefix) {
	for _, text := range all {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

var (
	// Where clouds hand out credentials.
	metadata = ranges("169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "100.100.100.200/32", "168.63.129.16/32")
	// These count as global unicast, but lead to this site or can wrap an address that does.
	special = ranges("0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "::/96", "64:ff9b::/32", "2002::/16")
)

func public(ip netip.Addr) bool {
	return ip.IsGlobalUnicast() && !ip.IsPrivate() && !within(special, ip)
}

func within(ranges []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(ip) })
}
