// Package egress decides which hosts an attempt may reach, and dials them.
//
// A host is judged by its name before it is looked up, so that a refused name
// carries nothing out, and then by the very address that is dialled.
package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/report"
)

// maxLogged is how many different refusals an attempt logs.
const maxLogged = 100

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// Rules are one attempt's, and the way out of its cell. They are safe for concurrent use.
type Rules struct {
	level string
	allow []descriptor.Host
	guard *netguard.Guard
	emit  func(*runnerv1.Event)
	// outer is set for a sandbox(), which is held to its run's rules as well.
	outer *Rules

	mu     sync.Mutex
	logged map[[2]string]bool
}

// New returns the Rules of a descriptor. guard has the private ranges that the operator allows.
func New(egress descriptor.Egress, guard *netguard.Guard, emit func(*runnerv1.Event)) (*Rules, error) {
	r := &Rules{level: egress.Level, guard: guard, emit: emit, logged: map[[2]string]bool{}}
	for _, text := range egress.Allow {
		host, err := descriptor.ParseHost(text)
		if err != nil {
			return nil, err
		}
		r.allow = append(r.allow, host)
	}
	return r, nil
}

// ForSandbox returns rules that allow only what both r and egress do, and no private address.
func (r *Rules) ForSandbox(egress descriptor.Egress) (*Rules, error) {
	guard := *r.guard
	guard.Allow = nil
	inner, err := New(egress, &guard, r.emit)
	if err == nil {
		inner.outer = r
	}
	return inner, err
}

// Restricted reports whether the attempt needs a network of its own.
func (r *Rules) Restricted() bool { return r.level != "full" }

// canonical spells a host in one way. Inside a cell, localhost arrives as its address.
func canonical(host string) string {
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.Unmap().String()
	}
	if host == "127.0.0.1" || host == "::1" {
		return "localhost"
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// match reports whether a host is allowed, and whether by its own name. Port 0 asks about any port.
func (r *Rules) match(host string, port uint16) (allowed, named bool) {
	host, allowed = canonical(host), !r.Restricted()
	for _, entry := range r.allow {
		switch {
		case entry.Port != 0 && port != 0 && entry.Port != port:
		case entry.Below:
			allowed = allowed || strings.HasSuffix(host, "."+entry.Name)
		case canonical(entry.Name) == host:
			return true, true
		}
	}
	return allowed, false
}

// Admits implements sandbox.Way.
func (r *Rules) Admits(host string, port uint16) bool {
	if _, own := loopback(host); own { // The cell has its own, so nothing is refused.
		allowed, _ := r.match(host, port)
		return allowed && r.outer == nil
	}
	return r.check(context.Background(), host, port) == nil
}

// Leave implements sandbox.Way.
func (r *Rules) Leave(ctx context.Context, host string, port uint16) (net.Conn, error) {
	return r.connect(ctx, host, port, r.guard.Dial)
}

func (r *Rules) check(ctx context.Context, host string, port uint16) error {
	if allowed, _ := r.match(host, port); allowed && r.outer != nil {
		return r.outer.check(ctx, host, port)
	} else if allowed {
		return nil
	}
	reason := `the workflow's egress is "none"`
	if r.outer != nil {
		reason = "the sandbox's network does not allow it"
	} else if r.level != "none" {
		reason = "the workflow's egress.allow does not list it"
		if others, _ := r.match(host, 0); others {
			reason += " with port " + strconv.Itoa(int(port))
		}
	}
	r.log(ctx, host, reason)
	return fmt.Errorf("%s is out of reach: %s", host, reason)
}

func (r *Rules) connect(ctx context.Context, host string, port uint16, dial dialer) (net.Conn, error) {
	if err := r.check(ctx, host, port); err != nil {
		return nil, err
	}
	guard := *r.guard
	guard.Dial = dial
	// Not so for a wildcard, under which a stranger may own a name.
	if _, named := r.match(host, port); named && r.outer == nil {
		guard.Allow = everywhere
	}
	conn, err := guard.DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	if errors.Is(err, netguard.ErrBarred) {
		r.log(ctx, host, "it is not a public address")
	}
	return conn, err
}

func (r *Rules) log(ctx context.Context, host, reason string) {
	method, _ := ctx.Value(methodKey{}).(string)
	key := [2]string{host, method + reason}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logged[key] || len(r.logged) > maxLogged {
		return
	}
	if r.logged[key] = true; len(r.logged) > maxLogged {
		r.emit(report.Notice("", "%d refused connections have been logged, which is the limit. The rest are refused without an event.", maxLogged))
		return
	}
	r.emit(&runnerv1.Event{Kind: &runnerv1.Event_EgressDenied{EgressDenied: &runnerv1.EgressDenied{Host: host, Method: method, Reason: reason}}})
}
