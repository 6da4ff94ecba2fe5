package followup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// announce tells people of a question, unless it has closed.
func (w *Worker) announce(ctx context.Context, r *run.Run, f store.Followup) error {
	var a store.Announcement
	if err := json.Unmarshal([]byte(f.Target), &a); err != nil {
		return err
	}
	if a.Digest {
		return w.announceDigest(ctx, r, f, a)
	}
	g, err := w.Store.GateByID(ctx, r.OrgID, r.ID, a.GateID)
	if err != nil || g.ClosedAt != 0 || g.Expired(w.Now()) || r.Ended() || r.Status == run.Cancelling {
		return err
	}
	if g.Dropped(r) {
		return notify.Wait(time.Minute) // A later attempt may ask it again.
	}
	m, err := w.questionMessage(ctx, r, a, g)
	if err != nil {
		return err
	}
	m.posted = func(channelID, timestamp string) error {
		return w.Store.KeepSlackMessage(ctx, f, store.SlackMessage{Announcement: a, Channel: channelID, Timestamp: timestamp})
	}
	return w.send(ctx, r, f, m)
}

// newMessage begins the message of an announcement.
func (w *Worker) newMessage(ctx context.Context, r *run.Run, a store.Announcement) (m message, err error) {
	v, err := w.Store.Version(ctx, a.WorkflowID, a.Version)
	if err != nil {
		return m, err
	}
	m.Notification, m.ID = v.Descriptor.Notifications[a.Index], fmt.Sprintf("%s-%d", a.GateID, a.Index)
	m.event = launch.Object{"runId": r.ID, "workflow": r.Slug, "workflowId": r.WorkflowID, "workflowVersion": r.Version, "environment": r.Environment}
	return m, nil
}

func (w *Worker) questionMessage(ctx context.Context, r *run.Run, a store.Announcement, g *store.Gate) (message, error) {
	m, err := w.newMessage(ctx, r, a)
	if err != nil {
		return m, err
	}
	form, err := question.Parse(g.GetInputJson())
	if err != nil {
		return m, err
	}
	who := r.Slug
	if r.Environment != "" {
		who += " in " + r.Environment
	}
	m.Subject, m.Link = fmt.Sprintf("%s waits for an answer (run %s)", who, r.ID), w.link("inbox", r.ID, g.GetId())
	if form.Kind == question.Choice {
		m.Choice = &notify.Choice{RunID: r.ID, GateID: g.GetId(), Options: form.Options}
	}

	prompt, template := m.quote(g.GetPrompt()), cmp.Or(m.Template, who+" asks:")
	if !strings.Contains(template, "{{prompt}}") {
		template += "\n\n{{prompt}}"
	}
	m.Text = cmp.Or(fill(template, "", r, "{{prompt}}", prompt, "{{link}}", m.Link), m.Subject)
	if m.Channel == descriptor.Webhook {
		m.event["event"], m.event["question"] = "workflow_run."+m.On, questionEvent(g.Gate)
		m.event["text"] = withWayToAnswer(m.Text, m.Link, r.ID)
		return m, nil
	}
	if m.Channel == descriptor.Email && len(form.Options) > 0 {
		m.Text += "\n\nOptions: " + strings.Join(form.Options, " | ")
	}
	m.Text += terms(g.Gate)
	if m.Link == "" {
		m.Text = withWayToAnswer(m.Text, "", r.ID)
	}
	return m, nil
}

// withWayToAnswer ends a text with its link, or without one with the command that shows the questions.
func withWayToAnswer(text, link, runID string) string {
	if link == "" {
		return text + "\n\nTo answer, see: trestle inputs " + runID
	}
	if strings.Contains(text, link) {
		return text
	}
	return text + "\n\n" + link
}

// terms says who may answer and until when, if the question limits that.
func terms(g *runnerv1.Gate) string {
	var lines []string
	if audience := question.Audience(g); audience != "" {
		lines = append(lines, "For: "+audience)
	}
	if g.GetExpireTime() != nil {
		lines = append(lines, "Until: "+g.GetExpireTime().AsTime().Format("2006-01-02 15:04 UTC"))
	}
	if len(lines) == 0 {
		return ""
	}
	return "\n\n" + strings.Join(lines, "\n")
}

func questionEvent(g *runnerv1.Gate) launch.Object {
	e := launch.Object{
		"id": g.GetId(), "key": g.GetKey(), "prompt": g.GetPrompt(), "input": json.RawMessage(g.GetInputJson()),
		"assignees": append([]string{}, g.GetAssignees()...), "excludeStarter": g.GetExcludeStarter(), "expiresAt": nil,
	}
	if g.GetExpireTime() != nil {
		e["expiresAt"] = g.GetExpireTime().AsTime()
	}
	return e
}

// announceDigest sends one message for the questions that were too many to have one each.
func (w *Worker) announceDigest(ctx context.Context, r *run.Run, f store.Followup, a store.Announcement) error {
	root := store.RootOf(r)
	open, err := w.Store.CountOpenGates(ctx, r.OrgID, root, w.Now())
	if err != nil || open == 0 {
		return err
	}
	m, err := w.newMessage(ctx, r, a)
	if err != nil {
		return err
	}
	m.Subject, m.Link = fmt.Sprintf("%s has more questions (run %s)", r.Slug, root), w.link("runs", root)
	m.Text = fmt.Sprintf("%s has asked too many questions to send each. Open in run %s and its children: %d.", r.Slug, root, open)
	m.event["event"], m.event["rootRunId"], m.event["openQuestions"] = "workflow_run.questions", root, open
	m.Text = withWayToAnswer(m.Text, m.Link, root)
	m.event["text"] = m.Text
	return w.send(ctx, r, f, m)
}
