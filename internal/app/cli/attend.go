package cli

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

// attend stays with a run until it ends, and cancels it on Ctrl-C.
func (s *session) attend(run *runnerv1.Run, own *ownWorker, view *progress.View, each func(*runnerv1.Event)) (*runnerv1.Run, error) {
	id, runs := run.GetId(), runnerv1.NewRunServiceClient(s.conn)
	ctx, abort := context.WithCancelCause(telemetry.Untraced(context.WithoutCancel(s.ctx)))
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer abort(nil)

	if own != nil {
		worker, _ := own.get()
		workerCtx, stop := context.WithCancel(context.WithoutCancel(s.cmd.Context()))
		defer stop()
		helpers.Go(func() {
			if err := worker.RunOnly(workerCtx, id); err != nil {
				abort(err)
			}
		})
	}
	helpers.Go(func() {
		select {
		case <-ctx.Done():
		case <-s.ctx.Done():
			if !errors.Is(context.Cause(s.ctx), errReplaced) {
				view.Say("Cancelling the run. Press Ctrl-C again to leave at once.")
			}
			err := rpc.Retry(ctx, func() error {
				_, err := runs.CancelRun(ctx, &runnerv1.CancelRunRequest{Id: id})
				return err
			})
			if err != nil && !fault.Is(err, fault.Conflict) { // Conflict: it has just ended.
				abort(err)
			}
		}
	})
	var asks atomic.Bool
	helpers.Go(func() { s.newAsker(id, view).serve(ctx, asks.Load) })
	helpers.Go(func() {
		s.watchQueue(ctx, id, view.Say, func(reason string) {
			if own == nil {
				view.Say("Queued: " + reason)
				return
			}
			abort(fault.New(fault.Unsupported, "run %s stays queued: %s", id, reason).
				WithHint("start `trestle dev` and that worker, or run `trestle cancel %s`", id))
		})
	})

	err := s.stream(ctx, &runnerv1.StreamEventsRequest{RunId: id, Channels: allChannels, Follow: true}, func(e *runnerv1.Event) {
		if each(e); e.GetHumanInputRequested() != nil || e.GetChildStarted() != nil {
			asks.Store(true)
		}
	}, view.Say)
	if err == nil {
		run, err = s.getRun(ctx, id)
	}
	if err == nil && own != nil && asks.Load() {
		err = s.outlast(ctx, id, view.Say)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return run, err
}

func (s *session) getRun(ctx context.Context, id string) (*runnerv1.Run, error) {
	resp, err := runnerv1.NewRunServiceClient(s.conn).GetRun(ctx, &runnerv1.GetRunRequest{Id: id})
	return resp.GetRun(), err
}

// outlast waits for a run's descendants, since this process is their only
// worker. Ctrl-C leaves them queued.
func (s *session) outlast(ctx context.Context, id string, say func(string)) error {
	children, err := paged(math.MaxUint32, func(size uint32, token string) ([]*runnerv1.Run, string, error) {
		resp, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(ctx, &runnerv1.ListRunsRequest{ParentRunId: id, PageSize: size, PageToken: token})
		return resp.GetRuns(), resp.GetNextPageToken(), err
	})
	for _, child := range children {
		if child.GetEndTime() == nil {
			say("Waiting for the child run " + child.GetId() + " of " + child.GetWorkflow() + ", as no server is running.")
		}
		for err == nil && child.GetEndTime() == nil && !child.GetNeedsWorker() && s.ctx.Err() == nil {
			time.Sleep(50 * time.Millisecond)
			child, err = s.getRun(ctx, child.GetId())
		}
		if err == nil {
			err = s.outlast(ctx, child.GetId(), say)
		}
	}
	return err
}

// watchQueue says why a run that has yet to start cannot.
func (s *session) watchQueue(ctx context.Context, id string, say, stuck func(reason string)) {
	for said := ""; chore.Pause(ctx, 2*time.Second); {
		run, err := s.getRun(ctx, id)
		switch reason, holder := run.GetQueuedReason(), run.GetBehindRunId(); {
		case run.GetNeedsWorker():
			stuck(reason)
			return
		case reason == "" || reason == said:
		case holder == "":
			said = reason
			say("Queued: " + reason)
		default:
			said = reason
			say("Queued behind run " + holder + ", which holds its lane.")
			if s.own != nil {
				say("No server is running. If no other command is executing that run, start `trestle dev`, or run `trestle cancel " + holder + "`.")
			}
		}
		if err == nil && run.GetStatus() != runnerv1.RunStatus_RUN_STATUS_QUEUED {
			return
		}
	}
}
