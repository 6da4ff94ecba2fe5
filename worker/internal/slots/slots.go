// Package slots decides which runs a worker has room for, by what its runs use.
//
// An attempt holds a slot while it uses a processor. One that only waits for a model or
// a server is found to be idle, and then holds nothing but memory. One that is suspended
// gives its slot up, and gets the next free one before any new run does.
package slots

import (
	"context"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
)

const (
	// A working attempt counts as idle if it did nothing for this long. An idle one is looked at less often.
	workingWindow, idleWindow = 150 * time.Millisecond, 2 * time.Second
)

// Config is a worker's limits.
type Config struct {
	// Size is the number of slots.
	Size int
	// MaxRuns bounds the attempts that are not suspended, and MaxWaiting the rest. Memory is in bytes. 0 is no bound.
	MaxRuns, MaxWaiting int
	Memory              int64
}

// Slots is safe for concurrent use.
type Slots struct {
	Config
	mu      sync.Mutex
	all     map[*Slot]bool
	changed chan struct{}
	// in counts the attempts by their state, working those by org, and suspended those by workflow.
	in                 [gone + 1]int
	working, suspended map[string]int
}

// New returns free slots.
func New(c Config) *Slots {
	return &Slots{Config: c, all: map[*Slot]bool{}, changed: make(chan struct{}), working: map[string]int{}, suspended: map[string]int{}}
}

type state int

const (
	working state = iota
	idle
	suspended
	resuming
	gone
)

// Use tells what an attempt uses.
type Use interface {
	// Busy reports whether it has wanted a processor since it was last asked.
	Busy() bool
	Memory() int64
}

// Slot is one attempt's. Its methods must not be called concurrently.
type Slot struct {
	s             *Slots
	org, workflow string
	// The lock of s guards these.
	state  state
	use    Use
	looked time.Time
}

// Count returns how many attempts are at work, and how many are not.
func (s *Slots) Count() (used, waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.in[working], len(s.all) - s.in[working]
}

func (s *Slots) change(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
	close(s.changed)
	s.changed = make(chan struct{})
}

// until calls done under the lock, again after each change, until it is true.
func (s *Slots) until(ctx context.Context, done func() bool) error {
	for {
		s.mu.Lock()
		ok, changed := done(), s.changed
		s.mu.Unlock()
		if ok {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// become needs the lock.
func (t *Slot) become(next state) {
	t.count(-1)
	t.state = next
	t.count(1)
}

func (t *Slot) count(step int) {
	add := func(counts map[string]int, key string) {
		counts[key] += step
		if counts[key] == 0 {
			delete(counts, key)
		}
	}
	t.s.in[t.state] += step
	switch t.state {
	case working:
		add(t.s.working, t.org)
	case suspended:
		add(t.s.suspended, t.workflow)
	}
}

// Take gives a claimed run its slot.
func (s *Slots) Take(org, workflow string) *Slot {
	t := &Slot{s: s, org: org, workflow: workflow, state: gone}
	s.change(func() {
		s.all[t] = true
		t.become(working)
	})
	return t
}

// Follow has the attempt judged by its use. Until then it counts as working.
func (t *Slot) Follow(use Use) {
	t.s.mu.Lock()
	defer t.s.mu.Unlock()
	t.use, t.looked = use, time.Now()
}

// Yield gives up the slot for a wait.
func (t *Slot) Yield() { t.s.change(func() { t.become(suspended) }) }

// Regain waits for a slot after Yield.
func (t *Slot) Regain(ctx context.Context) error {
	s := t.s
	s.change(func() { t.become(resuming) })
	defer s.change(func() {
		if t.state == resuming {
			t.become(suspended)
		}
	})
	return s.until(ctx, func() bool {
		if !s.capped(s.in[working]+s.in[idle]) && (s.in[working] < s.Size || s.mayOvertake(t.org)) {
			t.become(working)
			t.looked = time.Now()
		}
		return t.state == working
	})
}

// Close ends the attempt's part.
func (t *Slot) Close() {
	t.s.change(func() {
		delete(t.s.all, t)
		t.become(gone)
	})
}

// Watch finds out which attempts are idle, until ctx ends. It looks at none while there are slots for all.
func (s *Slots) Watch(ctx context.Context) {
	for chore.Pause(ctx, workingWindow/3) {
		for t, use := range s.due() {
			next := idle
			if use.Busy() {
				next = working
			}
			s.mu.Lock()
			t.looked = time.Now()
			changes := t.state < suspended && t.state != next
			s.mu.Unlock()
			if changes {
				s.change(func() {
					if t.state < suspended {
						t.become(next)
					}
				})
			}
		}
	}
}

func (s *Slots) due() map[*Slot]Use {
	s.mu.Lock()
	defer s.mu.Unlock()
	due := map[*Slot]Use{}
	if len(s.all)-s.in[suspended] < s.Size {
		return nil
	}
	for t := range s.all {
		since := time.Since(t.looked)
		if t.use != nil && (t.state == working && since >= workingWindow || t.state == idle && since >= idleWindow) {
			due[t] = t.use
		}
	}
	return due
}
