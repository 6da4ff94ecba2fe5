package program

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

const (
	// spawnVariable marks a child that was spawned outside any step. Its value is the program's line.
	spawnVariable = "TRESTLE_SPAWNED_AT"
	// maxUnrecorded is how many destinations of such effects an attempt tells apart.
	maxUnrecorded = 100
	lookupTimeout = 2 * time.Second
)

// unrecordedEffects are those that a restart would repeat.
type unrecordedEffects struct {
	entry *journal.Entry

	mu sync.Mutex
	// noted holds what waits for each record, by its destination.
	noted map[string]journal.Stored
}

func (p *Program) unrecordedEffect(ctx context.Context, call *hostv1.UnrecordedCall) (*hostv1.Reply, error) {
	if p.servers.has(call.GetHost(), uint16(call.GetPort())) {
		return new(hostv1.Reply), nil
	}
	return new(hostv1.Reply), p.noteUnrecorded(ctx, call)
}

// watchChildren reports whether the sandbox can tell when a spawned child connects out.
func (p *Program) watchChildren(ctx context.Context) bool {
	return p.Process.Cell.WatchConnects(spawnVariable, func(line, host string, port uint16) {
		destination := net.JoinHostPort(host, strconv.Itoa(int(port)))
		call := &hostv1.UnrecordedCall{What: "a spawned process that connects to " + destination, Host: p.repeatableName(ctx, host), Port: uint32(port), Line: line}
		_ = p.noteUnrecorded(ctx, call) // It fails only as the attempt ends.
	})
}

// repeatableName returns the name under which the descriptor lists an address, or else the host as it is.
func (p *Program) repeatableName(ctx context.Context, host string) string {
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return host
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, text := range p.Repeatable.Hosts {
		listed, _ := descriptor.ParseHost(text) // The descriptor has been checked.
		ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", listed.Name)
		if !listed.Below && slices.ContainsFunc(ips, func(found netip.Addr) bool { return found.Unmap() == ip }) {
			return listed.Name
		}
	}
	return host
}

// noteUnrecorded returns once the journal says that the run has had an effect which is not recorded.
func (p *Program) noteUnrecorded(ctx context.Context, call *hostv1.UnrecordedCall) error {
	u, repeatable := &p.unrecorded, p.Repeatable.Covers(call.GetHost(), uint16(call.GetPort()))
	destination := fmt.Sprint(call.GetHost(), " ", call.GetPort())
	u.mu.Lock()
	if len(u.noted) >= maxUnrecorded {
		destination = fmt.Sprint(repeatable)
	}
	stored := u.noted[destination]
	if stored == nil {
		label := p.Mask.Text(call.GetWhat())
		if call.GetLine() != "" {
			label += ", at " + abridge(p.Mask.Text(call.GetLine()))
		}
		stored = func(context.Context) error { return nil }
		if repeatable {
			p.notice("NOT_RECORDED", "This is not recorded, and would happen again after a restart, as `repeatable` allows: %s.", label)
		} else {
			p.notice("NOT_RECORDED", "This is not recorded, so after a restart a person is asked before the program starts again: %s. "+
				"Put it in a step(), or list its host under `repeatable` if it may happen twice.", label)
			p.Drain.Exempt()
			stored = u.entry.AddToThisRun(&journalv1.Record{Kind: &journalv1.Record_Started{Started: &journalv1.Started{Label: label}}}, true)
		}
		u.noted[destination] = stored
	}
	u.mu.Unlock()
	return stored(ctx)
}
