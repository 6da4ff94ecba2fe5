package sandbox

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

func (c *cell) Marks(variable string) map[string]bool {
	marks, servers := map[string]bool{}, slices.Collect(maps.Values(c.servers()))
	for _, pid := range c.processes() {
		if mark, ok := startedWith(pid, variable); ok {
			marks[mark] = marks[mark] || slices.Contains(servers, pid)
		}
	}
	return marks
}

func (c *cell) KillMarked(variable, mark string) {
	const pause, tries = 10 * time.Millisecond, 100
	for range tries {
		marked := slices.DeleteFunc(c.processes(), func(pid int) bool {
			its, ok := startedWith(pid, variable)
			return !ok || its != mark
		})
		if len(marked) == 0 {
			return
		}
		for _, pid := range marked {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended.
		}
		time.Sleep(pause)
	}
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
