package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// hostListens reports whether any server listens on a port of the host's network.
func hostListens(port uint16) bool {
	return slices.Contains(slices.Collect(maps.Values(listeners())), port)
}

// listensOnHost reports whether a port of the host's network is the cell's, and nobody else's.
func (c *cell) listensOnHost(port uint16) bool {
	c.mu.Lock()
	offered := c.offered[port]
	c.mu.Unlock()
	if offered || c.isolated {
		return offered
	}
	// All of them, or a run could open the host's port by taking it at another address.
	others := listeners()
	maps.DeleteFunc(others, func(_ string, at uint16) bool { return at != port })
	if len(others) == 0 {
		return false
	}
	for _, pid := range c.processes() {
		for _, name := range openSockets(pid) {
			delete(others, name)
		}
	}
	return len(others) == 0
}

func (c *cell) Ports() []uint16 { return slices.Sorted(maps.Keys(c.servers())) }

// servers returns a process of the cell's for each port on which any listens.
func (c *cell) servers() map[uint16]int {
	pids := map[uint16]int{}
	// The kernel takes some 10 ms to write its tables, so they serve only where we may not ask a socket
	// itself. A cell is never isolated there, so the host's tables are the right ones.
	tables := sync.OnceValue(listeners)
	for _, pid := range c.processes() {
		for fd, name := range openSockets(pid) {
			port, err := listeningPort(pid, fd)
			if err != nil {
				port = tables()[name]
			}
			if port != 0 {
				pids[port] = pid
			}
		}
	}
	return pids
}

// openSockets names the sockets of a process as /proc does, by their descriptors.
func openSockets(pid int) map[int]string {
	sockets, dir := map[int]string{}, fmt.Sprintf("/proc/%d/fd/", pid)
	entries, _ := os.ReadDir(dir) // It may have ended.
	for _, entry := range entries {
		if name, _ := os.Readlink(dir + entry.Name()); strings.HasPrefix(name, "socket:") {
			fd, _ := strconv.Atoi(entry.Name())
			sockets[fd] = name
		}
	}
	return sockets
}

// listeners returns the ports of the host's listening sockets, by their names in /proc. Without /proc there are none.
func listeners() map[string]uint16 {
	const local, state, inode, listening = 1, 3, 9, "0A"
	ports := map[string]uint16{}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > inode && f[state] == listening {
				_, digits, _ := strings.Cut(f[local], ":")
				port, _ := strconv.ParseUint(digits, 16, 16)
				ports["socket:["+f[inode]+"]"] = uint16(port)
			}
		}
	}
	return ports
}

// children lists the children of a process in /proc, including those that left their group.
func children(dir string) (pids []int) {
	lists, _ := filepath.Glob(dir + "/task/*/children")
	for _, list := range lists {
		pids = append(pids, readPIDs(list)...)
	}
	return pids
}

func readPIDs(file string) (pids []int) {
	text, _ := os.ReadFile(file)
	for field := range strings.FieldsSeq(string(text)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}
