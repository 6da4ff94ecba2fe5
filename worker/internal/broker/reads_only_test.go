package broker_test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/broker"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
)

// deaf is a client that leaves once it has spoken.
type deaf struct{ net.Conn }

func (deaf) Read([]byte) (int, error) { return 0, io.EOF }

// On the worker's network a connection shows only its address, which a writable name may share with others.
func TestASharedAddressOpensOnlyItsWritableName(t *testing.T) {
	const address = "203.0.113.7"
	say := func(text string) func(net.Conn) {
		return func(conn net.Conn) {
			_, _ = io.WriteString(conn, text)
			_, _ = conn.Read(make([]byte, 1000))
		}
	}
	hello := func(name string) func(net.Conn) {
		return func(conn net.Conn) { _ = tls.Client(deaf{conn}, &tls.Config{ServerName: name}).Handshake() }
	}
	for _, c := range []struct {
		name, to string
		client   func(net.Conn)
		want     string
	}{
		{"a write to the name", address, say("POST / HTTP/1.1\r\nHost: staging.test\r\n\r\n"), "dialled"},
		{"a write to another", address, say("POST / HTTP/1.1\r\nHost: production.test\r\n\r\n"), "production.test: an evaluation's writes"},
		{"the name at another address", "203.0.113.8", say("POST / HTTP/1.1\r\nHost: staging.test\r\n\r\n"), "an evaluation's writes"},
		{"TLS to the name", address, hello("staging.test"), "passed on"},
		{"TLS to another", address, hello("production.test"), "production.test: the client did not finish TLS"},
		{"another protocol", address, say("*1\r\n"), "passed on"},
		{"words that are no request", "203.0.113.8", say("SET a b\r\n"), "does not speak HTTP/1"},
	} {
		var seen []string
		rules, err := egress.New(descriptor.Egress{Level: "full"}, &netguard.Guard{
			Resolve: func(_ context.Context, _, _ string) ([]netip.Addr, error) {
				return []netip.Addr{netip.MustParseAddr(address)}, nil
			},
			Dial: func(context.Context, string, string) (net.Conn, error) {
				seen = append(seen, "dialled")
				return nil, io.EOF
			},
		}, func(e *runnerv1.Event) {
			seen = append(seen, e.GetEgressDenied().GetHost()+": "+e.GetEgressDenied().GetReason())
		})
		if err != nil || rules.RefuseWrites([]string{"staging.test"}) != nil {
			t.Fatal(err)
		}
		b, err := broker.New(broker.Config{Hold: func(int) func() { return func() {} }})
		if err != nil {
			t.Fatal(err)
		}
		inside, outside := net.Pipe()
		go func() {
			defer inside.Close()
			c.client(inside)
		}()
		reading := broker.Reading{Rules: rules, Way: rules, Own: func(string, uint16) bool { return false }}
		if read, served := b.ReadsOnly(reading)(sandbox.Party{}, c.to, 443)(t.Context(), outside); !served && len(read) > 0 {
			seen = append(seen, "passed on")
		}
		outside.Close()
		if len(seen) != 1 || !strings.Contains(seen[0], c.want) {
			t.Errorf("%s: saw %q, want %q", c.name, seen, c.want)
		}
	}
}
