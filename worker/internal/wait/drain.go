package wait

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
)

// Drain brings an attempt to a point at which it can move to another worker
// with no call cut off. Set its fields before use. It is safe for concurrent use.
type Drain struct {
	// Begun ends when the worker starts to drain.
	Begun context.Context
	Waits *Tracker

	underWay        atomic.Int32
	exempt, holding atomic.Bool
}

// Begin notes a call that must be let finish, even while it waits.
func (d *Drain) Begin() (end func()) {
	d.underWay.Add(1)
	return func() { d.underWay.Add(-1) }
}

// Exempt lets the attempt go on for as long as it has work, since moving it would need a person.
func (d *Drain) Exempt() { d.exempt.Store(true) }

// Exempted reports whether Exempt has been called.
func (d *Drain) Exempted() bool { return d.exempt.Load() }

// UnderWay reports whether a call is open that must be let finish.
func (d *Drain) UnderWay() bool { return d.underWay.Load() > 0 }

// Holds reports whether a new call in a scope must wait for the next attempt.
// One within a step or a tool call is a part of a call that is under way.
func (d *Drain) Holds(scope string) bool {
	return d.Begun.Err() != nil && !d.exempt.Load() && (scope == "" || scope[0] == '/')
}

// Holding reports whether any call is being held.
func (d *Drain) Holding() bool { return d.holding.Load() }

// Hold waits for the end of the attempt, and returns its cause.
func (d *Drain) Hold(ctx context.Context) error {
	d.holding.Store(true)
	return d.Waits.Wait(ctx, Nap, time.Time{}, func() error {
		<-ctx.Done()
		return context.Cause(ctx)
	})
}

// AwaitIdle reports whether the attempt came to do nothing but wait, before ctx ended.
func (d *Drain) AwaitIdle(ctx context.Context) bool {
	// Several looks in a row, since the program may be between an answer and its next call.
	const looks = 5
	for idle := 0; idle < looks; {
		if !chore.Pause(ctx, settle) {
			return false
		}
		idle++
		if d.underWay.Load() > 0 || !d.Waits.onlyWaits() {
			idle = 0
		}
	}
	return true
}

func (t *Tracker) onlyWaits() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.working() && len(t.waits) > 0
}
