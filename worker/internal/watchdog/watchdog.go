// Package watchdog holds each run to its share of the worker's memory, disk and processes, with no privilege.
//
// Measuring a run takes a walk through /proc or through its files, which is too slow to do
// often for hundreds. But no run can have grown by more than the machine has. So the watchdog
// reads the machine's own counters many times a second, and measures a run only when
// their growth since its last measurement could have taken it past a limit.
package watchdog

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/procfs"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
)

const (
	// Tick is how often the machine's counters are read.
	Tick = 50 * time.Millisecond
	// A run's memory is measured at least this often, since its growth can hide behind what others free.
	firstMeasurement, slowestMeasurement = time.Second, 15 * time.Second
	// assumedMemory stands for a run that has yet to be measured.
	assumedMemory = 32 << 20
	// With this share of the worker's memory in runs, the largest must go.
	criticalShare = 0.92
)

// Limits are one run's. A limit of 0 is none.
type Limits struct {
	Memory, Disk, Tasks int64
}

// Watchdog serves one worker. It is safe for concurrent use.
type Watchdog struct {
	// Memory is the worker's, in bytes.
	Memory int64
	// Machine reads what the whole machine uses now.
	Machine func() Limits

	mu       sync.Mutex
	accounts map[*Account]bool
	// grown adds up every rise of the machine's counters, and last is their latest reading.
	grown, last Limits
}

// Run watches until ctx ends.
func (w *Watchdog) Run(ctx context.Context) {
	var measuring sync.WaitGroup
	defer measuring.Wait()
	for chore.Pause(ctx, Tick) {
		accounts, grown := w.read()
		for _, a := range accounts {
			if a.memoryIsDue(grown) {
				measuring.Go(panics.Guard(a.ctx, func() { a.measureMemory(grown) }))
			}
			if a.diskIsDue(grown) {
				measuring.Go(panics.Guard(a.ctx, func() { a.measureDisk(grown) }))
			}
		}
		w.relieve(accounts)
	}
}

func (w *Watchdog) read() ([]*Account, Limits) {
	now := w.Machine()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.last != (Limits{}) {
		w.grown.Memory += max(0, now.Memory-w.last.Memory)
		w.grown.Disk += max(0, now.Disk-w.last.Disk)
		w.grown.Tasks += max(0, now.Tasks-w.last.Tasks)
	}
	w.last = now
	return slices.Collect(maps.Keys(w.accounts)), w.grown
}

// relieve ends the largest run if all together, though each is within its limit, are about to exhaust the worker.
func (w *Watchdog) relieve(accounts []*Account) {
	var total, most int64
	var largest *Account
	for _, a := range accounts {
		if a.Part || a.failed.Load() {
			continue
		}
		used := a.Memory()
		total += used
		if used > most {
			largest, most = a, used
		}
	}
	if float64(total) <= criticalShare*float64(w.Memory) || largest == nil {
		return
	}
	if !largest.exact.Load() {
		largest.distrust()
		return
	}
	code := fault.Crashed // One of many small runs is not to blame, and goes on elsewhere or later.
	if most > w.Memory/4 {
		code = fault.OutOfMemory
	}
	largest.fail(fault.New(code, "the worker's %s of memory ran out, and this run had the most: %s", size(w.Memory), size(most)).
		WithHint("use less, or run it on a larger worker"))
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// ReadMachine returns a Machine for the disk that dir is on. Without /proc it knows only that disk.
func ReadMachine(dir string) func() Limits {
	proc, _ := procfs.NewDefaultFS()
	return func() (used Limits) {
		var fs syscall.Statfs_t
		if syscall.Statfs(dir, &fs) == nil {
			used.Disk = int64(fs.Blocks-fs.Bfree)*int64(fs.Bsize) + int64(fs.Files-fs.Ffree)*leastFileBytes //nolint:unconvert // Its type differs by system.
		}
		if info, err := proc.Meminfo(); err == nil {
			for _, bytes := range []*uint64{info.AnonPagesBytes, info.ShmemBytes} {
				used.Memory += int64(*cmp.Or(bytes, new(uint64)))
			}
		}
		load, _ := os.ReadFile("/proc/loadavg") // Its fourth field is "running/all".
		_, all, _ := strings.Cut(string(load), "/")
		_, _ = fmt.Sscan(all, &used.Tasks)
		return used
	}
}
