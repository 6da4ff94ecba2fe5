package netguard_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/netguard"
)

// Nothing is resolved or dialled: both are injected.
func TestOnlyPublicAndAllowedAddressesAreDialled(t *testing.T) {
	for resolved, want := range map[string]string{
		"203.0.113.7": "203.0.113.7:80", "10.1.0.5": "10.1.0.5:80", "127.0.0.1 2001:db8::1": "[2001:db8::1]:80",
		"10.2.0.5": "", "127.0.0.1": "", "::1": "", "::ffff:192.168.0.1": "", "100.64.0.1": "", "fd00::1": "", "64:ff9b::a00:1": "", "0.0.0.0": "",
		"169.254.1.1": "", // Though it is allowed.
	} {
		dialled := ""
		guard := netguard.Guard{
			Allow: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16"), netip.MustParsePrefix("169.254.0.0/16")},
			Resolve: func(context.Context, string, string) (ips []netip.Addr, _ error) {
				for text := range strings.FieldsSeq(resolved) {
					ips = append(ips, netip.MustParseAddr(text))
				}
				return ips, nil
			},
			Dial: func(_ context.Context, _, address string) (net.Conn, error) {
				dialled += address
				return nil, nil
			},
		}
		if _, err := guard.DialContext(t.Context(), "tcp", "host.test:80"); dialled != want || errors.Is(err, netguard.ErrBarred) != (want == "") {
			t.Errorf("%s: dialled %q, with %v", resolved, dialled, err)
		}
	}
}
