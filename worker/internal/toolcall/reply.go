package toolcall

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
)

// maxAtOnce is how many of a reply's calls run at once.
const maxAtOnce = 64

// RunAll runs the calls of one reply side by side, once every consent has been given or refused.
func (e *Executor) RunAll(ctx context.Context, calls []*Call) ([]*facts.Outcome, error) {
	asking := slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return c.Consent == nil || c.Finished() })
	err := e.each(ctx, len(asking), func(ctx context.Context, i int) error { return e.askConsent(ctx, asking[i]) })
	if err == nil {
		err = e.review(ctx, calls...)
	}
	if err != nil {
		return nil, err
	}
	// A call may have to wait for an earlier one: to start, if both are inline, or to end, if both go in order.
	mayStart, next := make([]chan struct{}, len(calls)), make([]func(), len(calls))
	var lastInline, lastInOrder chan struct{}
	for i, c := range calls {
		passed := make(chan struct{})
		next[i] = sync.OnceFunc(func() { close(passed) })
		if c.Tool.Inline {
			mayStart[i], lastInline, c.Started = lastInline, passed, next[i]
		} else if c.Tool.InOrder {
			mayStart[i], lastInOrder = lastInOrder, passed
		}
	}
	outcomes := make([]*facts.Outcome, len(calls))
	return outcomes, e.each(ctx, len(calls), func(ctx context.Context, i int) (err error) {
		defer next[i]()
		if mayStart[i] != nil {
			<-mayStart[i]
		}
		outcomes[i], err = e.Run(ctx, calls[i])
		return err
	})
}

// each starts its functions in order, so one may wait for any before it.
func (e *Executor) each(ctx context.Context, n int, run func(context.Context, int) error) error {
	if e.Fan != nil {
		return e.Fan(ctx, n, maxAtOnce, run)
	}
	var group errgroup.Group
	group.SetLimit(maxAtOnce)
	for i := range n {
		group.Go(panics.Try(ctx, func() error { return run(ctx, i) }))
	}
	return group.Wait()
}
