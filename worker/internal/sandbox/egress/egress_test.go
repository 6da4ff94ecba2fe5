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
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
)

// world stands in for the network and the cell, and only notes what is asked of it.
type world struct {
	resolved, dialled []string
	events            []*runnerv1.Event
	opensMetadata     bool
}

const metadata = "it is a cloud's metadata address"

var errNoted = errors.New("noted")

func (w *world) DialOwn(_ context.Context, address netip.AddrPort) (net.Conn, error) {
	if address.Port() != 3000 {
		return nil, errNoted
	}
	w.dialled = append(w.dialled, "the cell")
	conn, other := net.Pipe()
	return conn, other.Close()
}

func (w *world) rules(t *testing.T, level string, allow ...string) *egress.Rules {
	t.Helper()
	rules, err := egress.New(descriptor.Egress{Level: level, Allow: allow}, &netguard.Guard{
		Metadata: w.opensMetadata,
		Allow:    []netip.Prefix{netip.MustParsePrefix("10.9.0.0/16")},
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
		{"full", "", "inner.test:80", private + `; to open it, add "egress": {"level": "full", "allow": ["inner.test:80"]} to the descriptor`},
		{"full", "", "localhost:3000", "the cell"},
		{"full", "", "127.0.0.1:6379", private + `; to open it, add "egress": {"level": "full", "allow": ["localhost:6379"]}`},
		{"full", "inner.test:81", "inner.test:80", private + `; to open it, add "inner.test:80" to egress.allow`},
		{"full", "inner.test", "inner.test:80", "10.0.0.1:80"},
		{"full", "inner.test", "10.0.0.1:80", "10.0.0.1:80"},
		{"full", "inner.test", "a.test:443", "203.0.113.7:443"},
		{"full", "*.a.test", "inner.a.test:80", "10.0.0.1:80"},
		{"full", "meta.test", "meta.test:80", metadata},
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
		{"custom", "meta.test", "meta.test:80", metadata},
		{"custom", "[2001:DB8:0::7]:80", "[2001:db8::7]:80", "[2001:db8::7]:80"},
		{"custom", "2001:db8::7", "[2001:db8::7]:80", "[2001:db8::7]:80"},
		{"custom", "localhost", "127.0.0.1:80", "127.0.0.1:80"},
		{"custom", "127.0.0.1", "localhost:3000", "the cell"},
		{"custom", "a.test", "localhost:3000", "the cell"},
		{"custom", "a.test", "localhost:3001", unlisted},
	} {
		w := new(world)
		_, _ = w.rules(t, c.level, strings.Fields(c.allow)...).Network(w).Dial(t.Context(), "tcp", c.address)
		got := w.dialled
		for _, e := range w.events {
			got = append(got, e.GetEgressDenied().GetReason())
		}
		if len(got) != 1 || !strings.HasPrefix(got[0], c.want) || strings.Contains(c.want, "workflow") && len(w.resolved) > 0 {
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
		{"full", "", "127.0.0.1:6379", true, "127.0.0.1:6379"},
		{"full", "", "inner.test:3000", true, "not a public address"},
		{"full", "", "meta.test:80", true, metadata},
		{"full", "", "a.test:443", false, "203.0.113.7:443"},
		{"none", "", "localhost:3000", false, "the cell"},
		{"none", "", "localhost:6379", true, "out of reach"},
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
	if !rules.Admits(sandbox.Agent, "a.test", 0) || len(w.events) > 0 {
		t.Errorf("a look-up was misjudged: %v", w.events)
	}
	for i := range 400 {
		if rules.Admits(sandbox.Agent, fmt.Sprint(i/2, ".test"), 0) {
			t.Fatal("an unlisted name was admitted")
		}
	}
	if len(w.events) != 101 || w.events[99].GetEgressDenied().GetHost() != "99.test" || w.events[100].GetNotice() == nil {
		t.Errorf("logged %v", w.events)
	}
}

func TestWhoReachesWhat(t *testing.T) {
	hosts := []string{"a.test", "open.test", "inner.test", "inner.listed.test", "meta.test"}
	for _, c := range []struct {
		who           string
		role          sandbox.Role
		opensMetadata bool
		sandbox       *descriptor.Egress
		want          string
	}{
		{who: "a program", role: sandbox.Program, want: "a.test open.test inner.test inner.listed.test"},
		{who: "its commands", role: sandbox.Shell, want: "a.test open.test inner.test inner.listed.test"},
		{who: "a program, with --allow-metadata", role: sandbox.Program, opensMetadata: true, want: strings.Join(hosts, " ")},
		{who: "a model", role: sandbox.Agent, opensMetadata: true, want: "a.test open.test inner.listed.test"},
		{who: "an open sandbox", role: sandbox.Agent, sandbox: &descriptor.Egress{Level: "full"}, want: "a.test open.test inner.listed.test"},
		{who: "a narrowed sandbox", role: sandbox.Agent, sandbox: &descriptor.Egress{Level: "custom", Allow: hosts[2:]}, want: "inner.listed.test"},
	} {
		w := &world{opensMetadata: c.opensMetadata}
		rules := w.rules(t, "full", "inner.listed.test", "meta.test")
		if c.sandbox != nil {
			rules, _ = rules.ForSandbox(*c.sandbox)
		}
		var reached []string
		for _, host := range hosts {
			_, err := rules.Leave(t.Context(), c.role, host, 80)
			if dialled := errors.Is(err, errNoted); dialled != rules.Admits(c.role, host, 80) {
				t.Errorf("%s: Admits and Leave differ about %s", c.who, host)
			} else if dialled {
				reached = append(reached, host)
			}
		}
		if got := strings.Join(reached, " "); got != c.want {
			t.Errorf("%s reaches %s, want %s", c.who, got, c.want)
		}
	}
}
