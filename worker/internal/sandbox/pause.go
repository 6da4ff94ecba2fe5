package sandbox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/worker/internal/pauses"
)

// pauseState is whether a cell is paused, and for how long it has been.
type pauseState struct {
	// starting is shared by the calls of Start, so that a pause misses no new process.
	starting sync.RWMutex

	mu sync.Mutex
	// resumed is set during a pause, and closed at its end.
	resumed chan struct{}
	since   time.Time
	total   time.Duration
}

// beginStart returns when the cell is not paused, and keeps it so until end is called.
func (p *pauseState) beginStart(ctx context.Context) (end func(), err error) {
	for {
		p.starting.RLock()
		p.mu.Lock()
		resumed := p.resumed
		p.mu.Unlock()
		if resumed == nil {
			return p.starting.RUnlock, nil
		}
		p.starting.RUnlock()
		select {
		case <-resumed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *cell) Pause() (resume func()) {
	p := &c.pause
	p.starting.Lock()
	p.mu.Lock()
	p.resumed, p.since = make(chan struct{}), time.Now()
	p.mu.Unlock()
	p.starting.Unlock()
	c.signalAll(syscall.SIGSTOP)
	return func() {
		c.signalAll(syscall.SIGCONT)
		p.mu.Lock()
		defer p.mu.Unlock()
		close(p.resumed)
		p.resumed = nil
		p.total += time.Since(p.since)
	}
}

func (c *cell) PausedFor() time.Duration {
	c.pause.mu.Lock()
	defer c.pause.mu.Unlock()
	if c.pause.resumed != nil {
		return c.pause.total + time.Since(c.pause.since)
	}
	return c.pause.total
}

// WithTimeout is context.WithTimeoutCause on a clock that stands still while the cell is paused.
func WithTimeout(ctx context.Context, cell Cell, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	return pauses.WithTimeout(ctx, cell.PausedFor, timeout, cause)
}

// signalAll spares the supervisors, which must go on answering the worker.
func (c *cell) signalAll(signal syscall.Signal) {
	c.mu.Lock()
	closed, boxes := c.closed, maps.Clone(c.boxes)
	c.mu.Unlock()
	if closed {
		return
	}
	// Without /proc, as on macOS, the commands' groups are all that is known.
	spared := []int{c.keeper}
	for _, b := range boxes {
		if !b.killed.Load() {
			spared = append(spared, b.root())
			_ = (&boxed{box: b, group: everyGroup}).Signal(signal) // A box that does not answer is killed.
		}
	}
	// A process may fork before its signal arrives, so the walk is repeated until it finds no new one.
	const maxWalks = 100
	signalled := map[int]bool{}
	for walks, found := 0, true; found && walks < maxWalks; walks++ {
		found = false
		for _, pid := range c.processes() {
			if !signalled[pid] && !slices.Contains(spared, pid) {
				signalled[pid], found = true, true
				_ = syscall.Kill(pid, signal) // It may have ended.
			}
		}
	}
}
