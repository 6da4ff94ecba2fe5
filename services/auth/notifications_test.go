package auth_test

import (
	"testing"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func TestAChannelsSettingsAreChecked(t *testing.T) {
	s := start(t)
	channels := authv1.NewNotificationServiceClient(s.conn)
	setEmail := func(e *authv1.EmailSettings) (*authv1.SetChannelResponse, error) {
		return channels.SetChannel(s.ctx, &authv1.SetChannelRequest{Settings: &authv1.SetChannelRequest_Email{Email: e}})
	}
	for server, want := range map[string]string{
		" SMTP://mail.example.com/\r\n": "smtp://mail.example.com:587", "smtps://[::1]": "smtps://[::1]:465", "smtp://a:25": "smtp://a:25",
		"mail.example.com:587": "", "https://mail.example.com": "", "smtp://a:b@mail.example.com": "", "smtp://a:70000": "", "smtp://a?tls=off": "",
	} {
		resp, err := setEmail(&authv1.EmailSettings{Server: server, From: "trestle@example.com"})
		if got := resp.GetChannel().GetServer(); got != want || want == "" && !fault.Is(err, fault.Validation) {
			t.Errorf("%q gives %q, %v", server, got, err)
		}
	}
	for _, e := range []*authv1.EmailSettings{
		{Server: "smtp://a", From: "trestle"},
		{Server: "smtp://a", From: "a@example.com\r\nBcc: b@example.com"},
		{Server: "smtp://a", From: "a@example.com", Username: "a"},
	} {
		if _, err := setEmail(e); !fault.Is(err, fault.Validation) {
			t.Errorf("%v: %v", e, err)
		}
	}
	for _, slack := range []*authv1.SlackSettings{{BotToken: "xoxb-a"}, {BotToken: "a", SigningSecret: "xoxb-a"}, {BotToken: "xoxp-a", SigningSecret: "a"}} {
		if _, err := channels.SetChannel(s.ctx, &authv1.SetChannelRequest{Settings: &authv1.SetChannelRequest_Slack{Slack: slack}}); !fault.Is(err, fault.Validation) {
			t.Errorf("%v: %v", slack, err)
		}
	}
}
