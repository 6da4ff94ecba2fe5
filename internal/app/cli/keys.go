package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

func keysCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the API keys and worker tokens", func(s *session, _ []string) error {
			resp, err := authv1.NewKeyServiceClient(s.conn).ListKeys(s.ctx, &authv1.ListKeysRequest{})
			return listing(s.cmd, resp.GetKeys(), err, "No keys.", "ID NAME ROLE CREATED", func(k *authv1.Key) []string {
				return []string{k.GetId(), k.GetName(), cmp.Or(show.Enum(k.GetRole()), "worker"), show.Time(k.GetCreateTime())}
			})
		}))
	}
	var role string
	create := withJSON(remote("create NAME", "Make an API key and print it", func(s *session, args []string) error {
		parsed, err := show.ParseEnum[apiv1.Role]("--role", role)
		if err != nil {
			return err
		}
		resp, err := authv1.NewKeyServiceClient(s.conn).CreateKey(s.ctx, &authv1.CreateKeyRequest{Name: args[0], Role: parsed})
		return result(s.cmd, resp, err, func() error { return showOnce("The key "+resp.GetKey().GetId(), resp.GetToken()) })
	}))
	create.Flags().StringVar(&role, "role", "member", "owner, admin, member or viewer")
	revoke := remote("revoke ID", "End a key or a worker token", func(s *session, args []string) error {
		_, err := authv1.NewKeyServiceClient(s.conn).RevokeKey(s.ctx, &authv1.RevokeKeyRequest{Id: args[0]})
		return done(err, "Revoked %s.", args[0])
	})
	// A leaked key must die at once, so this one does not insist.
	revoke.Flags().BoolP("yes", "y", false, "go ahead, which it does anyway")
	return group("keys", "Manage API keys", list, create, revoke)
}

func accessCommands() []*cobra.Command {
	return []*cobra.Command{loginCommand(), logoutCommand(), whoamiCommand(), keysCommand(), workersCommand(), auditCommand()}
}
