package program

import (
	"context"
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
	// spawnMark and the program's line are the mark of a spawned process. That of a command is its entry's key.
	spawnMark     = "spawn "
	lookupTimeout = 2 * time.Second
)

// connects follows where the program's other processes and threads connect to.
type connects struct {
	// watched is set before the program starts. If it is false, warnUnwatched says so once.
	watched       bool
	warnUnwatched sync.Once

	mu sync.Mutex
	// commands holds the outcomes of those that are running, by their marks.
	commands map[string]*journalv1.Outcome
	// relayed says that something which outlives its call has connected out, and so may pass on what a command sends it.
	relayed bool
	// thread is set once a worker thread has been started outside any step.
	thread *hostv1.UnrecordedCall
}

// follow notes a command's connections, until what it returns completes its outcome with them.
func (c *connects) follow(mark string, outcome *journalv1.Outcome) (end func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commands[mark] = outcome
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.commands, mark)
		c.relayed = c.relayed || outcome.GetAgain() && outcome.GetReachedOut()
		outcome.ReachedOut = outcome.GetReachedOut() || c.relayed && outcome.GetUsedServers()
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
	running := c.commands[to.Mark]
	if running != nil {
		running.UsedServers, running.ReachedOut = running.UsedServers || to.Own, running.ReachedOut || !to.Own
	}
	if running != nil || to.Own || to.Mark == "" && c.thread == nil {
		return "", ""
	}
	c.relayed = true
	if line, spawned := strings.CutPrefix(to.Mark, spawnMark); spawned {
		return "a spawned process", line
	} else if to.Mark == "" {
		return "a worker thread", c.thread.GetLine()
	}
	return "a command's background process", ""
}

// watchConnects reports whether the sandbox can see them.
func (p *Program) watchConnects(ctx context.Context) bool {
	return p.Process.Cell.WatchConnects(func(to sandbox.Connect) {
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
