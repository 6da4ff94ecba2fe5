// Package followup does what a run's end or its question leaves to do: it cancels
// awaited children, wakes a parked parent, starts workflow_run triggers, sends notifications and takes
// answers from Slack. Each may be tried more than once, and only a notification's
// receiver could tell.
package followup

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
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
	stopGrace      = 2 * time.Second
)

// Worker is one replica's.
type Worker struct {
	Store  *store.Store
	Auth   grpc.ClientConnInterface
	Sender *notify.Sender
	// Room refuses a new run of an org that has too many queued.
	Room func(org string) error
	// Answer answers a question for a person, by the rules of AnswerGate.
	Answer func(ctx context.Context, org string, by *authv1.KeyHolder, req *runnerv1.AnswerGateRequest) (string, error)
	// PublicURL begins each link. It may be empty.
	PublicURL string
	Now       func() time.Time
	Log       *slog.Logger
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
				ctx, cancel := withGrace(ctx)
				defer cancel()
				return w.settle(ctx, f, chore.Recover(func() error { return w.do(ctx, f) }))
			})
		}
		if err := all.Wait(); err != nil {
			return err
		}
	}
}

// withGrace returns a context that ends a little after ctx, so that a runner which
// stops can note a message that it has just sent, and the next does not send it again.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		chore.Pause(late, stopGrace)
		cancel()
	})
	return late, func() {
		stop()
		cancel()
	}
}

func (w *Worker) settle(ctx context.Context, f store.Followup, err error) error {
	wait, waits := errors.AsType[notify.Wait](err)
	isMessage := f.Kind != store.CancelChild && f.Kind != store.WakeParent && f.Kind != store.TriggerWorkflow
	switch {
	case waits:
		return w.Store.PostponeFollowup(ctx, f, w.Now().Add(time.Duration(wait)))
	case err == nil, fault.Is(err, fault.NotFound), fault.Is(err, fault.WorkflowDisabled), errors.Is(err, store.ErrRequestTaken):
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, notify.ErrFinal), isMessage && f.Tries >= maxNotifyTries:
		w.Log.Warn("gave up a notification", "run", f.RunID, "kind", f.Kind, "target", f.Target, "tries", f.Tries, "error", err)
	default:
		w.Log.Warn("a run's follow-up failed, and will be tried again", "run", f.RunID, "kind", f.Kind, "tries", f.Tries, "error", err)
		return w.Store.RetryFollowup(ctx, f, w.Now().Add(min(time.Hour, time.Second<<min(f.Tries-1, 12))))
	}
	return w.Store.FinishFollowup(ctx, f)
}

func (w *Worker) do(ctx context.Context, f store.Followup) error {
	if f.Kind == store.CancelChild {
		_, err := w.Store.Update(ctx, f.OrgID, f.Target, func(child *run.Run) error {
			if child.Ended() || child.ShownStatus() == run.Cancelling {
				return nil
			}
			return child.Cancel(w.Now())
		})
		return err
	}
	if f.Kind == store.WakeParent {
		_, err := w.Store.Update(ctx, f.OrgID, f.Target, func(parent *run.Run) error {
			if parent.ParkedProgram {
				parent.Wake(w.Now())
			}
			return nil
		})
		return err
	}
	r, err := w.Store.Run(ctx, f.OrgID, f.RunID)
	if err != nil {
		return err
	}
	ctx = telemetry.WithTraceparent(ctx, r.Traceparent)
	switch f.Kind {
	case store.Notify:
		return w.notifyOfEnd(ctx, r, f)
	case store.Announce:
		return w.announce(ctx, r, f)
	case store.AnswerClick:
		return w.answerClick(ctx, r, f)
	case store.UpdateMessage:
		return w.updateMessage(ctx, r, f)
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
