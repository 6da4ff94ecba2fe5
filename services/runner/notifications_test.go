package runner_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/fakeslack"
	"github.com/trestle-run/trestle/internal/testkit/mailbox"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// notifications takes the on, the channel and the target of each in turn.
func notifications(fields ...string) string {
	var all []string
	for n := range slices.Chunk(fields, 3) {
		all = append(all, fmt.Sprintf(`{"on": %q, "channel": %q, "target": %q}`, n[0], n[1], n[2]))
	}
	return `"notifications": [` + strings.Join(all, ", ") + `]`
}

func TestEveryEventReachesEveryChannel(t *testing.T) {
	const hostile = "Ship <!channel>?\r\nBcc: other@example.com"
	budget := question.Budget{About: question.MaxUSD, Cap: 5}
	for on, c := range map[string]struct {
		cause func(*team, *runnerv1.Assignment)
		says  string
		page  string
	}{
		"question": {func(m *team, a *runnerv1.Assignment) { m.ask(a, &runnerv1.AskRequest{Prompt: hostile}) }, "a asks:\n\nShip ", "inbox"},
		"budget_exceeded": {func(m *team, a *runnerv1.Assignment) {
			m.ask(a, nil)
			m.ask(a, &runnerv1.AskRequest{Entry: budget.Entry(), Prompt: "Raise the cap?"})
		}, "Raise the cap?", "inbox"},
		"failure": {(*team).fail, "failed. it broke", "runs"},
		"completion": {func(m *team, a *runnerv1.Assignment) {
			m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{OutputJson: "1"}})
		}, "completed.", "runs"},
		"cancelled": {func(m *team, a *runnerv1.Assignment) {
			must(runnerv1.NewRunServiceClient(m.gateway).CancelRun(m.as(m.owner), &runnerv1.CancelRunRequest{Id: a.GetRunId()}))
			m.fail(a)
		}, "cancelled.", "runs"},
	} {
		t.Run(on, func(t *testing.T) {
			m := newTeam(t)
			type body struct {
				Text, Link string
				Question   struct{ Prompt string }
			}
			hooks := make(chan body, 10)
			receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				var b body
				must(0, json.NewDecoder(r.Body).Decode(&b))
				hooks <- b
			}))
			defer receiver.Close()
			m.deploy("a", notifications(on, "slack", "#Approvals", on, "email", "Ops <ops@example.com>; dev@example.com", on, "webhook", receiver.URL))
			a := m.start(m.owner, "a")
			c.cause(m, a)

			link := teamURL + "/#/" + c.page + "/" + a.GetRunId()
			post, mail, hook := sent(m, m.slack.Posted, 1)[0], sent(m, m.mail.Received, 1)[0], sent(m, hooks, 1)[0]
			m.has(post.Text, c.says, link)
			m.has(mail.Text, c.says, link)
			m.has(hook.Text+hook.Link, c.says, link)
			if len(post.Markup) != 1 || !slices.Equal(mail.To, []string{"ops@example.com", "dev@example.com"}) || mail.Header.Get("Bcc") != "" {
				t.Errorf("Slack's markup is %q, and the mail %+v", post.Markup, mail)
			}
			if on == "question" && (hook.Question.Prompt != hostile || strings.Contains(hook.Text, "<!channel>")) {
				t.Errorf("the webhook got %+v", hook)
			}
		})
	}
}

func TestAQuestionIsSentOnceAndOnlyWhileItIsOpen(t *testing.T) {
	m := newTeam(t)
	m.deploy("a", notifications("question", "email", "ops@example.com", "budget_exceeded", "email", "ops@example.com"))
	m.serve(false)
	a, ended := m.start(m.owner, "a"), m.start(m.owner, "a")
	m.ask(a, &runnerv1.AskRequest{Entry: "kept", Key: "kept", Prompt: "Still open?"})
	m.ask(a, &runnerv1.AskRequest{Timeout: durationpb.New(time.Microsecond), Key: "late"})
	m.ask(a, &runnerv1.AskRequest{Key: "event:paid", MatchJson: "{}"})
	m.ask(a, nil)
	must(0, m.answer(m.owner, a, "ship"))
	m.ask(ended, nil)
	m.fail(ended)

	m.serve(true)
	m.has(sent(m, m.mail.Received, 1)[0].Text, "Still open?")

	m.finish(a, &runnerv1.Outcome{Kind: &runnerv1.Outcome_Released{}})
	m.serve(true)
	a = m.claim()
	m.ask(a, &runnerv1.AskRequest{Entry: "kept", Key: "kept", Prompt: "Still open?"})
	m.ask(a, &runnerv1.AskRequest{Entry: question.Budget{About: question.MaxTokens, Cap: 5}.Entry(), Prompt: "More tokens?"})
	m.has(sent(m, m.mail.Received, 1)[0].Text, "More tokens?")
}

func TestAChildsQuestionUsesTheNearestNotifications(t *testing.T) {
	m := newTeam(t)
	m.deploy("top", notifications("question", "email", "top@example.com"))
	m.deploy("own", notifications("question", "email", "own@example.com"))
	m.deploy("quiet", notifications("failure", "email", "quiet@example.com"))
	top := m.start(m.owner, "top")
	quiet := m.child(m.child(top, "quiet"), "quiet")
	m.ask(quiet, nil)
	mail := sent(m, m.mail.Received, 1)[0]
	m.has(mail.To[0]+mail.Text, "top@example.com", "quiet asks:", "/inbox/"+quiet.GetRunId())
	m.ask(m.child(top, "own"), nil)
	m.has(sent(m, m.mail.Received, 1)[0].To[0], "own@example.com")
}

func TestHundredsOfQuestionsMakeElevenMessages(t *testing.T) {
	m := newTeam(t)
	m.deploy("top", notifications("question", "email", "ops@example.com"))
	m.deploy("a", "")
	top := m.start(m.owner, "top")
	for range 10 {
		a := m.child(top, "a")
		for range 20 {
			m.ask(a, nil)
		}
	}
	sent(m, m.mail.Received, 10)
	must(0, m.db.Write(t.Context(), `UPDATE runner_followups SET due_at = 0`)) // Five minutes pass.
	m.has(sent(m, m.mail.Received, 1)[0].Text, "and its children: 200.", teamURL+"/#/runs/"+top.GetRunId())
}

func (m *team) notices(a *runnerv1.Assignment) (text string) {
	m.settle()
	for _, e := range m.events(a) {
		if notice := e.GetNotice(); notice != nil {
			text += notice.GetCode() + " " + notice.GetText() + "\n"
		}
	}
	return text
}

func TestARunsLogSaysWhatBecameOfANotificationThatFailed(t *testing.T) {
	m := newTeam(t)
	m.deploy("a", notifications("question", "email", mailbox.Busy, "failure", "email", "${{ secrets.TO }}"))
	a := m.start(m.owner, "a")
	m.ask(a, nil)
	m.has(m.notices(a), "NOTIFICATION_FAILED The email notification on question was not sent, and will be tried again: the mail server put off",
		"NOTIFICATION_SENT The email notification on question was sent at try 2.")
	m.fail(a)
	m.has(m.notices(a), "NOTIFICATION_FAILED The email notification on failure failed: the mail server refused 1 of 1 recipients: [REDACTED] (550")
}

func (m *team) click(post fakeslack.Message, button int, user string, at time.Time) {
	must(0, m.clickIn(m.org, post.Click(post.Buttons[button], user, at)))
}

func (m *team) clickIn(org string, r fakeslack.Request) error {
	_, err := runnerv1.NewChannelServiceClient(m.gateway).ReceiveSlackAction(m.t.Context(), &runnerv1.ReceiveSlackActionRequest{
		Org: org, Timestamp: r.Timestamp, Signature: r.Signature, Body: r.Body,
	})
	return err
}

func TestAButtonAnswersForAPersonWhoMay(t *testing.T) {
	m := newTeam(t)
	m.deploy("a", notifications("question", "slack", fakeslack.Channel))
	dev := m.person("dev", "approvers")
	m.person("lead", "approvers")
	m.person("sales")
	m.slack.Limit("chat.postMessage", 1)
	a := m.start(dev, "a")
	m.ask(a, &runnerv1.AskRequest{
		Entry: question.ApprovalEntry + "1", InputJson: question.ApprovalForm(), Assignees: []string{"group:approvers"}, ExcludeStarter: true,
	})
	post := sent(m, m.slack.Posted, 1)[0]
	m.has(post.Text, "For: group:approvers, but not whoever started the run")

	for why, user := range map[string]fakeslack.User{
		"not for whoever started the run":     {Email: "dev@example.com"},
		"it is for group:approvers":           {Email: "sales@example.com"},
		"guest@example.com has not signed in": {Email: "guest@example.com"},
		"not confirmed":                       {Email: "lead@example.com", Unconfirmed: true},
		"only people of the workspace":        {Email: "lead@example.com", Team: "T0000000002"},
		"users:read.email":                    {},
	} {
		id := m.slack.AddUser(user)
		m.click(post, 0, id, time.Now())
		told := sent(m, m.slack.Ephemeral, 1)[0]
		m.has(told.User+" "+told.Text, id+" Your answer was not taken: ", why)
	}
	lead := m.slack.AddUser(fakeslack.User{Email: "Lead@Example.com"})
	m.click(post, 0, lead, time.Now().Add(-6*time.Minute))
	m.has(sent(m, m.slack.Ephemeral, 1)[0].Text, "click again")
	if err := m.clickIn(rpc.NewID(), post.Click(post.Buttons[0], lead, time.Now())); !fault.Is(err, fault.NotFound) {
		t.Errorf("a click from another org's app: %v", err)
	}
	sent(m, m.audited, 0)

	// The click is acknowledged with no call to Slack, and outlasts both a restart and a 429.
	m.serve(false)
	m.slack.Limit("users.info", 1)
	m.click(post, 1, lead, time.Now())
	m.serve(true)
	entry, updated := sent(m, m.audited, 1)[0], sent(m, m.slack.Updated, 1)[0]
	m.has(entry.GetActor()+" "+entry.GetAction()+" "+entry.GetTarget(), "user:lead@example.com tool.deny "+a.GetRunId())
	m.has(updated.Text, "Ship?", "lead (lead@example.com) answered: deny")
	if updated.Timestamp != post.Timestamp || len(updated.Buttons) > 0 {
		t.Errorf("the update is %+v", updated)
	}
	m.click(post, 0, lead, time.Now())
	m.has(sent(m, m.slack.Ephemeral, 1)[0].Text, "answered already, by lead")
	if notices := m.notices(a); notices != "" {
		t.Errorf("a 429 counted as a failure: %s", notices)
	}
}

func TestASlackMessageShowsAnOutcomeFromElsewhere(t *testing.T) {
	m := newTeam(t)
	m.deploy("top", notifications("question", "slack", fakeslack.ChannelID))
	m.deploy("a", "")
	a := m.child(m.start(m.owner, "top"), "a")
	m.ask(a, nil)
	m.ask(a, &runnerv1.AskRequest{Key: "code", Prompt: "The code?", InputJson: `{"kind": "text"}`})
	m.ask(a, &runnerv1.AskRequest{Key: "left", Prompt: "Left open?"})
	sent(m, m.slack.Posted, 3)

	must(0, m.answer(m.owner, a, "ship"))
	m.has(sent(m, m.slack.Updated, 1)[0].Text, "Ship?", "owner answered: yes")
	must(0, m.answer(m.owner, a, "code"))
	m.has(sent(m, m.slack.Updated, 1)[0].Text, "The code?", "owner answered in their own words.")
	m.fail(a)
	m.has(sent(m, m.slack.Updated, 1)[0].Text, "Left open?", "Its run no longer asks this.")
}

func TestAnErrorMentionsNobodyInAChat(t *testing.T) {
	m, texts := newTeam(t), make(chan string, 1)
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var body struct{ Text string }
		must(0, json.NewDecoder(r.Body).Decode(&body))
		texts <- body.Text
	}))
	defer chat.Close()
	m.deploy("a", notifications("failure", "webhook", chat.URL))
	m.finish(m.start(m.owner, "a"), &runnerv1.Outcome{Kind: &runnerv1.Outcome_Failure{Failure: fault.New("BAD", "<!channel> \u202eok").Proto()}})
	m.has(sent(m, texts, 1)[0], "&lt;!channel&gt; ok")
}
