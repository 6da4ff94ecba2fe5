// Package egress decides which hosts an attempt may reach, and dials them.
//
// A host is judged by its name before it is looked up, so that a refused name
// carries nothing out, and then by the very address that is dialled.
package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// lookupTimeout bounds how long a process's connect() is held up.
const lookupTimeout = 10 * time.Second

var everywhere = []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}

// Rules are one attempt's, and the way out of its cell. They are safe for concurrent use.
type Rules struct {
	level string
	allow []descriptor.Host
	guard netguard.Guard
	// outer is set for a sandbox(), which is held to its run's rules as well.
	outer    *Rules
	refusals *refusals
	// writable is set if writes are refused, and lists where they are not.
	writable *Rules
}

// New returns the Rules of a descriptor. guard has the private ranges that the
// operator opens to models, and says whether programs may reach metadata addresses.
func New(egress descriptor.Egress, guard *netguard.Guard, emit func(*runnerv1.Event)) (*Rules, error) {
	r := &Rules{level: egress.Level, guard: *guard, refusals: &refusals{emit: emit, logged: map[[2]string]bool{}}}
	r.guard.Resolve = remembering(guard.Resolve)
	return r, r.parse(egress.Allow)
}

// ForSandbox returns rules that allow only what both r and egress do.
func (r *Rules) ForSandbox(egress descriptor.Egress) (*Rules, error) {
	inner := &Rules{level: egress.Level, outer: r, refusals: r.refusals}
	return inner, inner.parse(egress.Allow)
}

func (r *Rules) parse(allow []string) error {
	for _, text := range allow {
		host, err := descriptor.ParseHost(text)
		if err != nil {
			return err
		}
		r.allow = append(r.allow, host)
	}
	return nil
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

// match reports whether a host is allowed, and whether the rules name it, which lets it have
// a private address. Port 0 asks about any port.
func (r *Rules) match(host string, port uint16) (allowed, named bool) {
	host, allowed = canonical(host), !r.Restricted()
	for _, entry := range r.allow {
		switch {
		case entry.Port != 0 && port != 0 && entry.Port != port:
		case entry.Below && strings.HasSuffix(host, "."+entry.Name):
			// A list of all that may be reached has wildcards under which a stranger may own a name.
			allowed, named = true, !r.Restricted()
		case !entry.Below && canonical(entry.Name) == host:
			return true, true
		}
	}
	return allowed, named
}

// namesAddress reports whether a listed name leads to an address, which is all that a process on the host's network shows.
func (r *Rules) namesAddress(ctx context.Context, host string, port uint16) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && slices.ContainsFunc(r.allow, func(entry descriptor.Host) bool {
		if entry.Below || entry.Port != 0 && entry.Port != port {
			return false
		}
		ips, _ := r.guard.Resolve(ctx, "ip", entry.Name)
		return slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.Unmap() == address })
	})
}

// Admits implements sandbox.Way.
func (r *Rules) Admits(role sandbox.Role, host string, port uint16) bool {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	guard, err := r.guardOf(ctx, role, host, port)
	if err != nil {
		return false
	}
	_, err = guard.Addresses(ctx, host)
	if port == 0 { // A refusal can wait for the connection, and then name its port.
		return err == nil || errors.Is(err, netguard.ErrBarred)
	}
	return r.explain(ctx, role, host, port, err) == nil
}

// Leave implements sandbox.Way.
func (r *Rules) Leave(ctx context.Context, role sandbox.Role, host string, port uint16) (net.Conn, error) {
	guard, err := r.guardOf(ctx, role, host, port)
	if err != nil {
		return nil, err
	}
	conn, err := guard.DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	return conn, r.explain(ctx, role, host, port, err)
}

// guardOf judges a host by its name, and returns what judges its addresses.
func (r *Rules) guardOf(ctx context.Context, role sandbox.Role, host string, port uint16) (netguard.Guard, error) {
	if err := r.check(ctx, role, host, port); err != nil {
		return netguard.Guard{}, err
	}
	run := cmp.Or(r.outer, r)
	guard, own := run.guard, role != sandbox.Agent
	_, named := run.match(host, port)
	if named || !run.Restricted() && (own || run.namesAddress(ctx, host, port)) {
		guard.Allow = everywhere
	}
	guard.Metadata = guard.Metadata && own
	return guard, nil
}

func (r *Rules) check(ctx context.Context, role sandbox.Role, host string, port uint16) error {
	if allowed, _ := r.match(host, port); allowed && r.outer != nil {
		return r.outer.check(ctx, role, host, port)
	} else if allowed {
		return nil
	}
	reason := `the workflow's egress is "none"`
	if r.outer != nil {
		reason = `the sandbox's network does not allow it; add its name to network.allow, or set network.preset to "open"`
	} else if r.level != "none" {
		reason = "the workflow's egress.allow does not list it"
		if others, _ := r.match(host, 0); others {
			reason += " with port " + strconv.Itoa(int(port))
		}
	}
	return r.refusals.add(ctx, role, host, reason)
}

// explain logs a guard's refusal, with the line that would open the host. Other errors pass.
func (r *Rules) explain(ctx context.Context, role sandbox.Role, host string, port uint16, err error) error {
	if !errors.Is(err, netguard.ErrBarred) {
		return err
	}
	entry := net.JoinHostPort(canonical(host), strconv.Itoa(int(port)))
	reason := fmt.Sprintf("it is not a public address; to open it, add %q to egress.allow in the descriptor", entry)
	switch run := cmp.Or(r.outer, r); {
	case errors.Is(err, netguard.ErrMetadata):
		reason = "it is a cloud's metadata address, which only the worker's --allow-metadata opens, and never to a model"
	case len(run.allow) == 0:
		reason = fmt.Sprintf(`it is not a public address; to open it, add "egress": {"level": "full", "allow": [%q]} to the descriptor`, entry)
	}
	return r.refusals.add(ctx, role, host, reason)
}
