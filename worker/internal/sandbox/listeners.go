package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

func (c *cell) Listens(port uint16) bool {
	// All of them, or a run could open the host's port by taking it at another address.
	others := listeners(port)
	if len(others) == 0 {
		return false
	}
	for _, pid := range c.processes() {
		for _, name := range openFiles(fmt.Sprint("/proc/", pid)) {
			delete(others, name)
		}
	}
	return len(others) == 0
}

// openFiles names what a process in /proc has open.
func openFiles(dir string) []string {
	names, _ := filepath.Glob(dir + "/fd/*")
	for i, descriptor := range names {
		names[i], _ = os.Readlink(descriptor)
	}
	return names
}

// listeners returns the host's sockets that listen on a port, as /proc names them. Without /proc there are none.
func listeners(port uint16) map[string]bool {
	const local, state, inode, listening = 1, 3, 9, "0A"
	sockets, suffix := map[string]bool{}, fmt.Sprintf(":%04X", port)
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > inode && f[state] == listening && strings.HasSuffix(f[local], suffix) {
				sockets["socket:["+f[inode]+"]"] = true
			}
		}
	}
	return sockets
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
