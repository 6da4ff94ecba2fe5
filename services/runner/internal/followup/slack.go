package followup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

const (
	// clickLife is how long a click may wait for Slack or auth. After that, whoever clicked no longer expects it to count.
	clickLife = 5 * time.Minute
	// maxClickTries take half a minute.
	maxClickTries = 6
)

// refusals are the codes of errors that another try of a click would meet again.
var refusals = []string{fault.Forbidden, fault.NotFound, fault.Conflict, fault.Validation}

// answerClick answers a question for whoever clicked, or tells them why not.
func (w *Worker) answerClick(ctx context.Context, r *run.Run, f store.Followup) error {
	var click store.SlackClick
	if err := json.Unmarshal([]byte(f.Target), &click); err != nil {
		return err
	}
	why := "it could not be checked in time; click again, or open the question's link"
	if w.Now().Sub(time.Unix(click.SentAt, 0)) < clickLife {
		err := w.answerAs(ctx, r, click)
		refused := slices.ContainsFunc(refusals, func(code string) bool { return fault.Is(err, code) })
		if err == nil || errors.As(err, new(notify.Wait)) || !refused && f.Tries < maxClickTries {
			return err
		}
		why = notify.Reason(err)
	}
	return w.Sender.TellSlackUser(ctx, account(r), click.Channel, click.User, "Your answer was not taken: "+why)
}

func (w *Worker) answerAs(ctx context.Context, r *run.Run, click store.SlackClick) error {
	email, err := w.Sender.SlackEmail(ctx, account(r), click.User)
	if err != nil {
		return err
	}
	found, err := authv1.NewTokenServiceClient(w.Auth).FindPerson(ctx, &authv1.FindPersonRequest{OrgId: r.OrgID, Email: email})
	if err != nil {
		return err
	}
	g, err := w.Store.GateByID(ctx, r.OrgID, r.ID, click.GateID)
	if err != nil {
		return err
	}
	form, err := question.Parse(g.GetInputJson())
	if err != nil {
		return err
	}
	if form.Kind != question.Choice || click.Option < 0 || click.Option >= len(form.Options) {
		return fault.New(fault.Validation, "the question has no such option")
	}
	_, err = w.Answer(ctx, r.OrgID, found.GetPerson(), &runnerv1.AnswerGateRequest{RunId: r.ID, Key: g.GetId(), Value: &form.Options[click.Option]})
	return err
}

// updateMessage puts the outcome of a question in the place of its buttons.
func (w *Worker) updateMessage(ctx context.Context, r *run.Run, f store.Followup) error {
	var posted store.SlackMessage
	if err := json.Unmarshal([]byte(f.Target), &posted); err != nil {
		return err
	}
	g, err := w.Store.GateByID(ctx, r.OrgID, r.ID, posted.GateID)
	if err != nil {
		return err
	}
	m, err := w.questionMessage(ctx, r, posted.Announcement, g)
	if err != nil {
		return err
	}
	m.Outcome = outcome(g, w.Now())
	return w.Sender.UpdateSlack(ctx, account(r), posted.Channel, posted.Timestamp, m.Message)
}

func outcome(g *store.Gate, now time.Time) string {
	var answer struct {
		Value, Other string
		Values       []string
	}
	if json.Unmarshal([]byte(g.Answer), &answer) != nil { // It is empty.
		if g.Expired(now) {
			return "Nobody answered in time."
		}
		return "Its run no longer asks this."
	}
	// Typed text stays in Trestle, as the channel may have readers who have no role there.
	form, _ := question.Parse(g.GetInputJson()) // The message was made from it.
	chosen := slices.DeleteFunc(append(answer.Values, answer.Value), func(value string) bool { return !slices.Contains(form.Options, value) })
	if len(chosen) == 0 || answer.Other != "" {
		return g.AnsweredBy.String() + " answered in their own words."
	}
	return fmt.Sprintf("%s answered: %s", g.AnsweredBy, strings.Join(chosen, ", "))
}
