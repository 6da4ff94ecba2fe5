// Package slots bounds how many of a worker's attempts are at work. One that
// waits gives up its slot, and gets the next free one before any new run does.
package slots

import (
	"context"
	"sync"
)

// Slots is safe for concurrent use.
type Slots struct {
	size int

	mu                   sync.Mutex
	used, idle, resuming int
	changed              chan struct{}
}

// New returns size free slots.
func New(size int) *Slots { return &Slots{size: size, changed: make(chan struct{})} }

// Count returns how many attempts are at work, and how many wait.
func (s *Slots) Count() (used, waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used, s.idle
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

// AwaitRoom returns when a new run may be claimed. It reserves nothing, as a
// claim may wait long, so a resumed attempt can put the worker one over.
func (s *Slots) AwaitRoom(ctx context.Context) error {
	return s.until(ctx, func() bool { return s.used+s.resuming < s.size })
}

// Slot is one attempt's. Its methods must not be called concurrently.
type Slot struct {
	s    *Slots
	held bool
}

// Take gives a claimed run its slot.
func (s *Slots) Take() *Slot {
	s.change(func() { s.used++ })
	return &Slot{s, true}
}

// Yield gives up a held slot for a wait.
func (t *Slot) Yield() {
	t.s.change(func() { t.s.used, t.s.idle, t.held = t.s.used-1, t.s.idle+1, false })
}

// Regain waits for a slot after Yield.
func (t *Slot) Regain(ctx context.Context) error {
	s := t.s
	s.change(func() { s.resuming++ })
	defer s.change(func() { s.resuming-- })
	return s.until(ctx, func() bool {
		if t.held = s.used < s.size; t.held {
			s.used, s.idle = s.used+1, s.idle-1
		}
		return t.held
	})
}

// Close ends the attempt's part.
func (t *Slot) Close() {
	t.s.change(func() {
		if t.held {
			t.s.used--
		} else {
			t.s.idle--
		}
	})
}
