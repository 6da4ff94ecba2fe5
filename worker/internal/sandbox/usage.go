package sandbox

import (
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Usage is what the processes of a cell hold at one moment. It is all 0 without /proc.
type Usage struct {
	// Memory leaves out the files that they have mapped, which the kernel can read again.
	Memory int64
	// Deleted is the size of the files on the workspace's disk that they hold open, and that have no name.
	Deleted int64
	// Tasks counts their threads.
	Tasks int64
}

// processes lists the cell's living processes as the host numbers them, each before its children.
func (c *cell) processes() []int {
	pids := []int{c.keeper}
	if c.keeper == 0 {
		c.mu.Lock()
		for _, t := range c.trees {
			pids = append(pids, t.root())
		}
		c.mu.Unlock()
	}
	pids = slices.DeleteFunc(pids, func(pid int) bool { return pid == 0 })
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children(fmt.Sprint("/proc/", pids[i]))...)
	}
	return pids
}

// stats leaves out the processes that end meanwhile.
func (c *cell) stats() (all []procfs.ProcStat) {
	proc, _ := procfs.NewDefaultFS() // With no /proc there are no processes to ask about.
	for _, pid := range c.processes() {
		if p, err := proc.Proc(pid); err == nil {
			if stat, err := p.Stat(); err == nil {
				all = append(all, stat)
			}
		}
	}
	return all
}

func (c *cell) Activity() (processor time.Duration, runnable bool) {
	const tick = 10 * time.Millisecond
	for _, stat := range c.stats() {
		processor += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
		runnable = runnable || stat.State == "R" || stat.State == "D"
	}
	return processor, runnable
}

func (c *cell) Usage(exact bool) (u Usage) {
	proc, _ := procfs.NewDefaultFS() // As in stats.
	var mappedShared, unnamedShared int64
	unnamed := map[[2]uint64]bool{}
	for _, pid := range c.processes() {
		p, err := proc.Proc(pid)
		if err != nil {
			continue
		}
		status, _ := p.NewStatus() // It may have ended.
		stat, _ := p.Stat()
		private, shared := int64(status.RssAnon), int64(status.RssShmem)
		if exact { // Processes that were forked from one share its pages, and each is charged only its part.
			if rollup, err := p.ProcSMapsRollup(); err == nil {
				private = min(private, int64(rollup.Pss))
				shared = min(shared, int64(rollup.Pss)-private)
			}
		}
		u.Memory, mappedShared, u.Tasks = u.Memory+private+int64(status.VmSwap), mappedShared+shared, u.Tasks+int64(stat.NumThreads)
		for name, file := range openFiles(pid) {
			if id := [2]uint64{uint64(file.Dev), file.Ino}; file.Nlink == 0 && !unnamed[id] { //nolint:unconvert // Its type differs by system.
				unnamed[id] = true
				if target, _ := os.Readlink(name); strings.HasPrefix(target, "/memfd:") {
					unnamedShared += file.Blocks * blockBytes
				} else if !strings.HasPrefix(target, "/dev/") {
					u.Deleted += file.Blocks * blockBytes
				}
			}
		}
	}
	// What is mapped is mostly those same files.
	u.Memory += max(mappedShared, unnamedShared+c.sharedMemoryFiles())
	return u
}

const blockBytes = 512

// openFiles yields the regular files that a process has open, each with its link in /proc.
func openFiles(pid int) iter.Seq2[string, *syscall.Stat_t] {
	return func(yield func(string, *syscall.Stat_t) bool) {
		dir := fmt.Sprintf("/proc/%d/fd/", pid)
		entries, _ := os.ReadDir(dir) // It may have ended.
		for _, entry := range entries {
			if info, err := os.Stat(dir + entry.Name()); err == nil && info.Mode().IsRegular() && !yield(dir+entry.Name(), info.Sys().(*syscall.Stat_t)) {
				return
			}
		}
	}
}

// sharedMemoryFiles measures the /dev that bubblewrap gives each of a cell's trees, whose files lie in memory.
func (c *cell) sharedMemoryFiles() (bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.trees {
		var fs syscall.Statfs_t
		if c.ownDev && syscall.Statfs(fmt.Sprintf("/proc/%d/root/dev", t.root()), &fs) == nil {
			bytes += int64(fs.Blocks-fs.Bfree) * int64(fs.Bsize) //nolint:unconvert // Its type differs by system.
		}
	}
	return bytes
}
