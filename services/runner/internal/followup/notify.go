package followup

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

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
