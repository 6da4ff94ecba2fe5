package worker

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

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
	minPoll = 50 * time.Millisecond
	// narrowPoll is how often a worker that has room for only some runs asks for those.
	narrowPoll = 100 * time.Millisecond
	// newsInterval is how soon queued runs can say why a worker does not take them.
	newsInterval = 500 * time.Millisecond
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
	if w.config.Once || runID != "" && !w.config.KeepWarm {
		w.executor.Pool.StopRefilling()
	}
	w.executor.Debugger, w.executor.DebuggedRun = w.config.Debugger, runID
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
	watching, endWatch := context.WithCancel(context.Background()) // Runs that drain are still watched.
	announcing.Go(func() { w.executor.Watchdog.Run(watching) })
	announcing.Go(func() { w.slots.Watch(watching) })
	err := w.claim(ctx, runID, func(assignment *runnerv1.Assignment) {
		slot := w.slots.Take(assignment.GetOrgId(), assignment.GetWorkflowId())
		attempts.Go(func() {
			defer slot.Close()
			w.executor.Execute(ctx, release, assignment, slot)
		})
	})
	if err != nil {
		stop()
	}
	attempts.Wait()
	endWatch()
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
	info := proto.CloneOf(w.info)
	for wait := time.Duration(0); w.awaitNews(ctx, info, wait); {
		response, err := w.runner.Announce(ctx, &runnerv1.AnnounceRequest{Worker: info})
		switch {
		case refused(err):
			return fault.From(err)
		case err != nil:
			if !failing && ctx.Err() == nil {
				w.config.Log.Warn("cannot reach the runner; trying again", "error", fault.From(err).Error())
			}
			wait, failing = retryPause, true
		default:
			w.cameOnline.Do(func() { close(w.online) })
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

// awaitNews waits for a time, or until the worker is busy in another way than info says, and brings that up to date.
func (w *Worker) awaitNews(ctx context.Context, info *runnerv1.WorkerInfo, wait time.Duration) bool {
	for until := time.Now().Add(wait); chore.Pause(ctx, min(time.Until(until), newsInterval)); {
		reason := w.slots.Room().Reason
		if w.diskIsFull() {
			reason = "its disk is nearly full"
		}
		if reason != info.GetBusyReason() || time.Now().After(until) {
			info.BusyReason = reason
			return true
		}
	}
	return false
}

// claim hands assignments to start, as far as there is room for them.
func (w *Worker) claim(ctx context.Context, runID string, start func(*runnerv1.Assignment)) error {
	select {
	case <-w.online:
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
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
		request := w.claimRequest(waiting, runID)
		if request == nil {
			wait = 0
			continue
		}
		asked := time.Now()
		poll, cancel := context.WithTimeout(ctx, claimTimeout)
		response, err := w.runner.Claim(poll, request)
		cancel()
		switch wait = minPoll - time.Since(asked); {
		case response.GetAssignment() != nil:
			return response.GetAssignment(), nil
		case refused(err):
			return nil, fault.From(err)
		case err == nil && len(request.GetSkipOrgIds()) > 0: // The wait for a slot is pause enough.
			wait = 0
		case err == nil && (request.GetChildrenOnly() || len(request.GetChildrenOnlyIds()) > 0):
			wait = narrowPoll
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

// claimRequest waits a moment for a free slot. With none, it asks for the runs that may overtake, or is nil.
func (w *Worker) claimRequest(ctx context.Context, runID string) *runnerv1.ClaimRequest {
	ctx, cancel := context.WithTimeout(ctx, narrowPoll)
	defer cancel()
	room := w.slots.AwaitRoom(ctx)
	if room.None {
		return nil
	}
	const most = 1000
	return &runnerv1.ClaimRequest{
		Worker: w.info, RunId: runID, SkipOrgIds: room.SkipOrgs[:min(len(room.SkipOrgs), most)],
		ChildrenOnly: room.ChildrenOnly, ChildrenOnlyIds: room.ChildrenOnlyIDs[:min(len(room.ChildrenOnlyIDs), most)],
	}
}
