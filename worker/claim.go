package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

const (
	// claimTimeout is well over the 20 seconds that the runner holds a claim.
	claimTimeout = 45 * time.Second
	// minPoll keeps a runner that answers at once from being asked without pause.
	minPoll      = 50 * time.Millisecond
	retryPause   = 250 * time.Millisecond
	leaveTimeout = 2 * time.Second
)

// Run claims runs until ctx ends or the runner refuses the worker, which is its
// only error. It then lets the calls that are under way finish, for up to
// DrainTimeout, gives back its runs, and returns.
func (w *Worker) Run(ctx context.Context) error { return w.run(ctx, "") }

// RunOnly is Run for one run and its descendants, which it claims again after a crash.
func (w *Worker) RunOnly(ctx context.Context, runID string) error { return w.run(ctx, runID) }

func (w *Worker) run(ctx context.Context, runID string) error {
	if w.config.Once || runID != "" {
		w.executor.Pool.StopRefilling()
	}
	ctx, stop := context.WithCancel(rpc.WithToken(telemetry.Untraced(ctx), w.token))
	defer stop()
	release, giveBack := context.WithCancel(context.Background())
	defer giveBack()
	context.AfterFunc(ctx, func() { time.AfterFunc(w.config.DrainTimeout, giveBack) })

	var announcing, attempts sync.WaitGroup
	var announceErr error
	announcing.Go(func() {
		announceErr = w.announce(ctx)
		stop()
	})
	announcing.Go(func() { w.cleanDisk(ctx) })
	announcing.Go(func() { w.cleanCheckpoints(ctx) })
	err := w.claim(ctx, runID, func(assignment *runnerv1.Assignment) {
		slot := w.slots.Take()
		attempts.Go(func() {
			defer slot.Close()
			w.executor.Execute(ctx, release, assignment, slot)
		})
	})
	if err != nil {
		stop()
	}
	attempts.Wait()
	stop()
	announcing.Wait()
	if err != nil {
		return err
	}
	return announceErr
}

// refused reports whether asking again would get the same answer.
func refused(err error) bool {
	return err != nil && slices.Contains([]string{fault.Unauthorized, fault.Forbidden, fault.Unsupported, fault.Validation}, fault.From(err).Code)
}

// announce keeps the worker online until ctx ends, and then says that it is leaving.
func (w *Worker) announce(ctx context.Context) error {
	online, failing := false, false
	for wait := time.Duration(0); chore.Pause(ctx, wait); {
		response, err := w.runner.Announce(ctx, &runnerv1.AnnounceRequest{Worker: w.info})
		switch {
		case refused(err):
			return fault.From(err)
		case err != nil:
			if !failing && ctx.Err() == nil {
				w.config.Log.Warn("cannot reach the runner; trying again", "error", fault.From(err).Error())
			}
			wait, failing = retryPause, true
		default:
			if !online {
				close(w.online)
			}
			wait, online, failing = max(response.GetInterval().AsDuration(), minPoll), true, false
		}
	}
	if online {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
		defer cancel()
		// If this is lost, the runner soon notices the silence.
		_, _ = w.runner.Announce(ctx, &runnerv1.AnnounceRequest{Worker: w.info, Leaving: true})
	}
	return nil
}

// claim hands assignments to start while a slot is free.
func (w *Worker) claim(ctx context.Context, runID string, start func(*runnerv1.Assignment)) error {
	select {
	case <-w.online:
	case <-ctx.Done():
	}
	for w.slots.AwaitRoom(ctx) == nil {
		assignment, err := w.next(ctx, runID)
		if assignment == nil {
			return err
		}
		if start(assignment); w.config.Once {
			break
		}
	}
	return nil
}

// next waits for an assignment. It returns none once ctx has ended, or a worker
// for one run has been idle for its timeout.
func (w *Worker) next(ctx context.Context, runID string) (*runnerv1.Assignment, error) {
	// The timeout ends no claim that is under way, whose run would be lost for a lease.
	waiting := ctx
	if w.config.Once && w.config.IdleTimeout > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, w.config.IdleTimeout)
		defer cancel()
	}
	for wait := time.Duration(0); chore.Pause(waiting, wait) && w.awaitDiskRoom(waiting); {
		asked := time.Now()
		poll, cancel := context.WithTimeout(ctx, claimTimeout)
		_, waiting := w.slots.Count()
		response, err := w.runner.Claim(poll, &runnerv1.ClaimRequest{Worker: w.info, RunId: runID, ChildrenOnly: waiting >= w.config.MaxWaiting})
		cancel()
		switch wait = minPoll - time.Since(asked); {
		case response.GetAssignment() != nil:
			return response.GetAssignment(), nil
		case refused(err):
			return nil, fault.From(err)
		case fault.Is(err, fault.Unavailable):
			wait = retryPause
		case err != nil && ctx.Err() == nil:
			w.config.Log.Warn("could not claim a run; trying again", "error", fault.From(err).Error())
			wait = 4 * retryPause
		}
	}
	if ctx.Err() == nil {
		w.config.Log.Info("no run came within --idle-timeout; exiting")
	}
	return nil, nil
}
