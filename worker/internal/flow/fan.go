package flow

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// tie is how long a failure waits for that of an earlier branch, which is then reported in its place.
const tie = 50 * time.Millisecond

var errSibling = fault.New(fault.Cancelled, "another branch has failed")

// share is a branch's part in its fan.
type share struct {
	outer  *share
	leave  func()
	failed *atomic.Bool
}

type shareKey struct{}

func shareOf(ctx context.Context) *share {
	s, _ := ctx.Value(shareKey{}).(*share)
	return s
}

// makeRoom lets each enclosing fan start another branch, in place of one that has paused.
func makeRoom(ctx context.Context) {
	for s := shareOf(ctx); s != nil; s = s.outer {
		s.leave()
	}
}

// proceed comes before a tool or a model call, neither of which may begin once another branch has failed.
func proceed(ctx context.Context) error {
	for s := shareOf(ctx); s != nil; s = s.outer {
		if s.failed.Load() {
			<-ctx.Done()
		}
	}
	return context.Cause(ctx)
}

// fan runs n branches, in order and width at a time. One that fails cancels the others.
func (in *Interpreter) fan(ctx context.Context, n, width int, branch func(ctx context.Context, i int) error) error {
	if n == 1 {
		return branch(ctx, 0)
	}
	within, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	errs, room := make([]error, n), make(chan struct{}, width)
	var branches sync.WaitGroup
	var failed atomic.Bool
	// This goroutine counts as one of them. The last to end hands its place in the count back to it.
	var left atomic.Int64
	left.Store(1)
	done := func() {
		if left.Add(-1) > 0 {
			in.parking.add(-1)
		}
	}
	_, started := in.Team.Waits.Begin(ctx, "")
	for i := range n {
		if room <- struct{}{}; failed.Load() {
			break
		}
		leave := sync.OnceFunc(func() { <-room })
		own, end := in.Team.Waits.Begin(context.WithValue(within, shareKey{}, &share{shareOf(ctx), leave, &failed}), "")
		left.Add(1)
		in.parking.add(1)
		branches.Go(func() {
			defer done()
			defer end()
			defer leave()
			if errs[i] = branch(own, i); errs[i] == nil || failed.Swap(true) {
				return
			}
			in.parking.add(1) // The failure must go on, though the others may only wait.
			if i > 0 {
				select {
				case <-within.Done():
				case <-time.After(tie):
				}
			}
			cancel(errSibling)
		})
	}
	started()
	done()
	if branches.Wait(); failed.Load() {
		in.parking.add(-1)
	}
	return cmp.Or(context.Cause(ctx), cmp.Or(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, errSibling) })...))
}
