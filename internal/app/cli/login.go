package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func loginCommand() *cobra.Command {
	var t target
	var sso bool
	cmd := command("login", "Store a server with a key, which is asked for unless given, or sign in with a browser", func(cmd *cobra.Command, _ []string) (err error) {
		if err := t.settle(); err != nil {
			return err
		}
		if sso {
			if err := t.findForSSO(); err != nil {
				return err
			}
		}
		if t.given.URL == "" {
			return fault.New(fault.Validation, "there is no server to log in to").WithHint("add --url, such as https://trestle.example.com")
		}
		if t.given.Token == "" && !sso {
			if t.given.Token, err = readHidden(cmd.Context(), "API key (or none, for single sign-on)"); err != nil {
				return err
			}
			sso = t.given.Token == "" && atTerminal()
		}
		if sso {
			if t.given.Token, err = browserToken(cmd.Context(), t.given); err != nil {
				return err
			}
		}
		t.given.Token = strings.TrimSpace(t.given.Token)
		if t.given.CAFile != "" {
			if t.given.CAFile, err = filepath.Abs(t.given.CAFile); err != nil {
				return err
			}
		}
		s, err := dial(cmd, t.given, nil, func() {})
		if err != nil {
			return err
		}
		defer s.close()
		me, err := authv1.NewKeyServiceClient(s.conn).WhoAmI(s.ctx, &authv1.WhoAmIRequest{})
		if sso && fault.Is(err, fault.Unauthorized) {
			return errLoginCode
		}
		if err != nil {
			return s.explain(err)
		}
		if err := errors.Join(os.MkdirAll(t.dataDir, 0o700), t.given.Save(t.loginFile())); err != nil {
			return err
		}
		who := show.Enum(me.GetKey().GetRole()) + " of " + me.GetOrgName()
		if person := me.GetPerson(); person != nil {
			who = fmt.Sprintf("%s, %s, until %s", person.GetEmail(), who, show.Time(me.GetKey().GetExpireTime()))
		}
		note("Logged in to %s as %s.", s.url, who)
		return nil
	})
	t.bind(cmd)
	cmd.Flags().BoolVar(&sso, "sso", false, "sign in with a browser, at the org's identity provider; without --url, to the same server as before")
	return cmd
}

// findForSSO takes the server that commands would use, since a person signs in again and again.
func (t *target) findForSSO() (err error) {
	if t.given.Token != "" {
		return fault.New(fault.Validation, "--token (TRESTLE_TOKEN) is set, and commands would use it in place of your sign-in").WithHint("unset it, or leave out --sso")
	}
	t.given, err = t.find()
	return err
}

func logoutCommand() *cobra.Command {
	return server("logout", "Forget the stored server and key, or end the stored sign-in", func(f *pflag.FlagSet) func(*cobra.Command, []string) error {
		var t target
		dataDirFlag(f, &t.dataDir)
		return func(cmd *cobra.Command, _ []string) error {
			stored, _ := embedded.LoadServer(t.loginFile()) // A damaged file is removed all the same.
			switch err := os.Remove(t.loginFile()); {
			case errors.Is(err, fs.ErrNotExist):
				note("Not logged in.")
			case err != nil:
				return err
			case strings.HasPrefix(stored.Token, access.PersonPrefix):
				return done(signOut(cmd, stored), "Logged out. The sign-in has ended.")
			default:
				note("Logged out. The key itself works until `trestle keys revoke`.")
			}
			return nil
		}
	})
}

func signOut(cmd *cobra.Command, stored embedded.Server) error {
	s, err := dial(cmd, stored, nil, func() {})
	if err == nil {
		defer s.close()
		_, err = authv1.NewKeyServiceClient(s.conn).SignOut(s.ctx, &authv1.SignOutRequest{})
	}
	if err == nil || fault.Is(err, fault.Unauthorized) {
		return nil
	}
	return fault.New(fault.From(err).Code, "this machine has forgotten the sign-in, but %s has not ended it: %s", stored.URL, fault.From(err).Message).
		WithHint("it expires by itself, or an admin can end it with `trestle sign-ins revoke`")
}

func whoamiCommand() *cobra.Command {
	return withJSON(remote("whoami", "Check the key or the sign-in, and show its server, org and role", func(s *session, _ []string) error {
		me, err := authv1.NewKeyServiceClient(s.conn).WhoAmI(s.ctx, &authv1.WhoAmIRequest{})
		server := s.url
		if s.own != nil {
			server = "none; each command starts the services for itself"
		}
		return result(s.cmd, me, err, func() error {
			key, person := me.GetKey(), me.GetPerson()
			kind, who := "Key", key.GetName()+" ("+key.GetId()+")"
			if person != nil {
				kind, who = "Person", person.GetName()+" <"+person.GetEmail()+">"
			}
			return show.Fields(os.Stdout, "Server", server, "Org", me.GetOrgName(), kind, who, "Role", show.Enum(key.GetRole()),
				"Groups", strings.Join(person.GetGroups(), ", "), "Made by", key.GetMaker(), "Expires", show.Time(key.GetExpireTime()))
		})
	}))
}
