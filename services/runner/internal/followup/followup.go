// Package followup does what the end of a run leaves to do: it cancels awaited
// children, starts workflow_run triggers and sends notifications. Each may be
// tried more than once, and only a notification's receiver could tell.
package followup

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

const (
	batch = 32
	// Each trigger holds a run's whole output in memory.
	parallelTriggers = 4
	// A notification's last try comes about 18 hours after its first.
	maxNotifyTries = 30
)

// Worker is one replica's.
type Worker struct {
	Store  *store.Store
	Auth   grpc.ClientConnInterface
	Sender *notify.Sender
	// Room refuses a new run of an org that has too many queued.
	Room func(org string) error
	Now  func() time.Time
	Log  *slog.Logger
}

// Drain does the due follow-ups of one kind.
func (w *Worker) Drain(ctx context.Context, kind string) error {
	for {
		now := w.Now()
		taken, err := w.Store.TakeFollowups(ctx, kind, batch, now, now.Add(notify.Timeout+5*time.Second))
		if len(taken) == 0 {
			return err
		}
		var all errgroup.Group
		if kind == store.TriggerWorkflow {
			all.SetLimit(parallelTriggers)
		}
		for _, f := range taken {
			all.Go(func() error {
				return w.settle(ctx, f, chore.Recover(func() error { return w.do(ctx, f) }))
			})
		}
		if err := all.Wait(); err != nil {
			return err
		}
	}
}

func (w *Worker) settle(ctx context.Context, f store.Followup, err error) error {
	switch {
	case err == nil, fault.Is(err, fault.NotFound), fault.Is(err, fault.WorkflowDisabled), errors.Is(err, store.ErrRequestTaken):
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, notify.ErrFinal), f.Kind == store.Notify && f.Tries >= maxNotifyTries:
		w.Log.Warn("gave up a notification", "run", f.RunID, "index", f.Target, "tries", f.Tries, "error", err)
	default:
		w.Log.Warn("a run's follow-up failed, and will be tried again", "run", f.RunID, "kind", f.Kind, "tries", f.Tries, "error", err)
		return w.Store.RetryFollowup(ctx, f, w.Now().Add(min(time.Hour, time.Second<<min(f.Tries-1, 12))))
	}
	return w.Store.FinishFollowup(ctx, f)
}

func (w *Worker) do(ctx context.Context, f store.Followup) error {
	if f.Kind == store.CancelChild {
		_, err := w.Store.Update(ctx, f.OrgID, f.Target, func(child *run.Run) error {
			if child.Ended() {
				return nil
			}
			return child.Cancel(w.Now())
		})
		return err
	}
	r, err := w.Store.Run(ctx, f.OrgID, f.RunID)
	if err != nil {
		return err
	}
	if ctx = telemetry.WithTraceparent(ctx, r.Traceparent); f.Kind == store.Notify {
		return w.notify(ctx, r, f.Target)
	}
	return w.trigger(ctx, r, f.Target)
}

// event describes a run's end, to a workflow or to a receiver.
func event(r *run.Run) launch.Object {
	e := launch.Object{
		"event": "workflow_run." + store.StatusName(r.Status), "runId": r.ID, "workflow": r.Slug, "workflowId": r.WorkflowID,
		"workflowVersion": r.Version, "environment": r.Environment, "status": store.StatusName(r.Status), "conclusion": r.Conclusion(),
		"endedAt": time.UnixMicro(r.EndedAt).UTC(), "error": nil,
	}
	if r.Error != nil {
		e["error"] = launch.Object{"code": r.Error.GetCode(), "message": r.Error.GetMessage(), "hint": r.Error.GetHint()}
	}
	return e
}
