package cli

import (
	"cmp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/settings"
)

func keysCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the API keys and worker tokens", func(s *session, _ []string) error {
			resp, err := authv1.NewKeyServiceClient(s.conn).ListKeys(s.ctx, &authv1.ListKeysRequest{})
			return listing(s.cmd, resp.GetKeys(), err, "No keys.", "ID NAME ROLE CREATED EXPIRES MAKER", func(k *authv1.Key) []string {
				return []string{k.GetId(), k.GetName(), cmp.Or(show.Enum(k.GetRole()), "worker"), show.Time(k.GetCreateTime()), keyExpiry(k), cmp.Or(k.GetMaker(), "-")}
			})
		}))
	}
	var role, expires string
	create := withJSON(remote("create NAME", "Make an API key and print it", func(s *session, args []string) error {
		parsed, err := show.ParseEnum[apiv1.Role]("--role", role)
		if err != nil {
			return err
		}
		req := &authv1.CreateKeyRequest{Name: args[0], Role: parsed}
		if s.cmd.Flags().Changed("expires") {
			if err := setExpiry(req, strings.TrimSpace(expires)); err != nil {
				return err
			}
		}
		resp, err := authv1.NewKeyServiceClient(s.conn).CreateKey(s.ctx, req)
		return result(s.cmd, resp, err, func() error {
			if end := resp.GetKey().GetExpireTime(); end != nil {
				note("It expires at %s.", show.Time(end))
			}
			return showOnce("The key "+resp.GetKey().GetId(), resp.GetToken())
		})
	}))
	create.Flags().StringVar(&role, "role", "member", "owner, admin, member or viewer")
	create.Flags().StringVar(&expires, "expires", "", "its `LIFETIME`, such as 90d, or never (default: 90d if you are a person, else as long as your own key)")
	revoke := remote("revoke ID", "End a key or a worker token", func(s *session, args []string) error {
		_, err := authv1.NewKeyServiceClient(s.conn).RevokeKey(s.ctx, &authv1.RevokeKeyRequest{Id: args[0]})
		return done(err, "Revoked %s.", args[0])
	})
	// A leaked key must die at once, so this one does not insist.
	revoke.Flags().BoolP("yes", "y", false, "go ahead, which it does anyway")
	return group("keys", "Manage API keys", list, create, revoke)
}

func setExpiry(req *authv1.CreateKeyRequest, text string) error {
	if strings.EqualFold(text, "never") {
		req.Expiry = &authv1.CreateKeyRequest_NeverExpires{NeverExpires: true}
		return nil
	}
	var lifetime time.Duration
	periods := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.PeriodVar(periods, &lifetime, "expires", 0, "")
	if periods.Set("expires", text) != nil || lifetime < time.Second {
		return fault.New(fault.Validation, "--expires cannot be %q", text).WithHint("write a time from 1s to 36500d, such as 90d or 12h, or never")
	}
	req.Expiry = &authv1.CreateKeyRequest_Lifetime{Lifetime: durationpb.New(lifetime)}
	return nil
}

func keyExpiry(key *authv1.Key) string {
	switch end := key.GetExpireTime(); {
	case end == nil:
		return "never"
	case end.AsTime().Before(time.Now()):
		return show.Time(end) + " (expired)"
	default:
		return show.Time(end)
	}
}

func accessCommands() []*cobra.Command {
	return []*cobra.Command{
		loginCommand(), logoutCommand(), whoamiCommand(), ssoCommand(), peopleCommand(), signInsCommand(),
		keysCommand(), originsCommand(), workersCommand(), auditCommand(),
	}
}
