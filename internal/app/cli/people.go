package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

func peopleCommand() *cobra.Command {
	list := func() *cobra.Command {
		var limit uint32
		cmd := withJSON(remote("list", "List the people who have come in by single sign-on", func(s *session, _ []string) error {
			people, err := paged(limit, func(size uint32, token string) ([]*authv1.Person, string, error) {
				resp, err := authv1.NewPersonServiceClient(s.conn).ListPeople(s.ctx, &authv1.ListPeopleRequest{PageSize: size, PageToken: token})
				return resp.GetPeople(), resp.GetNextPageToken(), err
			})
			return listing(s.cmd, people, err, "Nobody has signed in. `trestle sso` shows the settings.", "EMAIL NAME ROLE SIGNED-IN GROUPS", func(p *authv1.Person) []string {
				return []string{p.GetEmail(), p.GetName(), cmp.Or(show.Enum(p.GetRole()), "none"), show.Time(p.GetSignInTime()), strings.Join(p.GetGroups(), ", ")}
			})
		}))
		cmd.Flags().Uint32Var(&limit, "limit", 10_000, "most people to list")
		return cmd
	}
	var keepKeys bool
	remove := destructive(remote("remove EMAIL", "End a person's sign-ins, and revoke the keys that they made", func(s *session, args []string) error {
		resp, err := authv1.NewPersonServiceClient(s.conn).RemovePerson(s.ctx, &authv1.RemovePersonRequest{Email: args[0], KeepKeys: keepKeys})
		if revoked := resp.GetRevokedKeys(); len(revoked) > 0 {
			note("Revoked the keys that they made: %s.", strings.Join(revoked, ", "))
		}
		return done(err, "Removed %s. They can sign in again for as long as the identity provider gives them a role.", args[0])
	}), "end the sign-ins of %s and, without --keep-keys, revoke the keys and worker tokens that they made")
	remove.Flags().BoolVar(&keepKeys, "keep-keys", false, "leave the keys and worker tokens that they made in force")
	return group("people", "List and remove the org's people", list, remove)
}

func signInsCommand() *cobra.Command {
	list := func() *cobra.Command {
		var email string
		var limit uint32
		cmd := withJSON(remote("list", "List people's sign-ins that have not ended, newest first", func(s *session, _ []string) error {
			signIns, err := paged(limit, func(size uint32, token string) ([]*authv1.PersonSignIn, string, error) {
				resp, err := authv1.NewPersonServiceClient(s.conn).ListSignIns(s.ctx, &authv1.ListSignInsRequest{Email: email, PageSize: size, PageToken: token})
				return resp.GetSignIns(), resp.GetNextPageToken(), err
			})
			return listing(s.cmd, signIns, err, "No sign-ins.", "ID EMAIL FOR BEGAN EXPIRES", func(in *authv1.PersonSignIn) []string {
				client := "dashboard"
				if in.GetCli() {
					client = "terminal"
				}
				return []string{in.GetId(), in.GetEmail(), client, show.Time(in.GetCreateTime()), show.Time(in.GetExpireTime())}
			})
		}))
		cmd.Flags().StringVar(&email, "person", "", "only those of the person with this `EMAIL`")
		cmd.Flags().Uint32Var(&limit, "limit", 100, "most sign-ins to list")
		return cmd
	}
	revoke := remote("revoke ID|EMAIL", "End one sign-in, or all of a person's", func(s *session, args []string) error {
		req := &authv1.RevokeSignInsRequest{Which: &authv1.RevokeSignInsRequest_Id{Id: args[0]}}
		if strings.Contains(args[0], "@") {
			req.Which = &authv1.RevokeSignInsRequest_Email{Email: args[0]}
		}
		resp, err := authv1.NewPersonServiceClient(s.conn).RevokeSignIns(s.ctx, req)
		if err != nil {
			return err
		}
		note("Sign-ins ended: %d.", resp.GetRevoked())
		if resp.GetRemainingKeys() > 0 {
			note("Keys that they made, and that still work: %d. `trestle keys` lists them, and `trestle people remove` revokes them.", resp.GetRemainingKeys())
		}
		return nil
	})
	// As with a key, a stolen sign-in must die at once.
	revoke.Flags().BoolP("yes", "y", false, "go ahead, which it does anyway")
	return group("sign-ins", "List and revoke people's sign-ins", list, revoke)
}
