package tries

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/pauses"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// grace is how long the work of a failed try has to stop.
const grace = time.Second

// ErrEnded is what the calls of a failed try get.
var ErrEnded = fault.New("TRY_ENDED", "the try that made this call has failed or timed out")

// Try is one run of a step's function or a slot's child. A nil Try stands for code that is in none.
type Try struct {
	outer *Try
	// deadline is zero for none. It is by the clock, which stands still while a debugger has the program paused.
	deadline time.Time
	clock    *pauses.Clock
	// failed ends when this try, or one around it, has.
	failed            context.Context
	succeeded, isLast atomic.Bool
	// open counts the work that has joined it or a try within it, and has not left.
	open atomic.Int64
}

type tryKey struct{}

// Of returns the innermost try that ctx belongs to.
func Of(ctx context.Context) *Try {
	t, _ := ctx.Value(tryKey{}).(*Try)
	return t
}

// Result is how a try ended.
type Result struct {
	// Err is ErrEnded if it TimedOut.
	Err      error
	TimedOut bool
	// StillRunning says that some of a failed try's work has outlasted its grace.
	StillRunning bool
	// IsLast says that no try may follow; see MakeLast.
	IsLast bool
}

// Run makes one try, which has until a deadline unless that is zero. fn must return once its context ends.
func Run(ctx context.Context, deadline time.Time, fn func(context.Context) error) Result {
	if !deadline.IsZero() && time.Until(deadline) <= 0 {
		return Result{Err: ErrEnded, TimedOut: true}
	}
	t, around := &Try{outer: Of(ctx), clock: pauses.Of(ctx)}, context.Background()
	if !deadline.IsZero() {
		t.deadline = deadline.Add(-t.clock.PausedFor())
	}
	if t.outer != nil {
		around = t.outer.failed
	}
	var fail context.CancelCauseFunc
	t.failed, fail = context.WithCancelCause(around)
	inner, leave := t.Join(ctx)
	expired := make(chan bool, 1)
	go func() {
		due := !deadline.IsZero() && t.awaitDeadline(inner)
		if due {
			fail(ErrEnded)
		}
		expired <- due
	}()
	result := Result{Err: fn(inner)}
	leave()
	if <-expired {
		result = Result{Err: ErrEnded, TimedOut: true}
	}
	if result.Err == nil {
		t.succeeded.Store(true)
		return result
	}
	fail(ErrEnded)
	result.IsLast = t.isLast.Load()
	for giveUp := t.clock.Now().Add(grace); t.open.Load() > 0 && t.clock.Now().Before(giveUp); {
		if !chore.Pause(ctx, grace/200) {
			return result
		}
	}
	result.StillRunning = t.open.Load() > 0
	return result
}

// due is the deadline by the wall's clock, if there are no more pauses.
func (t *Try) due() time.Time { return t.deadline.Add(t.clock.PausedFor()) }

// awaitDeadline reports whether the deadline came before ctx ended.
func (t *Try) awaitDeadline(ctx context.Context) bool {
	const soonestLook = 5 * time.Millisecond
	for wait.Until(ctx, t.due()) == nil {
		if !t.clock.Now().Before(t.deadline) {
			return true
		}
		if !chore.Pause(ctx, soonestLook) {
			break
		}
	}
	return false
}

// Join makes some work a part of the try, until leave is called. Its context ends if the try fails.
func (t *Try) Join(ctx context.Context) (_ context.Context, leave func()) {
	if t == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, tryKey{}, t))
	stop, release := context.AfterFunc(t.failed, func() { cancel(ErrEnded) }), t.Hold()
	return ctx, func() {
		stop()
		cancel(nil)
		release()
	}
}

// Hold counts work that cannot be cancelled, such as the program's own code, until release is called.
func (t *Try) Hold() (release func()) {
	add := func(n int64) {
		for each := t; each != nil; each = each.outer {
			each.open.Add(n)
		}
	}
	add(1)
	return func() { add(-1) }
}

// MakeLast says that if the try or one around it fails, no other may follow.
func (t *Try) MakeLast() {
	for ; t != nil; t = t.outer {
		t.isLast.Store(true)
	}
}

// Failed reports whether the try, or one around it, has failed.
func (t *Try) Failed() bool { return t != nil && t.failed.Err() != nil }

// Deadline is the first of the try's and of those around it, or zero for none.
func (t *Try) Deadline() (first time.Time) {
	for ; t != nil; t = t.outer {
		if !t.deadline.IsZero() && !t.succeeded.Load() && (first.IsZero() || t.due().Before(first)) {
			first = t.due()
		}
	}
	return first
}
