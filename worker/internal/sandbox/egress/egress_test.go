package egress_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
)

// world stands in for the network and the cell, and only notes what is asked of it.
type world struct {
	resolved, dialled []string
	events            []*runnerv1.Event
}

var errNoted = errors.New("noted")

func (w *world) DialLocal(_ context.Context, address netip.AddrPort) (net.Conn, error) {
	if address.Port() != 3000 {
		return nil, errNoted
	}
	w.dialled = append(w.dialled, "the cell")
	conn, other := net.Pipe()
	return conn, other.Close()
}

func (w *world) Listens(port uint16) bool { return port == 3000 }

func (w *world) rules(t *testing.T, level string, allow ...string) *egress.Rules {
	t.Helper()
	rules, err := egress.New(descriptor.Egress{Level: level, Allow: allow}, &netguard.Guard{
		Allow: []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16")},
		Resolve: func(_ context.Context, _, host string) ([]netip.Addr, error) {
			w.resolved = append(w.resolved, host)
			first, _, _ := strings.Cut(host, ".")
			if text, ok := map[string]string{"inner": "10.0.0.1", "open": "10.9.0.1", "meta": "169.254.0.9", "localhost": "127.0.0.1"}[first]; ok {
				host = text
			}
			if ip, err := netip.ParseAddr(host); err == nil {
				return []netip.Addr{ip}, nil
			}
			return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
		},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			w.dialled = append(w.dialled, address)
			return nil, errNoted
		},
	}, func(e *runnerv1.Event) { w.events = append(w.events, e) })
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func TestDial(t *testing.T) {
	const unlisted, private = "the workflow's egress.allow does not list it", "it is not a public address"
	for _, c := range []struct{ level, allow, address, want string }{
		{"full", "", "a.test:443", "203.0.113.7:443"},
		{"full", "", "open.test:80", "10.9.0.1:80"},
		{"full", "", "inner.test:80", private},
		{"full", "", "localhost:3000", private},
		{"none", "", "a.test:443", `the workflow's egress is "none"`},
		{"none", "", "open.test:80", `the workflow's egress is "none"`},
		{"custom", "A.test.", "a.TEST.:22", "203.0.113.7:22"},
		{"custom", "a.test", "b.a.test:443", unlisted},
		{"custom", "a.test", "203.0.113.7:443", unlisted},
		{"custom", "a.test:443", "a.test:443", "203.0.113.7:443"},
		{"custom", "a.test:443", "a.test:80", unlisted + " with port 80"},
		{"custom", "*.a.test", "c.b.a.test:443", "203.0.113.7:443"},
		{"custom", "*.a.test", "a.test:443", unlisted},
		{"custom", "*.a.test", "ba.test:443", unlisted},
		{"custom", "*.a.test", "inner.a.test:80", private},
		{"custom", "*.a.test", "open.a.test:80", "10.9.0.1:80"},
		{"custom", "inner.test", "inner.test:80", "10.0.0.1:80"},
		{"custom", "meta.test", "meta.test:80", private},
		{"custom", "[2001:DB8:0::7]:80", "[2001:db8::7]:80", "[2001:db8::7]:80"},
		{"custom", "2001:db8::7", "[2001:db8::7]:80", "[2001:db8::7]:80"},
		{"custom", "localhost", "127.0.0.1:80", "127.0.0.1:80"},
		{"custom", "127.0.0.1", "localhost:3000", "the cell"},
		{"custom", "a.test", "localhost:3000", unlisted},
	} {
		w := new(world)
		_, _ = w.rules(t, c.level, strings.Fields(c.allow)...).Network(w).Dial(t.Context(), "tcp", c.address)
		got := w.dialled
		for _, e := range w.events {
			got = append(got, e.GetEgressDenied().GetReason())
		}
		if !slices.Equal(got, []string{c.want}) || strings.Contains(c.want, "workflow") && len(w.resolved) > 0 {
			t.Errorf("%v: got %q, having looked up %q", c, got, w.resolved)
		}
	}
}

func TestDialForBrowser(t *testing.T) {
	for _, c := range []struct {
		level, allow, address string
		named                 bool
		want                  string
	}{
		{"full", "", "localhost:3000", false, "the cell"},
		{"full", "", "app.localhost:3000", false, "the cell"},
		{"full", "", "0.0.0.0:3000", false, "the cell"},
		{"full", "", "127.0.0.1:6379", false, "not a public address"},
		{"full", "", "127.0.0.1:6379", true, "no server of the run's"},
		{"full", "", "inner.test:3000", true, "not a public address"},
		{"full", "", "meta.test:80", true, "not a public address"},
		{"full", "", "a.test:443", false, "203.0.113.7:443"},
		{"none", "", "localhost:3000", false, "the cell"},
		{"none", "", "localhost:6379", true, "no server of the run's"},
		{"none", "", "a.test:443", true, "out of reach"},
		{"custom", "localhost:8080", "localhost:8080", false, "127.0.0.1:8080"},
	} {
		w := new(world)
		_, err := w.rules(t, c.level, strings.Fields(c.allow)...).Network(w).DialForBrowser(t.Context(), c.address, c.named)
		got := strings.Join(w.dialled, " ")
		if got != c.want && (got != "" || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%v: dialled %q, with the error %v", c, got, err)
		}
	}
}

func TestAProgramsURLReachesItsOwnServer(t *testing.T) {
	w := new(world)
	client := http.Client{Transport: w.rules(t, "none").Network(w).ForProgram()}
	for _, url := range []string{"http://localhost:3000", "http://localhost:3001"} {
		if resp, err := client.Post(url, "", nil); err == nil {
			resp.Body.Close()
		}
	}
	if !slices.Equal(w.dialled, []string{"the cell"}) || len(w.events) != 1 || w.events[0].GetEgressDenied().GetMethod() != "POST" {
		t.Errorf("dialled %q, and logged %v", w.dialled, w.events)
	}
}

func TestRefusalsAreLoggedOnceAndUpToALimit(t *testing.T) {
	w := new(world)
	rules := w.rules(t, "custom", "a.test:443")
	if !rules.Admits("a.test", 0) || rules.Admits("127.0.0.1", 80) || len(w.events) > 0 {
		t.Errorf("a look-up or the cell's own loopback was misjudged: %v", w.events)
	}
	for i := range 400 {
		if rules.Admits(fmt.Sprint(i/2, ".test"), 0) {
			t.Fatal("an unlisted name was admitted")
		}
	}
	if len(w.events) != 101 || w.events[99].GetEgressDenied().GetHost() != "99.test" || w.events[100].GetNotice() == nil {
		t.Errorf("logged %v", w.events)
	}
}
