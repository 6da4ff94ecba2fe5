package attempt

import (
	"context"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker/internal/program"
)

const (
	// firstPoll spares a short run the call that waits for a cancel.
	firstPoll = 50 * time.Millisecond
	// pollTimeout is well over the 20 seconds that the runner holds a poll.
	pollTimeout = 45 * time.Second
)

// ended reports whether err says that the attempt's token is dead.
func ended(err error) bool {
	return fault.Is(err, fault.AttemptEnded) || fault.Is(err, fault.Unauthorized)
}

// Observe returns err, having killed the program if the attempt has ended. The
// reporter is left to find out for itself: its last report may be the reason.
func (a *attempt) Observe(err error) error {
	if ended(err) {
		a.kill(err)
	}
	return err
}

func (a *attempt) renewLease(ctx context.Context) {
	defer panics.Catch(ctx, nil)
	every := max(a.assignment.GetLease().AsDuration()/4, 10*time.Millisecond)
	for chore.Pause(ctx, every) {
		err := rpc.Retry(ctx, func() error {
			// A replica that hangs must leave time to ask another.
			ctx, cancel := context.WithTimeout(ctx, max(every, time.Second))
			defer cancel()
			_, err := a.Attempts.RenewLease(ctx, &runnerv1.RenewLeaseRequest{})
			return err
		})
		if ended(a.Observe(err)) {
			return
		} else if err != nil && ctx.Err() == nil {
			a.warn(ctx, "could not renew a lease", err)
		}
	}
}

func (a *attempt) awaitCancel(ctx context.Context) {
	defer panics.Catch(ctx, nil)
	for wait := firstPoll; chore.Pause(ctx, wait); {
		poll, cancel := context.WithTimeout(ctx, pollTimeout)
		response, err := a.Attempts.AwaitCancel(poll, &runnerv1.AwaitCancelRequest{LastMessage: new(a.inbox.Last())})
		cancel()
		wait = firstPoll
		if ended(a.Observe(err)) {
			return
		} else if err != nil {
			wait = 250 * time.Millisecond
		} else if len(response.GetMessages()) > 0 {
			a.inbox.Add(response.GetMessages())
			wait = 0
		}
		if response.GetCancelled() {
			a.stop(ctx)
			return
		}
	}
}

// stop cancels the program, and kills it if it has not cleaned up in its time.
func (a *attempt) stop(ctx context.Context) {
	a.cancel(program.ErrCancelled)
	if chore.Pause(ctx, a.CancelGrace) {
		a.kill(program.ErrCancelled)
	}
}

// Kill ends the attempt for a reason.
func (a *attempt) Kill(why error) { a.kill(why) }

// Retry repeats a call to the runner through outages and full queues.
func (a *attempt) Retry(ctx context.Context, call func() error) error {
	return a.Observe(rpc.Retry(ctx, func() error {
		err := call()
		if fault.Is(err, fault.RateLimit) {
			return fault.New(fault.Unavailable, "%v", err)
		}
		return err
	}))
}
