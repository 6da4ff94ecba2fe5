package attempt

import (
	"cmp"
	"context"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/slots"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

// Resources are the operator's defaults and ceilings for one run. A disk of 0 has no
// ceiling, and by default half of what is free once the workspace is restored.
type Resources struct {
	Memory, MaxMemory, Disk, MaxDisk int64
	// Tasks is 0 where the kernel limits a run's processes.
	Tasks int64
	// Compute holds for a run with no max_compute_seconds.
	Compute time.Duration
}

// Slot is the attempt's share of its worker.
type Slot interface {
	wait.Slot
	Follow(slots.Use)
}

// diskOf is the limit of a run whose workspace has been restored to dir. What it was given does not count against the default.
func (r Resources) diskOf(asked, restored int64, dir string) int64 {
	var fs syscall.Statfs_t
	if limit := cmp.Or(asked, r.Disk); limit > 0 || syscall.Statfs(dir, &fs) != nil {
		return cmp.Or(limit, r.MaxDisk)
	}
	limit := restored + int64(fs.Bavail)*int64(fs.Bsize)/2 //nolint:unconvert // Its type differs by system.
	return min(limit, cmp.Or(r.MaxDisk, limit))
}

func (r Resources) check(memory, disk int64) error {
	tooMuch := func(field string, asked, ceiling int64) error {
		return fault.New(fault.LimitExceeded, "the workflow's resources.%s is %s, and this worker gives a run at most %s",
			field, humanize.IBytes(uint64(asked)), humanize.IBytes(uint64(ceiling))).
			WithHint("ask for less, use runs_on to pick a larger worker, or have the operator raise --max-run-%s", field)
	}
	switch {
	case memory > 0 && runtime.GOOS != "linux":
		return fault.New(fault.Unsupported, "resources.memory can be enforced only on Linux").WithHint("run the workflow there, or leave the field out")
	case memory > r.MaxMemory:
		return tooMuch("memory", memory, r.MaxMemory)
	case r.MaxDisk > 0 && disk > r.MaxDisk:
		return tooMuch("disk", disk, r.MaxDisk)
	}
	return nil
}

// spoolDir holds the long output of commands. The run cannot reach it, but it counts as the run's.
func (a *attempt) spoolDir() string {
	return filepath.Join(filepath.Dir(a.process.Dirs.Workspace), "spool")
}

func (a *attempt) watch(ctx context.Context, memory int64) *watchdog.Account {
	limits := watchdog.Limits{Memory: cmp.Or(memory, a.Resources.Memory), Tasks: a.Resources.Tasks}
	dirs := []string{a.process.Dirs.Workspace, a.process.Dirs.Temp, a.spoolDir()}
	for _, m := range a.mounts {
		if m.Writable {
			dirs = append(dirs, m.Path)
		}
	}
	return a.Watchdog.Open(ctx, watchdog.Subject{Limits: limits, Usage: a.cells.usage, Dirs: dirs, Fail: a.killAll})
}

// killAll does not wait for a sandbox() to be closed in its turn, as its processes may be growing fast.
func (a *attempt) killAll(why error) {
	a.kill(why)
	for _, cell := range a.cells.list() {
		go cell.Close() //nolint:errcheck // The removal of the run's directories reports what would not die.
	}
}

// limitSandbox holds the cell of a sandbox() to its own resources, as well as to the run's.
func (a *attempt) limitSandbox(ctx context.Context, cell sandbox.Cell, asked descriptor.Resources) (end func(), err error) {
	memory, disk := asked.Bytes()
	if err := a.Resources.check(memory, disk); err != nil || memory+disk == 0 {
		return func() {}, err
	}
	subject := a.account.Subject
	subject.Limits, subject.Usage, subject.Part = watchdog.Limits{Memory: memory}, cell.Usage, true
	part := a.Watchdog.Open(ctx, subject)
	part.LimitDisk(disk, disk) // So that what is there already is measured once the disk grows.
	return part.Close, nil
}

// use tells the worker's slots what an attempt uses.
type use struct {
	*attempt
	// processor and records are what they were at the last look.
	processor time.Duration
	records   int64
}

func (u *use) Memory() int64 { return u.account.Memory() }

// Busy counts the journal's growth too, since a quick agent works the worker and not its own processes.
func (u *use) Busy() bool {
	processor, runnable := u.cells.activity()
	records := u.reporter.Records()
	// One tick may come from a timer, or from collecting garbage.
	const noise = 10 * time.Millisecond
	unknown := runtime.GOOS != "linux" // There is no /proc to ask.
	busy := unknown || runnable || processor-u.processor > noise || records > u.records
	u.processor, u.records = processor, records
	return busy
}
