// Package pauses keeps the time that a program stands still from counting against its limits.
package pauses

import (
	"context"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
)

// Clock adds up the pauses of a program under a debugger. A nil Clock has none.
type Clock struct {
	reading func() time.Duration

	mu           sync.Mutex
	paused       bool
	since, total time.Duration
}

// New returns a Clock that measures each pause by how far a reading moves during it.
func New(reading func() time.Duration) *Clock { return &Clock{reading: reading} }

// Set begins or ends a pause.
func (c *Clock) Set(paused bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.reading()
	if c.paused {
		c.total += now - c.since
	}
	c.paused, c.since = paused, now
}

// Paused reports whether a pause is under way.
func (c *Clock) Paused() bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.paused
}

// PausedFor returns the length of all pauses so far.
func (c *Clock) PausedFor() time.Duration {
	if c == nil {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.paused {
		return c.total + c.reading() - c.since
	}
	return c.total
}

// Now is a time that stands still during pauses. It can be compared only with its like.
func (c *Clock) Now() time.Time { return time.Now().Add(-c.PausedFor()) }

// WithTimeout is context.WithTimeout by Now.
func (c *Clock) WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if c == nil {
		return context.WithTimeout(ctx, timeout)
	}
	return WithTimeout(ctx, c.PausedFor, timeout, context.DeadlineExceeded)
}

// AfterFunc is time.AfterFunc by Now.
func (c *Clock) AfterFunc(wait time.Duration, fn func()) (stop func() bool) {
	if c == nil {
		return time.AfterFunc(wait, fn).Stop
	}
	ctx, cancel := c.WithTimeout(context.Background(), wait)
	forget := context.AfterFunc(ctx, fn)
	return func() bool {
		defer cancel()
		return forget()
	}
}

// WithTimeout is context.WithTimeoutCause, put off by as much as pausedFor grows.
func WithTimeout(ctx context.Context, pausedFor func() time.Duration, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	const soonestLook = 20 * time.Millisecond
	ctx, cancel := context.WithCancelCause(ctx)
	deadline, pausedBefore := time.Now().Add(timeout), pausedFor()
	go func() {
		for left := timeout; left > 0; left = time.Until(deadline) + pausedFor() - pausedBefore {
			if !chore.Pause(ctx, max(left, soonestLook)) {
				return
			}
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(nil) }
}

type clockKey struct{}

// With gives a clock to all that is done under the context.
func With(ctx context.Context, c *Clock) context.Context {
	return context.WithValue(ctx, clockKey{}, c)
}

// Of returns the context's clock, or nil.
func Of(ctx context.Context) *Clock {
	c, _ := ctx.Value(clockKey{}).(*Clock)
	return c
}
