package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func webhooksCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the endpoints", func(s *session, _ []string) error {
			resp, err := authv1.NewWebhookServiceClient(s.conn).ListWebhooks(s.ctx, &authv1.ListWebhooksRequest{})
			return listing(s.cmd, resp.GetWebhooks(), err, "No webhooks. `trestle webhooks create NAME` adds one.", "NAME URL PRESET DESCRIPTION",
				func(w *authv1.Webhook) []string {
					return []string{w.GetName(), s.link(w.GetPath()), strings.TrimSpace(show.Enum(w.GetPreset()) + " " + w.GetHeader()), w.GetDescription()}
				})
		}))
	}
	var preset, secret string
	req := &authv1.CreateWebhookRequest{}
	readSecret := func(s *session) (given string, err error) {
		given = secret
		if secret == "-" {
			given, err = readHidden(s.ctx, "Secret")
		}
		if err == nil && given == "" && s.cmd.Flags().Changed("secret") {
			return "", fault.New(fault.Validation, "--secret is empty").WithHint("give the sender's secret, or leave the flag out to have one made")
		}
		return given, err
	}
	create := withJSON(remote("create NAME", "Make an endpoint and print its secret", func(s *session, args []string) (err error) {
		if req.Preset, err = show.ParseEnum[authv1.Preset]("--preset", strings.ReplaceAll(preset, "-", "_")); err != nil {
			return err
		}
		req.Name = args[0]
		if req.Secret, err = readSecret(s); err != nil {
			return err
		}
		resp, err := authv1.NewWebhookServiceClient(s.conn).CreateWebhook(s.ctx, req)
		return result(s.cmd, resp, err, func() error { return showMade(req.GetSecret(), s.link(resp.GetWebhook().GetPath()), resp.GetSecret()) })
	}))
	create.Flags().StringVar(&preset, "preset", "token",
		"token, custom_header, signature, github, stripe, slack, linear, sentry, pagerduty or standard_webhooks")
	create.Flags().StringVar(&req.Header, "header", "", "the header that holds the secret, with custom_header")
	create.Flags().StringVar(&req.Description, "description", "", "what it is for")
	rotate := withJSON(remote("rotate NAME", "Replace an endpoint's secret at once", func(s *session, args []string) error {
		given, err := readSecret(s)
		if err != nil {
			return err
		}
		resp, err := authv1.NewWebhookServiceClient(s.conn).RotateWebhook(s.ctx, &authv1.RotateWebhookRequest{Name: args[0], Secret: given})
		return result(s.cmd, resp, err, func() error { return showMade(given, args[0], resp.GetSecret()) })
	}))
	for _, cmd := range []*cobra.Command{create, rotate} {
		cmd.Flags().StringVar(&secret, "secret", "", "the sender's own secret, or - to read it from standard input (default: a new one, where the sender can take it)")
	}
	remove := destructive(remote("delete NAME", "Delete an endpoint", func(s *session, args []string) error {
		_, err := authv1.NewWebhookServiceClient(s.conn).DeleteWebhook(s.ctx, &authv1.DeleteWebhookRequest{Name: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the webhook %s")
	key := withJSON(remote("signing-key", "Print the key with which receivers check notifications", func(s *session, _ []string) error {
		resp, err := authv1.NewWebhookServiceClient(s.conn).GetSigningKey(s.ctx, &authv1.GetSigningKeyRequest{})
		return result(s.cmd, resp, err, func() error {
			_, err := fmt.Println(resp.GetKey())
			return err
		})
	}))
	return group("webhooks", "Manage the endpoints that start workflows", list, create, rotate, remove, key,
		deliveriesCommand(), deliveryCommand(), resendCommand())
}

// showMade prints a secret only if the person does not have it already.
func showMade(given, of, secret string) error {
	if given != "" {
		return done(nil, "Set the secret of %s.", of)
	}
	return showOnce("The secret of "+of, secret)
}

// link leaves out the address of a server that ends with the command.
func (s *session) link(path string) string {
	if s.own != nil {
		return path
	}
	return s.url + path
}
