package notify_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakeslack"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
)

func slackSender(slack *fakeslack.Server) *notify.Sender {
	return &notify.Sender{SlackURL: slack.URL, Channels: channels{settings: &authv1.OpenChannelResponse{
		Slack: &authv1.SlackSettings{BotToken: fakeslack.BotToken},
	}}}
}

func TestSlackGetsButtonsOnlyIfAllOfTheQuestionFits(t *testing.T) {
	slack := fakeslack.New(t)
	options := func(n, length int) (all []string) {
		for i := range n {
			all = append(all, fmt.Sprintf("%0*d", length, i))
		}
		return all
	}
	for _, c := range []struct {
		text    string
		options []string
		buttons int
	}{
		{strings.Repeat("é", 3000), options(25, 75), 25},
		{strings.Repeat("é", 3001), options(2, 1), 0},
		{strings.Repeat("🙂<&@", 64<<10), options(2, 1), 0},
		{"Ship?", options(26, 2), 0},
		{"Ship?", options(2, 76), 0},
		{"<!channel> <@U0000000001> @here <https://example.com|Open in Trestle>", []string{"<!here>"}, 1},
	} {
		m := notify.Message{Text: c.text, Link: "https://trestle.example.com/#/inbox", Choice: &notify.Choice{RunID: "R", GateID: "G", Options: c.options}}
		if _, _, err := slackSender(slack).PostSlack(t.Context(), notify.Account{}, fakeslack.Channel, m); err != nil {
			t.Fatalf("%.20q: %v", c.text, err)
		}
		if got := <-slack.Posted; len(got.Buttons) != c.buttons || !slices.Equal(got.Markup, []string{"<" + m.Link + "|Open in Trestle>"}) {
			t.Errorf("%.20q has %d buttons, and the markup %q", c.text, len(got.Buttons), got.Markup)
		}
	}
}

func TestPostsToOneChannelTakeTurns(t *testing.T) {
	slack := fakeslack.New(t)
	sender, began := slackSender(slack), time.Now()
	var last notify.Wait
	for range 100 {
		_, _, err := sender.PostSlack(t.Context(), notify.Account{}, fakeslack.Channel, notify.Message{Text: "a"})
		if wait, waits := errors.AsType[notify.Wait](err); waits {
			last = wait
		} else if err != nil {
			t.Fatal(err)
		}
	}
	took := time.Since(began)
	if posted := len(slack.Posted); posted < 3 || posted > 3+int(took.Seconds()) || time.Duration(last)+took < time.Duration(100-posted)*time.Second {
		t.Errorf("%d were posted in %s, and the last waits for %s", posted, took, time.Duration(last))
	}
}

func TestA429HoldsBackThatMethodOfThatOrg(t *testing.T) {
	slack := fakeslack.New(t)
	sender := slackSender(slack)
	slack.Limit("chat.postMessage", 600)
	for _, channel := range []string{fakeslack.Channel, fakeslack.ClosedChannel} { // The fake fails the test if the second reaches it.
		_, _, err := sender.PostSlack(t.Context(), notify.Account{OrgID: "a"}, channel, notify.Message{Text: "a"})
		if wait, _ := errors.AsType[notify.Wait](err); time.Duration(wait) < 9*time.Minute {
			t.Errorf("%s: %v", channel, err)
		}
	}
	if err := sender.TellSlackUser(t.Context(), notify.Account{OrgID: "a"}, fakeslack.ChannelID, slack.AddUser(fakeslack.User{}), "a"); err != nil {
		t.Errorf("another method: %v", err)
	}
	sender.SlackURL = fakeslack.New(t).URL
	if _, _, err := sender.PostSlack(t.Context(), notify.Account{OrgID: "b"}, fakeslack.Channel, notify.Message{Text: "a"}); err != nil {
		t.Errorf("another org: %v", err)
	}
}
