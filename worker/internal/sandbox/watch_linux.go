package sandbox

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
)

const dnsPort = 53

// observe answers a connect() in a cell that shares the host's network. It changes no call.
func (c *cell) observe(call connectCall) error {
	if tell := c.watcherOf(call); tell != nil && c.leadsOut(call.to) {
		tell(call.to.Addr().String())
	}
	return errCarryOn
}

// reportConnect tells the watcher of a connection that is about to leave an isolated cell.
func (c *cell) reportConnect(call connectCall, host string) {
	if tell := c.watcherOf(call); tell != nil {
		tell(host)
	}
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

// watcherOf returns a function that reports the call, or nil if nobody wants to hear of it.
func (c *cell) watcherOf(call connectCall) func(host string) {
	w := c.watcher.Load()
	if w == nil || call.to.Port() == dnsPort {
		return nil
	}
	for _, pid := range c.ancestryInProgram(call.pid) {
		if value, ok := startedWith(pid, w.variable); ok {
			return func(host string) { w.seen(value, host, call.to.Port()) }
		}
	}
	return nil
}

// ancestryInProgram lists a process and then its ancestors within a Program's
// sandbox. It is empty for a process of another role.
func (c *cell) ancestryInProgram(pid int) []int {
	var roots []int
	c.mu.Lock()
	for _, t := range c.trees {
		if _, supervised := t.(*box); !supervised {
			roots = append(roots, t.root())
		}
	}
	c.mu.Unlock()

	// Only a process that forks without end could outlast this many steps.
	const maxSteps = 1000
	line := []int{pid}
	for range maxSteps {
		parent, err := statusField(line[len(line)-1], "PPid")
		switch {
		case err != nil && len(line) > 1:
			line = line[:len(line)-1] // That ancestor has just ended, so its child has a new parent.
		case err != nil || parent == 0 || parent == os.Getpid():
			return nil
		case slices.Contains(roots, parent):
			return line
		default:
			line = append(line, parent)
		}
	}
	return nil
}

// startedWith returns a variable of the environment that a process was started with.
func startedWith(pid int, variable string) (value string, ok bool) {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // It may have ended.
	for pair := range strings.SplitSeq(string(environment), "\x00") {
		if value, ok := strings.CutPrefix(pair, variable+"="); ok {
			return value, true
		}
	}
	return "", false
}
