package e2e

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakeslack"
	"github.com/trestle-run/trestle/internal/testkit/mailbox"
)

func notifying(target string) string {
	return `"notifications": [{"on": "completion", "channel": "webhook", "target": "` + target + `"}]`
}

func TestANotificationsTargetMayBeASecret(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		got := make(chan string, 10)
		receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got <- r.URL.Path }))
		defer receiver.Close()
		name, staging := strings.ReplaceAll(unique("CHAT_URL"), "-", "_"), unique("staging")
		flow := newPkg(t, notifying("${{ secrets."+name+" }}"), program(`return secrets.get("`+name+`").catch((e) => e.code);`))
		c.ok("environments", "create", staging)
		c.ok("secrets", "set", name, "--value", receiver.URL+"/staging\r\n", "-e", staging)

		early := c.run(flow.Dir)
		c.ok("secrets", "set", name, "--value", receiver.URL+"/base")
		equal(t, "the target of a run that ended before its secret was set", receive(t, "a notification", got), "/base")
		equal(t, "what the program gets of the secret", c.output(flow.Slug, "-e", staging), `"SECRET_UNDECLARED"`)
		equal(t, "staging's target", receive(t, "a notification", got), "/staging")
		matches(t, c.ok("audit", "--limit", "1000"), "notification:"+early.ID+` +secret.read +`+name)
		if strings.Contains(c.logs(), receiver.URL+"/base") {
			t.Error("the server's log has the target")
		}
		matches(t, c.fails("check", newPkg(t, notifying("https://chat.example.com/${{ secrets.PATH }}"), echo).Dir), "put the whole URL in the secret")
	})
}

func TestAViewerSeesOnlyTheHostOfATarget(t *testing.T) {
	t.Parallel()
	c := sharedDev(t)
	viewer := c.with("TRESTLE_TOKEN", c.ok("keys", "create", unique("viewer"), "--role", "viewer"))
	const target = "https://user:hidden@chat.example.com/hidden?key=hidden"
	literal, secret := newPkg(t, notifying(target), echo), newPkg(t, notifying("${{ secrets.CHAT_URL }}"), echo)
	c.ok("deploy", literal.Dir)
	c.ok("deploy", secret.Dir)

	matches(t, c.ok("workflows", "show", literal.Slug, "--json"), "user:hidden@")
	shown := viewer.ok("workflows", "show", literal.Slug, "--json")
	if matches(t, shown, `"target":"chat.example.com"`); strings.Contains(shown, "hidden") {
		t.Errorf("a viewer read the target: %s", shown)
	}
	matches(t, viewer.fails("workflows", "show", literal.Slug, "--source"), "a viewer may not read", `secrets\.NAME`)
	matches(t, viewer.ok("workflows", "show", secret.Slug, "--json"), `secrets\.CHAT_URL`)
	matches(t, viewer.ok("workflows", "show", secret.Slug, "--source"), "export default")
}

const asksToShip = `import { humanInput } from "@trestle/sdk";
	export default () => humanInput({ key: "ship", prompt: "Ship <b>4711</b>?", input: { kind: "choice", options: ["yes", "no"], allowOther: false } });`

// setChannel runs `trestle notifications set` with credentials on standard input.
func (c *client) setChannel(credentials string, args ...string) {
	c.t.Helper()
	if set := c.spawn(credentials, append([]string{"notifications", "set"}, args...)...).wait(); set.Code != 0 {
		c.t.Fatalf("setting up %v: %+v", args, set)
	}
}

// This is the only test that may set up email on the shared servers, as an org has one such channel.
func TestAnEmailLinksToItsQuestion(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		box := mailbox.New(t, mailbox.Options{})
		flow := newPkg(t, `"notifications": [{"on": "question", "channel": "email", "target": "ops@example.com"}]`, asksToShip)
		matches(t, c.fails("notifications", "test", "email", "ops@example.com"), "failed: the channel email is not set up; an admin sets it up")
		c.setChannel(mailbox.Password+"\r\n", "email", "--smtp", "smtp://"+box.Addr, "--from", "Trestle <trestle@example.com>", "--username", mailbox.Username)
		listed := c.ok("notifications")
		matches(t, listed, "email .* through smtp://"+box.Addr+" as trestle")

		id := c.start(flow.Dir)
		mail, asked := receive(t, "the email", box.Received), c.awaitGate(id, "ship")
		page := "inbox/" + id + "/" + asked.ID
		matches(t, mail.Text, "Ship <b>4711</b>", `Options: yes \| no`, "(?m)^https?://.*/#/"+page+"$")
		if c.Dev != nil {
			v := visit(t, c.URL)
			v.signIn(c.Token)
			v.open(page, "Ship <b>4711</b>?", "Waiting for an answer.")
			c.awaitGate(id, "ship") // Opening the link has not answered.
			v.press("yes")
			v.sees("answered “yes”")
			v.open("inbox", "Inbox")
			v.open(page, "Ship <b>4711</b>?", "answered “yes”")
		} else {
			c.ok("respond", id, "ship", "--value", "yes")
		}
		matches(t, string(c.await(id).Output), `"value":"yes"`)

		c.ok("notifications", "delete", "email", "--yes")
		if strings.Contains(listed+c.logs(), mailbox.Password) {
			t.Error("the password is in the list or in the server's log")
		}
	})
}

func TestSlacksClicksAreVerified(t *testing.T) {
	t.Parallel()
	slack := fakeslack.New(t)
	c := own(t, startDev, map[string]string{"TRESTLE_SLACK_URL": slack.URL, "TRESTLE_POLL_INTERVAL": "100ms"})
	flow := newPkg(t, `"notifications": [{"on": "question", "channel": "slack", "target": "#approvals"}]`, asksToShip)
	id := c.start(flow.Dir)
	eventually(t, "the run's log says that Slack is not set up", func() bool {
		return slices.ContainsFunc(c.events(id), func(e *runnerv1.Event) bool {
			return strings.Contains(e.GetNotice().GetText(), "tried again: the channel slack is not set up")
		})
	})
	c.setChannel("\uFEFF"+fakeslack.BotToken+"\r\n"+fakeslack.SigningSecret+"\r\n", "slack")
	post := receive(t, "the question", slack.Posted)
	matches(t, c.fails("notifications", "test", "slack", fakeslack.ClosedChannel), "not_in_channel; .*invite the app")

	send := func(path string, r fakeslack.Request) int {
		req, err := http.NewRequestWithContext(bounded(t), http.MethodPost, c.URL+path, bytes.NewReader(r.Body))
		must(t, err)
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		req.Header.Set("X-Slack-Request-Timestamp", r.Timestamp)
		req.Header.Set("X-Slack-Signature", r.Signature)
		resp, err := c.httpClient().Do(req)
		must(t, err)
		defer resp.Body.Close()
		return resp.StatusCode
	}
	const path = "/slack/actions"
	guest := slack.AddUser(fakeslack.User{Email: "guest@example.com"})
	click := post.Click(post.Buttons[0], guest, time.Now())
	altered := click
	altered.Body = post.Click(post.Buttons[1], guest, time.Now()).Body
	equal(t, "an altered click", send(path, altered), http.StatusUnauthorized)
	equal(t, "an old click", send(path, post.Click(post.Buttons[0], guest, time.Now().Add(-6*time.Minute))), http.StatusUnauthorized)
	equal(t, "a click for another org", send(path+"/other", click), http.StatusUnauthorized)
	equal(t, "a genuine click", send(path, click), http.StatusOK)
	matches(t, receive(t, "the refusal of someone who has never signed in", slack.Ephemeral).Text, "Your answer was not taken")

	c.ok("respond", id, "ship", "--value", "no")
	matches(t, receive(t, "the outcome", slack.Updated).Text, "answered: no")
	matches(t, c.ok("audit"), "notification:"+id+" +channel.use +slack", "channel.set +slack")
	if logs := c.logs(); strings.Contains(logs, fakeslack.BotToken) || strings.Contains(logs, fakeslack.SigningSecret) {
		t.Error("the server's log has a credential")
	}
}
