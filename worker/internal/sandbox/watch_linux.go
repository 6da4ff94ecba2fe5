package sandbox

import (
	"maps"
	"net/netip"
	"os"
	"slices"
)

const dnsPort = 53

// observe answers a connect() in a cell that shares the host's network. It changes no call.
func (c *cell) observe(call connectCall) error {
	if seen, mark, wanted := c.watcherOf(call); wanted {
		c.tell(seen, mark, call.to.Addr().String(), call.to.Port(), c.leadsOut(call.to))
	}
	return errCarryOn
}

// reportConnect tells the watcher of a connection in an isolated cell.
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
	if !to.Addr().IsLoopback() && !to.Addr().IsUnspecified() {
		return true
	}
	c.mu.Lock()
	offered := slices.Contains(c.offered, to.Port())
	c.mu.Unlock()
	if offered || slices.Contains(c.Ports(), to.Port()) {
		return false
	}
	return slices.Contains(slices.Collect(maps.Values(listeners())), to.Port())
}

// watcherOf says whether anybody wants to hear of a call.
func (c *cell) watcherOf(call connectCall) (seen func(Connect), mark string, wanted bool) {
	w := c.watcher.Load()
	if w == nil || call.to.Port() == dnsPort {
		return nil, "", false
	}
	line, role := c.ancestry(call.pid)
	mark, wanted = c.nearestMark(line)
	return *w, mark, wanted || role == Program && len(line) == 1 && !call.mainThread
}

func (c *cell) nearestMark(ancestry []int) (mark string, ok bool) {
	for _, pid := range ancestry {
		if mark, ok := c.markOf(pid); ok {
			return mark, true
		}
	}
	return "", false
}

// ancestry lists a process and then its ancestors within its sandbox. It is empty for an agent's process.
func (c *cell) ancestry(pid int) ([]int, Role) {
	roots := map[int]Role{}
	c.mu.Lock()
	for _, t := range c.trees {
		if b, supervised := t.(*box); !supervised {
			roots[t.root()] = Program
		} else if b == c.boxes[Shell] {
			roots[t.root()] = Shell
		}
	}
	c.mu.Unlock()

	// Only a process that forks without end could outlast this many steps.
	const maxSteps = 1000
	line := []int{pid}
	for range maxSteps {
		parent, err := statusField(line[len(line)-1], "PPid")
		switch role, isRoot := roots[parent]; {
		case err != nil && len(line) > 1:
			line = line[:len(line)-1] // That ancestor has just ended, so its child has a new parent.
		case err != nil || parent == 0 || parent == os.Getpid():
			return nil, Agent
		case isRoot:
			return line, role
		default:
			line = append(line, parent)
		}
	}
	return nil, Agent
}
