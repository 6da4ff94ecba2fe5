package cli

import (
	"bytes"
	"context"
	"sync"
	"time"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
)

// evalServer is a session as evals.Server.
type evalServer struct {
	*session
	// alive outlasts Ctrl-C, since cancelling the runs takes calls too. It ends if the command's own worker fails.
	alive context.Context
	// stop ends the evaluation.
	stop context.CancelCauseFunc
	// patience is how long a run may be without a worker that fits it.
	patience time.Duration
	// said holds the lines that have been printed, which many runs would repeat.
	said  sync.Map
	close func()
}

// newEvalServer has the command's own worker, if there is one, execute the runs of an evaluation. The context is for those.
func (s *session) newEvalServer(own *ownWorker, id string, patience time.Duration) (*evalServer, context.Context) {
	ctx, stop := context.WithCancelCause(telemetry.Untraced(s.ctx))
	alive, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	e := &evalServer{session: s, alive: alive, stop: stop, patience: patience}
	working, endWork := context.WithCancel(context.WithoutCancel(s.cmd.Context()))
	var helpers sync.WaitGroup
	if own != nil {
		worker, _ := own.get()
		helpers.Go(func() {
			if err := worker.RunOnly(working, id); err != nil {
				stop(err)
				abort(err)
			}
		})
	}
	quiet := context.AfterFunc(s.ctx, func() { note("Cancelling the runs. Press Ctrl-C again to leave at once.") })
	e.close = func() {
		quiet()
		endWork()
		helpers.Wait()
		stop(nil)
		abort(nil)
	}
	return e, ctx
}

func (e *evalServer) sayOnce(text string) {
	if _, said := e.said.LoadOrStore(text, true); !said {
		note("%s", text)
	}
}

// Start waits out a restart of the server and a full queue, which the request's ID makes safe.
func (e *evalServer) Start(ctx context.Context, req *runnerv1.StartCaseRequest) (*runnerv1.Run, error) {
	for giveUp := time.Now().Add(reconnectFor); ; {
		run, err := begin(e.session, nil, runnerv1.NewEvaluationServiceClient(e.conn).StartCase, req)
		if fault.Is(err, fault.Unsupported) && fault.From(err).Hint == "" {
			return nil, fault.New(fault.Unsupported, "the server cannot run evaluations: %s", fault.From(err).Message).WithHint("upgrade it")
		}
		passing := fault.Is(err, fault.Unavailable) || fault.Is(err, fault.RateLimit)
		if !passing || time.Now().After(giveUp) || !chore.Pause(ctx, time.Second) {
			return run, err
		}
	}
}

func (e *evalServer) Follow(ctx context.Context, id string, each func(*runnerv1.Event)) (run *runnerv1.Run, err error) {
	following, end := context.WithCancelCause(e.alive)
	defer end(nil)
	defer context.AfterFunc(ctx, func() {
		err := rpc.Retry(following, func() error {
			_, err := runnerv1.NewRunServiceClient(e.conn).CancelRun(following, &runnerv1.CancelRunRequest{Id: id})
			return err
		})
		if err != nil && !fault.Is(err, fault.Conflict) { // Conflict: it has just ended.
			end(err)
		}
	})()
	go e.watchQueue(following, id, e.sayOnce, func(reason string) {
		if e.own == nil {
			e.sayOnce("Queued: " + reason)
			e.awaitWorker(following, id)
			return
		}
		e.stop(fault.New(fault.Unsupported, "run %s stays queued: %s", id, reason).WithHint("start `trestle dev` and that worker"))
	})
	err = e.stream(following, &runnerv1.StreamEventsRequest{RunId: id, Channels: allChannels, Follow: true}, func(event *runnerv1.Event) {
		if notice := event.GetNotice(); notice.GetCode() == "WRITES_UNSEEN" {
			e.sayOnce("warning: " + notice.GetText())
		}
		each(event)
	}, e.sayOnce)
	if err == nil {
		run, err = e.getRun(following, id)
	}
	if err != nil && following.Err() != nil {
		err = context.Cause(following)
	}
	return run, err
}

// awaitWorker stops the evaluation if a queued run stays without a worker. The run's own timeout counts only from its start.
func (e *evalServer) awaitWorker(ctx context.Context, id string) {
	for since := time.Now(); chore.Pause(ctx, min(e.patience, 2*time.Second)); {
		switch run, err := e.getRun(ctx, id); {
		case err != nil: // The run's stream finds out whether the server is gone.
		case run.GetStatus() != runnerv1.RunStatus_RUN_STATUS_QUEUED:
			return
		case !run.GetNeedsWorker():
			since = time.Now()
		case time.Since(since) >= e.patience:
			e.stop(fault.New(fault.Timeout, "run %s has had no worker for %s: %s", id, e.patience, run.GetQueuedReason()).
				WithHint("start such a worker, or wait longer with --timeout"))
			return
		}
	}
}

func (e *evalServer) Files(ctx context.Context, id string) ([]byte, error) {
	found, err := e.artifacts().ListArtifacts(ctx, &artifactv1.ListArtifactsRequest{RunId: id, Name: evaluation.FilesArtifact, PageSize: 1})
	if err != nil || len(found.GetArtifacts()) == 0 {
		return nil, err
	}
	var files bytes.Buffer
	err = e.download(found.GetArtifacts()[0], &files)
	return files.Bytes(), err
}
