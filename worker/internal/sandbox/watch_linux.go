package sandbox

import (
	"net/netip"
	"os"
	"slices"
)

const dnsPort = 53

// observe tells the watcher of a connection on the host's network.
func (c *cell) observe(call connectCall) {
	if seen, mark, wanted := c.watcherOf(call); wanted {
		c.tell(seen, mark, call.to.Addr().String(), call.to.Port(), c.leadsOut(call.to))
	}
}

// reportConnect tells the watcher of a connection in the cell's own network.
func (c *cell) reportConnect(call connectCall, host string, leaves bool) {
	if seen, mark, wanted := c.watcherOf(call); wanted {
		c.tell(seen, mark, host, call.to.Port(), leaves)
	}
}

func (c *cell) tell(seen func(Connect), mark, host string, port uint16, leaves bool) {
	if !leaves {
		pid, listens := c.servers()[port]
		line, _ := c.ancestry(pid)
		if theirs, _ := c.nearestMark(line); !listens || theirs == mark {
			return
		}
	}
	seen(Connect{Mark: mark, Host: host, Port: port, Own: !leaves})
}

// leadsOut reports whether an address of the host's network can reach a server
// that is not the cell's. A loopback port on which nobody listens cannot, and a
// command that waits for the run's own server to start tries just that.
func (c *cell) leadsOut(to netip.AddrPort) bool {
	if !isLocal(to) {
		return true
	}
	c.mu.Lock()
	offered := c.offered[to.Port()]
	c.mu.Unlock()
	if offered || slices.Contains(c.Ports(), to.Port()) {
		return false
	}
	return hostListens(to.Port())
}

// watcherOf says whether anybody wants to hear of a call.
func (c *cell) watcherOf(call connectCall) (seen func(Connect), mark string, wanted bool) {
	w := c.watcher.Load()
	if w == nil || !c.intercepts || call.to.Port() == dnsPort {
		return nil, "", false
	}
	line, party := c.ancestry(call.pid)
	if party.Role == Agent {
		return nil, "", false
	}
	mark, wanted = c.nearestMark(line)
	return *w, mark, wanted || party.Role == Program && len(line) == 1 && !call.mainThread
}

func (c *cell) nearestMark(ancestry []int) (mark string, ok bool) {
	for _, pid := range ancestry {
		if mark, ok := c.markOf(pid); ok {
			return mark, true
		}
	}
	return "", false
}

// ancestry lists a process and then its ancestors within its sandbox, unless it is an agent's.
// One that cannot be placed has the least rights: it counts as an agent's, in no group.
func (c *cell) ancestry(pid int) ([]int, Party) {
	roots := map[int]Party{}
	c.mu.Lock()
	for _, t := range c.trees {
		roots[t.root()] = Party{Role: Program}
		if b, supervised := t.(*box); supervised {
			roots[t.root()] = b.party
		}
	}
	c.mu.Unlock()

	// Only a process that forks without end could outlast this many steps.
	const maxSteps = 1000
	line := []int{pid}
	for range maxSteps {
		parent, err := statusField(line[len(line)-1], "PPid")
		switch party, isRoot := roots[parent]; {
		case err != nil && len(line) > 1:
			line = line[:len(line)-1] // That ancestor has just ended, so its child has a new parent.
		case err != nil || parent == 0 || parent == os.Getpid():
			return nil, Party{Role: Agent}
		case isRoot && party.Role == Agent:
			return nil, party
		case isRoot:
			return line, party
		default:
			line = append(line, parent)
		}
	}
	return nil, Party{Role: Agent}
}
