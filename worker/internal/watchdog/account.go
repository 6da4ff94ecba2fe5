package watchdog

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// leastFileBytes is charged for even an empty file, as a disk can run out of inodes too.
const leastFileBytes = 4 << 10

// Subject is what an Account watches.
type Subject struct {
	Limits
	// Usage measures its processes, and Dirs hold its files.
	Usage func(exact bool) sandbox.Usage
	Dirs  []string
	// Fail is called once, if it passes a limit. It must end its processes.
	Fail func(error)
	// Part marks a declarative sandbox, whose processes count in its run's account too.
	Part bool
}

// Account is what one run uses. It is safe for concurrent use, and a nil one allows all.
type Account struct {
	Subject
	ctx      context.Context
	watchdog *Watchdog
	// processes is their memory at the last measurement, and held what the worker keeps for the run.
	processes, held atomic.Int64
	// exact says that the measurement counted no page twice.
	exact, wantsExact, failed atomic.Bool

	mu           sync.Mutex
	tasks, files int64
	memory, disk gauge
}

// gauge is when something was measured last.
type gauge struct {
	// grown is what the machine had grown by then.
	grown     Limits
	measuring bool
	// next is the latest time for the memory, and the soonest for the disk.
	next time.Time
}

// Open starts to watch a subject. Close the account.
func (w *Watchdog) Open(ctx context.Context, s Subject) *Account {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := &Account{Subject: s, ctx: ctx, watchdog: w}
	a.memory, a.disk = gauge{grown: w.grown, next: time.Now().Add(firstMeasurement)}, gauge{grown: w.grown}
	a.processes.Store(min(assumedMemory, s.Memory/2))
	if w.accounts == nil {
		w.accounts = map[*Account]bool{}
	}
	w.accounts[a] = true
	return a
}

// Close ends the watch.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.failed.Store(true)
	a.watchdog.mu.Lock()
	defer a.watchdog.mu.Unlock()
	delete(a.watchdog.accounts, a)
}

// Memory is what the run uses, as far as that is known.
func (a *Account) Memory() int64 { return a.processes.Load() + a.held.Load() }

// LimitDisk sets the limit of the files. Those that are there already take about used.
func (a *Account) LimitDisk(limit, used int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.Disk, a.files = limit, used
}

func (a *Account) fail(why error) {
	if !a.failed.Swap(true) {
		a.Fail(why)
	}
}

func (a *Account) outOfMemory() error {
	who, field := "run", "resources.memory in its descriptor"
	if a.Part {
		who, field = "sandbox", "the sandbox's resources.memory"
	}
	message := fmt.Sprintf("the %s used %s of memory, and its limit is %s", who, size(a.Memory()), size(a.Limits.Memory))
	if held := a.held.Load(); held > a.Limits.Memory/10 {
		message += fmt.Sprintf("; %s of that was what the worker held for it: the inputs and results of its open calls, and the lists of its files", size(held))
	}
	return fault.New(fault.OutOfMemory, "%s", message).WithHint("use less at once, or raise %s", field)
}

// distrust asks for an exact measurement.
func (a *Account) distrust() { a.wantsExact.Store(true) }

func exceeds(used, limit int64) bool { return limit > 0 && used > limit }

func (a *Account) memoryIsDue(grown Limits) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	g := &a.memory
	growth := grown.Memory - g.grown.Memory
	due := exceeds(a.Memory()+growth, a.Limits.Memory) || exceeds(a.tasks+grown.Tasks-g.grown.Tasks, a.Tasks) ||
		exceeds(growth, a.watchdog.Memory/16) || a.wantsExact.Load() || time.Now().After(g.next)
	if !due || g.measuring || a.failed.Load() {
		return false
	}
	g.measuring = true
	return true
}

func (a *Account) measureMemory(grown Limits) {
	exact := a.wantsExact.Swap(false)
	u := a.Usage(exact)
	if !exact && exceeds(u.Memory+a.held.Load(), a.Limits.Memory) && !exceeds(u.Tasks, a.Tasks) {
		u, exact = a.Usage(true), true
	}
	a.processes.Store(u.Memory)
	a.exact.Store(exact)
	a.mu.Lock()
	a.tasks, a.memory = u.Tasks, gauge{grown: grown, next: time.Now().Add(slowestMeasurement)}
	a.mu.Unlock()
	if exceeds(u.Tasks, a.Tasks) {
		a.fail(fault.New(fault.LimitExceeded, "the run had %d processes and threads, and its limit is %d", u.Tasks, a.Tasks).
			WithHint("start fewer at once, or have the operator raise the worker's --max-processes"))
	} else if exceeds(a.Memory(), a.Limits.Memory) {
		a.fail(a.outOfMemory())
	}
}

func (a *Account) diskIsDue(grown Limits) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	g := &a.disk
	if !exceeds(a.files+grown.Disk-g.grown.Disk, a.Disk) || g.measuring || time.Now().Before(g.next) || a.failed.Load() {
		return false
	}
	g.measuring = true
	return true
}

func (a *Account) measureDisk(grown Limits) {
	began, used := time.Now(), a.Usage(false).Deleted
	linked := map[uint64]bool{}
	for _, dir := range a.Dirs {
		if root, err := os.OpenRoot(dir); err == nil { // What is gone takes no room.
			used += measure(root, linked)
			root.Close()
		}
	}
	a.mu.Lock()
	// A run with very many files, just under its limit, must not keep a processor busy.
	a.files, a.disk = used, gauge{grown: grown, next: time.Now().Add(2 * time.Since(began))}
	limit := a.Disk
	a.mu.Unlock()
	if exceeds(used, limit) {
		a.fail(fault.New(fault.OutOfDisk, "the run's files took %s, and its limit is %s", size(used), size(limit)).
			WithHint("remove what it no longer needs, in $TMPDIR too, or raise resources.disk in its descriptor; if its saved workspace is the cause, `trestle workspace rollback` or `reset` mends that"))
	}
}

// measure adds up the room that a directory's files take. linked holds those with several names that have been counted.
func measure(dir *os.Root, linked map[uint64]bool) (bytes int64) {
	const blockBytes = 512
	entries, _ := fs.ReadDir(dir.FS(), ".") // It may be changing.
	for _, entry := range entries {
		info, err := dir.Lstat(entry.Name())
		if err != nil {
			continue
		}
		stat := info.Sys().(*syscall.Stat_t)
		if stat.Nlink > 1 && !info.IsDir() {
			if linked[stat.Ino] {
				continue
			}
			linked[stat.Ino] = true
		}
		bytes += max(stat.Blocks*blockBytes, leastFileBytes)
		if info.IsDir() {
			filetree.Enter(dir, entry.Name(), func(inner *os.Root) { bytes += measure(inner, linked) })
		}
	}
	return bytes
}
