package branches

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
)

// tieWindow is how long a failure waits for that of an earlier branch, which is then reported in its place.
const tieWindow = 50 * time.Millisecond

// ErrSibling is why a branch is cancelled when another of its fan fails.
var ErrSibling = fault.New(fault.Cancelled, "another branch has failed")

// branch is what a context knows of the fans that it runs in.
type branch struct {
	outer *branch
	// makeRoom lets the fan start another branch in place of this one.
	makeRoom  func()
	fanFailed *atomic.Bool
}

type branchKey struct{}

func branchOf(ctx context.Context) *branch {
	b, _ := ctx.Value(branchKey{}).(*branch)
	return b
}

// stopIfSiblingFailed keeps new work from starting while a failure waits out the tieWindow.
func stopIfSiblingFailed(ctx context.Context) error {
	for b := branchOf(ctx); b != nil; b = b.outer {
		if b.fanFailed.Load() {
			<-ctx.Done()
		}
	}
	return context.Cause(ctx)
}

// Fan runs n branches, in order and width at a time, not counting those that wait.
// One that fails cancels the others.
func (g *Group) Fan(ctx context.Context, n, width int, run func(ctx context.Context, i int) error) error {
	if n == 1 {
		return run(ctx, 0)
	}
	fanCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var failed atomic.Bool
	fail := func(i int) {
		g.addActive(1) // The failure must reach the caller, though the other branches may only wait.
		if i > 0 {
			chore.Pause(fanCtx, tieWindow)
		}
		cancel(ErrSibling)
	}
	// This goroutine counts as a member until it has started the rest. The last
	// member to end stays active, on behalf of this goroutine, which then goes on.
	var members atomic.Int64
	members.Store(1)
	leave := func() {
		if members.Add(-1) > 0 {
			g.addActive(-1)
		}
	}

	errs, room := make([]error, n), make(chan struct{}, width)
	var running sync.WaitGroup
	_, allStarted := g.Waits.Begin(ctx, "")
	for i := range n {
		room <- struct{}{}
		if failed.Load() {
			break
		}
		b := &branch{outer: branchOf(ctx), makeRoom: sync.OnceFunc(func() { <-room }), fanFailed: &failed}
		branchCtx, end := g.Waits.Begin(context.WithValue(fanCtx, branchKey{}, b), "")
		members.Add(1)
		g.addActive(1)
		running.Go(func() {
			defer leave()
			defer end()
			defer b.makeRoom()
			errs[i] = panics.Try(branchCtx, func() error { return run(branchCtx, i) })()
			if errs[i] != nil && !failed.Swap(true) {
				fail(i)
			}
		})
	}
	allStarted()
	leave()
	running.Wait()
	if failed.Load() {
		g.addActive(-1)
	}
	errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, ErrSibling) })
	return cmp.Or(context.Cause(ctx), cmp.Or(errs...))
}
