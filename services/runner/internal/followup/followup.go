// Package followup does what the end of a run leaves to do: it cancels awaited
// children, starts workflow_run triggers and sends notifications. Each may be
// tried more than once, and only a notification's receiver could tell.
package followup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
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

// A larger output is left out, so that the event fits a run's input.
const maxEventOutput = 16 << 20

func (w *Worker) trigger(ctx context.Context, source *run.Run, workflowID string) error {
	if err := w.Room(source.OrgID); err != nil {
		return err
	}
	workflow, version, err := w.Store.Current(ctx, source.OrgID, workflowID)
	if err != nil {
		return err
	}
	payloads, err := w.Store.Payloads(ctx, source, store.Output, store.Script)
	if err != nil {
		return err
	}
	e := event(source)
	switch size := len(payloads.Output); {
	case size == 0:
		e["output"] = nil
	case size <= maxEventOutput:
		e["output"] = json.RawMessage(payloads.Output)
	}
	var input strings.Builder
	encoder := json.NewEncoder(&input)
	encoder.SetEscapeHTML(false) // Which could multiply its size.
	if err := encoder.Encode(e); err != nil {
		return err
	}
	req := launch.Request{ // A scripted run reaches no provider, through a trigger either.
		Workflow: workflow, Version: version, Payloads: store.Payloads{Input: strings.TrimSpace(input.String()), Script: payloads.Script}, Cause: source,
		EnvironmentID: source.EnvironmentID, Environment: source.Environment, RequestID: launch.OwnID("workflow_run", source.ID, workflowID),
		Actor: launch.Object{
			"type": "event", "subscription_id": workflowID, "source_run_id": source.ID, "source_workflow_id": source.WorkflowID,
			"event_type": e["event"], "event_chain_depth": source.Depth + 1,
		},
	}
	return w.Store.Create(ctx, launch.Triggered(ctx, req, w.Now()), req.Payloads)
}

func (w *Worker) notify(ctx context.Context, r *run.Run, index string) error {
	v, err := w.Store.Version(ctx, r.WorkflowID, r.Version)
	if err != nil {
		return err
	}
	i, _ := strconv.Atoi(index) // The store wrote it from this very version.
	n, e := v.Descriptor.Notifications[i], event(r)
	if n.Template == "" {
		n.Template = "{{workflow}}: run {{runId}} {{status}}. {{error}}"
	}
	e["text"] = strings.TrimSpace(strings.NewReplacer("{{workflow}}", r.Slug, "{{runId}}", r.ID, "{{status}}", store.StatusName(r.Status),
		"{{environment}}", r.Environment, "{{error}}", r.Error.GetMessage()).Replace(n.Template))
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	signed, err := authv1.NewWebhookServiceClient(w.Auth).SignNotification(ctx, &authv1.SignNotificationRequest{OrgId: r.OrgID, Id: r.ID + "-" + index, Body: body})
	if err != nil {
		return err
	}
	target, err := w.target(ctx, r, n)
	if err != nil {
		return err
	}
	return w.Sender.Post(ctx, target, signed.GetHeaders(), body)
}

// target is a notification's URL. A secret is read for each try, so one that is
// set or mended late still serves.
func (w *Worker) target(ctx context.Context, r *run.Run, n descriptor.Notification) (string, error) {
	name, isSecret := descriptor.EnvSecret(n.Target)
	if !isSecret {
		return n.Target, nil
	}
	secret, err := authv1.NewEnvironmentServiceClient(w.Auth).GetNotificationSecret(ctx,
		&authv1.GetNotificationSecretRequest{OrgId: r.OrgID, EnvironmentId: r.EnvironmentID, RunId: r.ID, Name: name})
	if fault.Is(err, fault.NotFound) {
		return "", fmt.Errorf("its environment has been deleted; %w", notify.ErrFinal)
	} else if err != nil {
		return "", err
	}
	target := strings.TrimSpace(secret.GetValue())
	if err := descriptor.CheckURL(target); err != nil {
		return "", fmt.Errorf("the secret %s %w", name, err)
	}
	return target, nil
}
