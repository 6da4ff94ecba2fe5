package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

func (c *cell) Listens(port uint16) bool {
	// All of them, or a run could open the host's port by taking it at another address.
	own, others := c.countListeners(port)
	return own > 0 && others == 0
}

// countListeners counts the sockets that listen on a port of the host's network.
func (c *cell) countListeners(port uint16) (own, others int) {
	all := listeners("/proc/net")
	maps.DeleteFunc(all, func(_ string, at uint16) bool { return at != port })
	if len(all) == 0 {
		return 0, 0
	}
	sockets, _ := c.sockets()
	for socket := range all {
		if sockets[socket] {
			own++
		}
	}
	return own, len(all) - own
}

func (c *cell) Ports() []uint16 {
	sockets, holders := c.sockets()
	// Each process shows the tables of the cell's network, unless it has ended meanwhile.
	for _, dir := range holders {
		all := listeners(dir + "/net")
		if all == nil {
			continue
		}
		maps.DeleteFunc(all, func(socket string, _ uint16) bool { return !sockets[socket] })
		return slices.Compact(slices.Sorted(maps.Values(all)))
	}
	return nil
}

// sockets names the sockets that the cell's processes have open, and those processes' directories in /proc.
func (c *cell) sockets() (sockets map[string]bool, holders []string) {
	sockets = map[string]bool{}
	for _, pid := range c.processes() {
		dir, before := fmt.Sprint("/proc/", pid), len(sockets)
		for _, name := range openFiles(dir) {
			if strings.HasPrefix(name, "socket:") {
				sockets[name] = true
			}
		}
		if len(sockets) > before {
			holders = append(holders, dir)
		}
	}
	return sockets, holders
}

// openFiles names what a process in /proc has open.
func openFiles(dir string) []string {
	names, _ := filepath.Glob(dir + "/fd/*")
	for i, descriptor := range names {
		names[i], _ = os.Readlink(descriptor)
	}
	return names
}

// listeners returns the ports of a network's listening sockets, by the names that
// /proc gives those. It returns nil if dir does not hold the network's tables.
func listeners(dir string) map[string]uint16 {
	ports := map[string]uint16{}
	if err := readListeners(dir+"/tcp", ports); err != nil {
		return nil
	}
	_ = readListeners(dir+"/tcp6", ports) // The kernel may have no IPv6.
	return ports
}

func readListeners(table string, ports map[string]uint16) error {
	const local, state, inode, listening = 1, 3, 9, "0A"
	text, err := os.ReadFile(table)
	for line := range strings.Lines(string(text)) {
		if f := strings.Fields(line); len(f) > inode && f[state] == listening {
			_, digits, _ := strings.Cut(f[local], ":")
			port, _ := strconv.ParseUint(digits, 16, 16)
			ports["socket:["+f[inode]+"]"] = uint16(port)
		}
	}
	return err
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
