package sandbox

import (
	"fmt"
	"hash/maphash"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A mark says which call started a process. The Program gives its children one in markVariable.
// A daemon may overwrite its variables, as Redis does, so wherever the worker can, it puts
// the mark's number in a limit that is inherited; see markChildren.

// markVariable holds the mark of a child of the Program's.
const markVariable = "TRESTLE_CALL"

var markSeed = maphash.MakeSeed()

// numberOf returns a mark's number, which is far above those that a supervisor counts out.
func (c *cell) numberOf(mark string) uint64 {
	number := maphash.String(markSeed, mark)>>2 | 1<<61
	c.marks.Store(number, mark)
	return number
}

func (c *cell) markOf(pid int) (mark string, ok bool) {
	if known, ok := c.marks.Load(markNumber(pid)); ok {
		return known.(string), true
	}
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // It may have ended.
	for pair := range strings.SplitSeq(string(environment), "\x00") {
		if mark, ok := strings.CutPrefix(pair, markVariable+"="); ok {
			return mark, true
		}
	}
	return "", false
}

func (c *cell) marked(mark string) []int {
	return slices.DeleteFunc(c.processes(), func(pid int) bool {
		its, ok := c.markOf(pid)
		return !ok || its != mark
	})
}

func (c *cell) FollowChild(mark string) (leftRunning func() bool) {
	before := c.besideProgram()
	// Where a supervisor has started the Program, its number tells its orphans from other processes.
	var family []uint64
	for _, pid := range before {
		family = append(family, markNumber(pid))
	}
	return func() bool {
		for _, orphan := range c.besideProgram() {
			its, marked := c.markOf(orphan)
			if its == mark || !marked && !slices.Contains(before, orphan) && slices.Contains(family, markNumber(orphan)) {
				setMarkNumber(orphan, c.numberOf(mark))
			}
		}
		return len(c.marked(mark)) > 0
	}
}

// besideProgram lists the children of the process that started the Program, and adopts its orphans.
func (c *cell) besideProgram() []int {
	parent := c.keeper
	c.mu.Lock()
	if parent == 0 && len(c.trees) > 0 {
		parent = c.trees[0].root()
	}
	c.mu.Unlock()
	return children(fmt.Sprint("/proc/", parent))
}

func (c *cell) Marks() map[string]bool {
	marks, servers := map[string]bool{}, slices.Collect(maps.Values(c.servers()))
	for _, pid := range c.processes() {
		if mark, ok := c.markOf(pid); ok {
			marks[mark] = marks[mark] || slices.Contains(servers, pid)
		}
	}
	return marks
}

func (c *cell) KillMarked(mark string) {
	const pause, tries = 10 * time.Millisecond, 100
	for range tries {
		marked := c.marked(mark)
		if len(marked) == 0 {
			return
		}
		for _, pid := range marked {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended.
		}
		time.Sleep(pause)
	}
}
