package program

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	// markVariable says which call started a process, outside any step. For a
	// command it is the entry's key, and for a spawn spawnMark and the program's line.
	markVariable  = "TRESTLE_CALL"
	spawnMark     = "spawn "
	lookupTimeout = 2 * time.Second
)

// connects follows where the program's other processes and threads connect to.
type connects struct {
	mu sync.Mutex
	// commands holds those that are running, by their marks.
	commands map[string]*destinations
	// thread is set once a worker thread has been started outside any step.
	thread *hostv1.UnrecordedCall
}

type destinations struct {
	ownPorts map[uint32]bool
	outside  bool
}

// follow notes a command's connections, until what it returns adds them to its outcome.
func (c *connects) follow(mark string) func(*journalv1.Outcome) {
	reached := &destinations{ownPorts: map[uint32]bool{}}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commands[mark] = reached
	return func(outcome *journalv1.Outcome) {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.commands, mark)
		outcome.OwnPorts, outcome.ReachedOut = slices.Sorted(maps.Keys(reached.ownPorts)), reached.outside
	}
}

func (c *connects) expectThread(call *hostv1.UnrecordedCall) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.thread = call
}

// attribute says who makes a connection, unless it is recorded with a command or is no effect.
func (c *connects) attribute(to sandbox.Connect) (who, line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	reached := c.commands[to.Mark]
	switch line, spawned := strings.CutPrefix(to.Mark, spawnMark); {
	case reached != nil && to.Own:
		reached.ownPorts[uint32(to.Port)] = true
	case reached != nil:
		reached.outside = true
	case spawned && !to.Own:
		return "a spawned process", line
	case to.Mark == "" && c.thread != nil && !to.Own:
		return "a worker thread", c.thread.GetLine()
	}
	return "", ""
}

// watchConnects reports whether the sandbox can see them.
func (p *Program) watchConnects(ctx context.Context) bool {
	return p.Process.Cell.WatchConnects(markVariable, func(to sandbox.Connect) {
		who, line := p.connects.attribute(to)
		if who == "" {
			return
		}
		what := who + " that connects to " + net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port)))
		call := &hostv1.UnrecordedCall{What: what, Host: p.repeatableName(ctx, to.Host), Port: uint32(to.Port), Line: line}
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
