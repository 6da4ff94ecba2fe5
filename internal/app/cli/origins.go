package cli

import (
	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
)

func originsCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the origins whose pages may call the API", func(s *session, _ []string) error {
			resp, err := authv1.NewOriginServiceClient(s.conn).ListOrigins(s.ctx, &authv1.ListOriginsRequest{})
			const none = "No origins, so no other site's page may call. `trestle origins add ORIGIN` adds one."
			return listing(s.cmd, resp.GetOrigins(), err, none, "ORIGIN", func(o *authv1.Origin) []string { return []string{o.GetOrigin()} })
		}))
	}
	add := remote("add ORIGIN", "Let the pages of an origin, such as https://shop.example.com, call the API", func(s *session, args []string) error {
		resp, err := authv1.NewOriginServiceClient(s.conn).AddOrigin(s.ctx, &authv1.AddOriginRequest{Origin: args[0]})
		return done(err, "Pages of %s may call with the org's tokens.", resp.GetOrigin())
	})
	remove := remote("delete ORIGIN", "Refuse an origin's pages from now on", func(s *session, args []string) error {
		_, err := authv1.NewOriginServiceClient(s.conn).DeleteOrigin(s.ctx, &authv1.DeleteOriginRequest{Origin: args[0]})
		return done(err, "Deleted the origin %s.", args[0])
	})
	return group("origins", "Manage which sites' pages may call the API", list, add, remove)
}
