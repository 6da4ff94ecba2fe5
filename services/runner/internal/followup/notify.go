package followup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// message is one notification of one event, for any channel.
type message struct {
	descriptor.Notification
	notify.Message
	// event is a webhook's body.
	event launch.Object
	// posted, if set, hears where Slack has put the message.
	posted func(channelID, timestamp string) error
}

func (w *Worker) notifyOfEnd(ctx context.Context, r *run.Run, f store.Followup) error {
	v, err := w.Store.Version(ctx, r.WorkflowID, r.Version)
	if err != nil {
		return err
	}
	i, _ := strconv.Atoi(f.Target) // The store wrote it from this very version.
	m := message{Notification: v.Descriptor.Notifications[i], event: event(r)}
	m.ID, m.Link = r.ID+"-"+f.Target, w.link("runs", r.ID)
	m.Subject = fmt.Sprintf("%s: run %s %s", r.Slug, r.ID, store.StatusName(r.Status))
	m.Text = fill(m.Template, "{{workflow}}: run {{runId}} {{status}}. {{error}}", r, "{{link}}", m.Link, "{{error}}", m.quote(r.Error.GetMessage()))
	m.Text = cmp.Or(m.Text, m.Subject) // Slack refuses an empty message.
	m.event["text"] = m.Text
	return w.send(ctx, r, f, m)
}

// quote readies a model's or an outsider's text. A chat's incoming webhook would show it as markup, and
// the controls of direction could make any reader see other words than it has.
func (m message) quote(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.Is(unicode.Bidi_Control, r) {
			return -1
		}
		return r
	}, text)
	if m.Channel == descriptor.Webhook {
		return notify.Defuse(text)
	}
	return text
}

// fill fills a template, or else the standard one. more is further placeholders, each followed by its value.
func fill(template, standard string, r *run.Run, more ...string) string {
	values := append(more, "{{workflow}}", r.Slug, "{{runId}}", r.ID, "{{status}}", store.StatusName(r.Status),
		"{{environment}}", r.Environment, "{{error}}", "")
	return strings.TrimSpace(strings.NewReplacer(values...).Replace(cmp.Or(template, standard)))
}

// link is the address of a page of the dashboard, or empty if the runner does not know it.
func (w *Worker) link(parts ...string) string {
	if w.PublicURL == "" {
		return ""
	}
	return w.PublicURL + "/#/" + strings.Join(parts, "/")
}

func account(r *run.Run) notify.Account {
	return notify.Account{OrgID: r.OrgID, Actor: "notification:" + r.ID}
}

// send makes one try, and tells the run's log how that went if its author would want to know.
func (w *Worker) send(ctx context.Context, r *run.Run, f store.Followup, m message) error {
	target, err := w.target(ctx, r, m.Notification)
	if err == nil {
		err = w.deliver(ctx, r, target, m)
	}
	if _, isSecret := descriptor.EnvSecret(m.Target); isSecret {
		err = notify.Hide(err, partsOf(m.Channel, target)...)
	}
	name := fmt.Sprintf("The %s notification on %s", m.Channel, m.On)
	notice := &runnerv1.Notice{Code: "NOTIFICATION_FAILED"}
	switch _, waits := errors.AsType[notify.Wait](err); {
	case waits, ctx.Err() != nil:
		return err
	case err == nil && f.Tries > 1:
		notice.Code, notice.Text = "NOTIFICATION_SENT", fmt.Sprintf("%s was sent at try %d.", name, f.Tries)
	case errors.Is(err, notify.ErrFinal):
		notice.Text = fmt.Sprintf("%s failed: %s.", name, notify.Reason(err))
	case err != nil && f.Tries >= maxNotifyTries:
		notice.Text = fmt.Sprintf("%s was given up after %d tries: %s.", name, f.Tries, notify.Reason(err))
	case err != nil && f.Tries == 1:
		notice.Text = fmt.Sprintf("%s was not sent, and will be tried again: %s.", name, notify.Reason(err))
	default:
		return err
	}
	if err := w.Store.AddNotice(ctx, r.OrgID, r.ID, notice, w.Now()); err != nil {
		w.Log.Warn("a run's log lacks a notice", "run", r.ID, "notice", notice.GetText(), "error", err)
	}
	return err
}

// partsOf lists what an error may quote of a target.
func partsOf(channel, target string) []string {
	if u, err := url.Parse(target); err == nil && channel == descriptor.Webhook {
		return []string{u.Hostname()}
	}
	addresses, _ := descriptor.Recipients(target) // A Slack channel has none, and is never quoted.
	return addresses
}

// deliver takes a target that has been checked.
func (w *Worker) deliver(ctx context.Context, r *run.Run, target string, m message) error {
	switch m.Channel {
	case descriptor.Slack:
		channelID, timestamp, err := w.Sender.PostSlack(ctx, account(r), descriptor.SlackChannel(target), m.Message)
		if err != nil || m.posted == nil {
			return err
		}
		return m.posted(channelID, timestamp)
	case descriptor.Email:
		to, _ := descriptor.Recipients(target)
		return w.Sender.Email(ctx, account(r), to, m.Message)
	}
	if m.Link != "" {
		m.event["link"] = m.Link
	}
	body, err := json.Marshal(m.event)
	if err != nil {
		return err
	}
	signed, err := authv1.NewWebhookServiceClient(w.Auth).SignNotification(ctx, &authv1.SignNotificationRequest{OrgId: r.OrgID, Id: m.ID, Body: body})
	if err != nil {
		return err
	}
	return w.Sender.Post(ctx, target, signed.GetHeaders(), body)
}

// target is where a notification goes. A secret is read for each try, so one that is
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
	if err := descriptor.CheckTarget(n.Channel, target); err != nil {
		return "", fmt.Errorf("the secret %s %w", name, err)
	}
	return target, nil
}
