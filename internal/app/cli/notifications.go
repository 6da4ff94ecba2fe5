package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

func notificationsCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the channels that are set up", func(s *session, _ []string) error {
			resp, err := authv1.NewNotificationServiceClient(s.conn).ListChannels(s.ctx, &authv1.ListChannelsRequest{})
			return listing(s.cmd, resp.GetChannels(), err, "No channels. `trestle notifications set slack` or `set email` adds one.", "CHANNEL UPDATED SETTINGS",
				func(c *authv1.Channel) []string {
					return []string{c.GetName(), show.Time(c.GetUpdateTime()), s.describeChannel(c)}
				})
		}))
	}
	test := remote("test CHANNEL TARGET", "Send a message to a Slack channel or to email addresses", func(s *session, args []string) error {
		_, err := runnerv1.NewChannelServiceClient(s.conn).TestChannel(s.ctx, &runnerv1.TestChannelRequest{Channel: strings.ToLower(args[0]), Target: args[1]})
		return done(err, "Sent a test to %s.", args[1])
	})
	remove := destructive(remote("delete CHANNEL", "Forget a channel and its credentials", func(s *session, args []string) error {
		_, err := authv1.NewNotificationServiceClient(s.conn).DeleteChannel(s.ctx, &authv1.DeleteChannelRequest{Name: strings.ToLower(args[0])})
		return done(err, "Deleted %s.", args[0])
	}), "stop all notifications by %s")
	return group("notifications", "Set up the channels that notifications use", list, setChannelCommand(), test, remove)
}

func setChannelCommand() *cobra.Command {
	email := &authv1.EmailSettings{}
	cmd := withJSON(remote("set CHANNEL", "Set up slack or email, with its credentials from standard input", func(s *session, args []string) error {
		req, err := s.readChannel(strings.ToLower(args[0]), email)
		if err != nil {
			return err
		}
		resp, err := authv1.NewNotificationServiceClient(s.conn).SetChannel(s.ctx, req)
		return result(s.cmd, resp, err, func() error {
			c := resp.GetChannel()
			return done(nil, "Set up %[1]s: %[2]s\nTry it with `trestle notifications test %[1]s TARGET`.", c.GetName(), s.describeChannel(c))
		})
	}))
	cmd.Flags().StringVar(&email.Server, "smtp", "", "for email: the server's `URL`, as smtp://HOST:587 or smtps://HOST:465")
	cmd.Flags().StringVar(&email.From, "from", "", "for email: the sender's `ADDRESS`")
	cmd.Flags().StringVar(&email.Username, "username", "", "for email: log in with this `NAME`, and the password on standard input")
	return cmd
}

func (s *session) readChannel(name string, email *authv1.EmailSettings) (_ *authv1.SetChannelRequest, err error) {
	switch name {
	case descriptor.Slack:
		if slices.ContainsFunc([]string{"smtp", "from", "username"}, s.cmd.Flags().Changed) {
			return nil, fault.New(fault.Validation, "--smtp, --from and --username are for email")
		}
		slack, err := s.readSlackApp()
		return &authv1.SetChannelRequest{Settings: &authv1.SetChannelRequest_Slack{Slack: slack}}, err
	case descriptor.Email:
		if email.GetServer() == "" || email.GetFrom() == "" {
			return nil, fault.New(fault.Validation, "email needs a server and a sender").WithHint("add --smtp smtp://mail.example.com --from trestle@example.com")
		}
		if email.GetUsername() != "" {
			email.Password, err = readHidden(s.ctx, "Password")
		}
		return &authv1.SetChannelRequest{Settings: &authv1.SetChannelRequest_Email{Email: email}}, err
	}
	return nil, fault.New(fault.Validation, "there is no channel %q to set up", name).WithHint("name slack or email; a webhook needs no setting up")
}

func (s *session) readSlackApp() (*authv1.SlackSettings, error) {
	given, err := readHidden(s.ctx, "Bot token")
	if err == nil && term.IsTerminal(int(os.Stdin.Fd())) {
		var secret string
		secret, err = readHidden(s.ctx, "Signing secret")
		given += "\n" + secret
	}
	if err != nil {
		return nil, err
	}
	words := strings.Fields(given)
	if len(words) != 2 {
		return nil, fault.New(fault.Validation, "Slack needs a bot token and a signing secret").WithHint("give them on standard input in that order, one on each line")
	}
	return &authv1.SlackSettings{BotToken: words[0], SigningSecret: words[1]}, nil
}

func (s *session) describeChannel(c *authv1.Channel) string {
	if c.GetName() == descriptor.Slack {
		return "the app's request URL is " + s.link(c.GetRequestPath())
	}
	text := "from " + c.GetFrom() + " through " + c.GetServer()
	if c.GetUsername() != "" {
		text += " as " + c.GetUsername()
	}
	return text
}

// warnOfChannels names each channel that a workflow notifies by and that is not set up.
func (s *session) warnOfChannels(d *descriptor.Descriptor) {
	for _, name := range []string{descriptor.Slack, descriptor.Email} {
		if !slices.ContainsFunc(d.Notifications, func(n descriptor.Notification) bool { return n.Channel == name }) {
			continue
		}
		// It serves a warning, so a failure is passed over.
		resp, err := authv1.NewNotificationServiceClient(s.conn).ListChannels(s.ctx, &authv1.ListChannelsRequest{})
		if err == nil && !slices.ContainsFunc(resp.GetChannels(), func(c *authv1.Channel) bool { return c.GetName() == name }) {
			note("warning: %[1]s notifies by %[2]s, which is not set up; an admin does that with `trestle notifications set %[2]s`", d.Slug, name)
		}
	}
}
