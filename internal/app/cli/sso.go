package cli

import (
	"cmp"
	"maps"
	"os"
	"slices"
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

func ssoCommand() *cobra.Command {
	cmd := withJSON(remote("sso", "Show or set up the org's single sign-on", func(s *session, _ []string) error {
		resp, err := authv1.NewSsoServiceClient(s.conn).GetSso(s.ctx, &authv1.GetSsoRequest{})
		if s.own != nil {
			note("No server is running, so this redirect URI will not last. Start `trestle dev`, and ask again.")
		}
		return result(s.cmd, resp, err, func() error { return showSSO(resp.GetSso(), resp.GetRedirectUri()) })
	}))
	remove := remote("delete", "Turn single sign-on off, and end every person's sign-ins", func(s *session, _ []string) error {
		if yes, _ := s.cmd.Flags().GetBool("yes"); !yes {
			return fault.New(fault.Validation, "this would delete the org's single sign-on, and sign every person out").WithHint("add --yes to go ahead")
		}
		_, err := authv1.NewSsoServiceClient(s.conn).DeleteSso(s.ctx, &authv1.DeleteSsoRequest{})
		return done(err, "Single sign-on is off. Keys that people made stay in force; `trestle keys` lists them.")
	})
	remove.Flags().BoolP("yes", "y", false, "go ahead")
	cmd.AddCommand(setSSOCommand(), remove)
	return cmd
}

func showSSO(sso *authv1.Sso, redirectURI string) error {
	if sso == nil {
		note("The org has no single sign-on. Register this address at your provider, and then run `trestle sso set`.")
		return show.Fields(os.Stdout, "Redirect URI", redirectURI)
	}
	fields := []string{
		"Issuer", sso.GetIssuer(), "Client ID", sso.GetClientId(), "Redirect URI", redirectURI,
		"Scopes", strings.Join(sso.GetScopes(), ", "), "Groups claim", sso.GetGroupsClaim(), "Lifetime", sso.GetLifetime().AsDuration().String(),
		"Domains", cmp.Or(strings.Join(sso.GetDomains(), ", "), "any"), "Default role", cmp.Or(show.Enum(sso.GetDefaultRole()), "none"),
	}
	for _, group := range slices.Sorted(maps.Keys(sso.GetGroupRoles())) {
		fields = append(fields, "Group "+group, show.Enum(sso.GetGroupRoles()[group]))
	}
	return show.Fields(os.Stdout, fields...)
}

// ssoFlags are the changes that `trestle sso set` is asked for.
type ssoFlags struct {
	issuer, clientID, secret, defaultRole, groupsClaim string
	groups, domains, scopes                            []string
	lifetime                                           time.Duration
}

func setSSOCommand() *cobra.Command {
	var given ssoFlags
	cmd := withJSON(remote("set", "Set up single sign-on, or change the settings that are named", func(s *session, _ []string) error {
		client := authv1.NewSsoServiceClient(s.conn)
		stored, err := client.GetSso(s.ctx, &authv1.GetSsoRequest{})
		if err != nil {
			return err
		}
		sso := cmp.Or(stored.GetSso(), &authv1.Sso{})
		if err := given.apply(s.cmd.Flags(), sso); err != nil {
			return err
		}
		if given.secret == "-" || given.secret == "" && stored.GetSso() == nil {
			if given.secret, err = readHidden(s.ctx, "Client secret"); err != nil {
				return err
			}
			if strings.TrimSpace(given.secret) == "" {
				return fault.New(fault.Validation, "standard input held no client secret").WithHint("pipe it in, or give --client-secret")
			}
		}
		resp, err := client.SetSso(s.ctx, &authv1.SetSsoRequest{Sso: sso, ClientSecret: given.secret})
		if err == nil && sso.GetDefaultRole() != apiv1.Role_ROLE_UNSPECIFIED && len(sso.GetDomains()) == 0 {
			note("Anybody whom the provider signs in gets the role %s. If strangers can have accounts there, add --domain.", show.Enum(sso.GetDefaultRole()))
		}
		return result(s.cmd, resp, err, func() error { return showSSO(resp.GetSso(), resp.GetRedirectUri()) })
	}))
	given.bind(cmd.Flags())
	return cmd
}

func (given *ssoFlags) bind(f *pflag.FlagSet) {
	f.StringVar(&given.issuer, "issuer", "", "the OpenID Connect provider's issuer `URL`")
	f.StringVar(&given.clientID, "client-id", "", "Trestle's client `ID` at the provider")
	f.StringVar(&given.secret, "client-secret", "", "its `SECRET`, which other users of this machine can then see; - reads standard input")
	f.StringArrayVar(&given.groups, "group", nil, "give a group a role, as `NAME=ROLE`; the role none takes it away")
	f.StringVar(&given.defaultRole, "default-role", "", "the `ROLE` of people in none of those groups, or none to refuse them (at first: none)")
	f.StringSliceVar(&given.domains, "domain", nil, "admit only addresses at these `DOMAINS`; an empty list admits any")
	f.StringVar(&given.groupsClaim, "groups-claim", "", "the `CLAIM` that lists a person's groups (at first: groups)")
	f.StringSliceVar(&given.scopes, "scope", nil, "`SCOPES` to ask for beside openid, email and profile (at first: groups, if the provider has it)")
	settings.PeriodVar(f, &given.lifetime, "lifetime", 0, "how long a sign-in lasts, from 1m to 90d (at first: 24h)")
}

func (given *ssoFlags) apply(f *pflag.FlagSet, sso *authv1.Sso) (err error) {
	if f.Changed("issuer") {
		sso.Issuer = strings.TrimSpace(given.issuer)
	}
	if f.Changed("client-id") {
		sso.ClientId = strings.TrimSpace(given.clientID)
	}
	if sso.GetIssuer() == "" || sso.GetClientId() == "" {
		return fault.New(fault.Validation, "single sign-on needs --issuer and --client-id").WithHint("`trestle sso` shows the redirect URI to register at the provider")
	}
	if f.Changed("groups-claim") {
		sso.GroupsClaim = strings.TrimSpace(given.groupsClaim)
	}
	if f.Changed("domain") {
		sso.Domains = strings.Fields(strings.ReplaceAll(" "+strings.Join(given.domains, " "), " @", " "))
	}
	if f.Changed("scope") {
		sso.Scopes = strings.Fields(strings.Join(given.scopes, " "))
	}
	if f.Changed("lifetime") {
		sso.Lifetime = durationpb.New(given.lifetime)
	}
	if f.Changed("default-role") {
		if sso.DefaultRole, err = roleOrNone("--default-role", given.defaultRole); err != nil {
			return err
		}
	}
	if sso.GroupRoles == nil {
		sso.GroupRoles = map[string]apiv1.Role{}
	}
	for _, pair := range given.groups {
		if err := setGroupRole(sso.GroupRoles, pair); err != nil {
			return err
		}
	}
	return nil
}

func setGroupRole(roles map[string]apiv1.Role, pair string) error {
	split := strings.LastIndex(pair, "=") // A directory's names have this sign too, as in cn=ops,dc=example.
	if split < 1 {
		return fault.New(fault.Validation, "--group cannot be %q", pair).WithHint("write NAME=ROLE, such as platform=admin")
	}
	group := strings.TrimSpace(pair[:split])
	role, err := roleOrNone("the role in --group", pair[split+1:])
	switch {
	case err != nil:
		return err
	case role != apiv1.Role_ROLE_UNSPECIFIED:
		roles[group] = role
	case roles[group] == apiv1.Role_ROLE_UNSPECIFIED:
		return fault.New(fault.NotFound, "the group %q has no role to take away", group).WithHint("`trestle sso` lists the groups, whose letter case counts")
	default:
		delete(roles, group)
	}
	return nil
}

func roleOrNone(flag, name string) (apiv1.Role, error) {
	if strings.EqualFold(strings.TrimSpace(name), "none") {
		return apiv1.Role_ROLE_UNSPECIFIED, nil
	}
	return show.ParseEnum[apiv1.Role](flag, name)
}
