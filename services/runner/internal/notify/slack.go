package notify

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/slack-go/slack"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// PostSlack posts a message, and returns the channel's ID and the timestamp that name it.
func (s *Sender) PostSlack(ctx context.Context, a Account, channel string, m Message) (channelID, timestamp string, err error) {
	err = s.callSlack(ctx, a, "chat.postMessage", channel, func(ctx context.Context, client *slack.Client) error {
		channelID, timestamp, err = client.PostMessageContext(ctx, channel, slackOptions(m)...)
		return err
	})
	return channelID, timestamp, err
}

// UpdateSlack replaces a message.
func (s *Sender) UpdateSlack(ctx context.Context, a Account, channelID, timestamp string, m Message) error {
	return s.callSlack(ctx, a, "chat.update", "", func(ctx context.Context, client *slack.Client) error {
		_, _, _, err := client.UpdateMessageContext(ctx, channelID, timestamp, slackOptions(m)...)
		return err
	})
}

// TellSlackUser shows a text to one user in a channel, and to nobody else.
func (s *Sender) TellSlackUser(ctx context.Context, a Account, channelID, user, text string) error {
	return s.callSlack(ctx, a, "chat.postEphemeral", "", func(ctx context.Context, client *slack.Client) error {
		_, err := client.PostEphemeralContext(ctx, channelID, user, slackOptions(Message{Text: text})...)
		return err
	})
}

// SlackEmail returns a user's address, or FORBIDDEN if Slack does not vouch for one.
func (s *Sender) SlackEmail(ctx context.Context, a Account, userID string) (email string, err error) {
	err = s.callSlack(ctx, a, "users.info", "", func(ctx context.Context, client *slack.Client) error {
		app, err := client.AuthTestContext(ctx)
		if err != nil {
			return err
		}
		user, err := client.GetUserInfoContext(ctx, userID)
		if err != nil {
			return err
		}
		// In a shared channel, another workspace's admins decide what their users' addresses are.
		ours := user.TeamID == app.TeamID || app.EnterpriseID != "" && user.Enterprise.EnterpriseID == app.EnterpriseID
		switch {
		case !ours || user.IsStranger || user.IsBot || user.Deleted:
			return fault.New(fault.Forbidden, "only people of the workspace in which the app is installed can answer in Slack")
		case user.Profile.Email == "":
			return fault.New(fault.Forbidden, "Slack does not give your email address").WithHint("an admin must give the app the scope users:read.email")
		case !user.IsEmailConfirmed:
			return fault.New(fault.Forbidden, "your email address is not confirmed in Slack").WithHint("confirm it, or open the question's link")
		}
		email = user.Profile.Email
		return nil
	})
	return email, err
}

// slackClient follows no redirect, which would carry the token along. It needs no
// guard, as the operator names its address.
var slackClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// callSlack makes a call in its turn. channel is set for a call that posts to one.
func (s *Sender) callSlack(ctx context.Context, a Account, method, channel string, call func(context.Context, *slack.Client) error) error {
	limited := a.OrgID + " " + method
	if wait := s.pace.admit(limited, channel, time.Now()); wait > 0 {
		return Wait(wait)
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	opened, err := s.open(ctx, a, descriptor.Slack)
	if err != nil {
		return err
	}
	token := opened.GetSlack().GetBotToken()
	err = call(ctx, slack.New(token, slack.OptionAPIURL(s.SlackURL+"/"), slack.OptionHTTPClient(slackClient)))
	if limit, ok := errors.AsType[*slack.RateLimitedError](err); ok {
		wait := min(max(limit.RetryAfter, time.Second), time.Hour)
		s.pace.hold(limited, time.Now().Add(wait))
		return Wait(wait)
	}
	if refusal, ok := errors.AsType[slack.SlackErrorResponse](err); ok {
		return explainSlack(refusal)
	}
	return Hide(err, token)
}

// explainSlack leaves open whatever a person can mend in Slack.
func explainSlack(refusal slack.SlackErrorResponse) error {
	said := fmt.Sprintf("Slack answered %.100s", refusal.Err)
	switch refusal.Err {
	case "channel_not_found", "not_in_channel":
		return errors.New(said + "; check the channel's name, and invite the app to it")
	case "missing_scope":
		return fmt.Errorf("%s; give the app the scope %.100s, and install it again", said, refusal.Needed)
	case "invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive":
		return errors.New(said + "; set a new token with `trestle notifications set slack`")
	case "message_not_found", "cant_update_message", "edit_window_closed", "user_not_in_channel", "is_archived":
		return fmt.Errorf("%s; %w", said, ErrFinal)
	}
	if strings.HasPrefix(refusal.Err, "invalid_") || strings.HasSuffix(refusal.Err, "_too_long") {
		return fmt.Errorf("%s; %w", said, ErrFinal)
	}
	return errors.New(said)
}
