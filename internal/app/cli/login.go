package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func loginCommand() *cobra.Command {
	var t target
	cmd := command("login", "Store a server and a key, which is asked for unless given", func(cmd *cobra.Command, _ []string) (err error) {
		if err := t.settle(); err != nil {
			return err
		}
		if t.given.URL == "" {
			return fault.New(fault.Validation, "there is no server to log in to").WithHint("add --url, such as https://trestle.example.com")
		}
		if t.given.Token == "" {
			if t.given.Token, err = readHidden(cmd.Context(), "API key"); err != nil {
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
		if err != nil {
			return s.explain(err)
		}
		if err := errors.Join(os.MkdirAll(t.dataDir, 0o700), t.given.Save(t.loginFile())); err != nil {
			return err
		}
		note("Logged in to %s as %s of %s.", s.url, show.Enum(me.GetKey().GetRole()), me.GetOrgName())
		return nil
	})
	t.bind(cmd)
	return cmd
}

func logoutCommand() *cobra.Command {
	return server("logout", "Forget the stored server and key", func(f *pflag.FlagSet) func(*cobra.Command, []string) error {
		var t target
		dataDirFlag(f, &t.dataDir)
		return func(*cobra.Command, []string) error {
			switch err := os.Remove(t.loginFile()); {
			case errors.Is(err, fs.ErrNotExist):
				note("Not logged in.")
			case err != nil:
				return err
			default:
				note("Logged out. The key itself works until `trestle keys revoke`.")
			}
			return nil
		}
	})
}

func whoamiCommand() *cobra.Command {
	return withJSON(remote("whoami", "Check the key, and show its server, org and role", func(s *session, _ []string) error {
		me, err := authv1.NewKeyServiceClient(s.conn).WhoAmI(s.ctx, &authv1.WhoAmIRequest{})
		server := s.url
		if s.own != nil {
			server = "none; each command starts the services for itself"
		}
		return result(s.cmd, me, err, func() error {
			return show.Fields(os.Stdout, "Server", server, "Org", me.GetOrgName(),
				"Key", me.GetKey().GetName()+" ("+me.GetKey().GetId()+")", "Role", show.Enum(me.GetKey().GetRole()))
		})
	}))
}
