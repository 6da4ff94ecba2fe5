package cli

import (
	"strings"

	"github.com/spf13/cobra"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func environmentsCommand() *cobra.Command {
	create := remote("create NAME", "Make an environment", func(s *session, args []string) error {
		_, err := authv1.NewEnvironmentServiceClient(s.conn).CreateEnvironment(s.ctx, &authv1.CreateEnvironmentRequest{Name: args[0]})
		return done(err, "Created %s.", args[0])
	})
	remove := destructive(remote("delete NAME", "Delete an environment with its variables, secrets, schedules and releases", func(s *session, args []string) error {
		_, err := authv1.NewEnvironmentServiceClient(s.conn).DeleteEnvironment(s.ctx, &authv1.DeleteEnvironmentRequest{Name: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the environment %s with its variables, secrets, schedules and releases")
	unprotect := remote("unprotect NAME", "Let every member release to an environment and start its runs", func(s *session, args []string) error {
		_, err := s.setProtection(&runnerv1.Protection{Environment: args[0]})
		return done(err, "%s is not protected.", args[0])
	})
	baseSecrets := remote("base-secrets NAME on|off", "Say whether an environment falls back to the base's secrets", func(s *session, args []string) error {
		state := strings.ToLower(args[1])
		if state != "on" && state != "off" {
			return fault.New(fault.Validation, "%q is neither on nor off", args[1])
		}
		_, err := authv1.NewEnvironmentServiceClient(s.conn).SetBaseSecrets(s.ctx, &authv1.SetBaseSecretsRequest{Name: args[0], NoBaseSecrets: state == "off"})
		return done(err, "The base's secrets are %s in %s.", state, args[0])
	})
	return group("environments", "Manage environments", listEnvironmentsCommand, create, remove, protectCommand(), unprotect, protectionsCommand(), baseSecrets)
}

func listEnvironmentsCommand() *cobra.Command {
	return withJSON(remote("list", "List the environments", func(s *session, _ []string) error {
		resp, err := authv1.NewEnvironmentServiceClient(s.conn).ListEnvironments(s.ctx, &authv1.ListEnvironmentsRequest{})
		return listing(s.cmd, resp.GetEnvironments(), err, "No environments. `trestle environments create NAME` adds one.", "NAME ID CREATED BASE-SECRETS",
			func(e *authv1.Environment) []string {
				baseSecrets := "on"
				if e.GetNoBaseSecrets() {
					baseSecrets = "off"
				}
				return []string{e.GetName(), e.GetId(), show.Time(e.GetCreateTime()), baseSecrets}
			})
	}))
}

func (s *session) setProtection(p *runnerv1.Protection) (*runnerv1.SetProtectionResponse, error) {
	return runnerv1.NewWorkflowServiceClient(s.conn).SetProtection(s.ctx, &runnerv1.SetProtectionRequest{Protection: p})
}

func protectCommand() *cobra.Command {
	var release, start string
	cmd := remote("protect NAME", "Limit who releases to an environment, or to base, and who starts its runs", func(s *session, args []string) (err error) {
		p := &runnerv1.Protection{Environment: args[0]}
		if p.ReleaseRole, err = show.ParseEnum[apiv1.Role]("--release-role", release); err != nil {
			return err
		}
		if p.StartRole, err = show.ParseEnum[apiv1.Role]("--start-role", start); err != nil {
			return err
		}
		resp, err := s.setProtection(p)
		if err != nil {
			return err
		}
		note("%s is protected: releasing needs the role %s, and starting runs the role %s.", args[0], show.Enum(p.GetReleaseRole()), show.Enum(p.GetStartRole()))
		if stopped := resp.GetUnreleasedWorkflows(); len(stopped) > 0 {
			note("It does not follow the base, so these start no run there until you run `trestle promote WORKFLOW --from base --to %s`: %s",
				args[0], strings.Join(stopped, ", "))
		}
		return nil
	})
	cmd.Flags().StringVar(&release, "release-role", "admin", "the least `ROLE` that may release to it, or run another version in it")
	cmd.Flags().StringVar(&start, "start-role", "member", "the least `ROLE` that may start its runs")
	return cmd
}

func protectionsCommand() *cobra.Command {
	return withJSON(remote("protections", "List the protected environments", func(s *session, _ []string) error {
		resp, err := runnerv1.NewWorkflowServiceClient(s.conn).ListProtections(s.ctx, &runnerv1.ListProtectionsRequest{})
		return listing(s.cmd, resp.GetProtections(), err, "None is protected. `trestle environments protect NAME` protects one.", "NAME RELEASE START",
			func(p *runnerv1.Protection) []string {
				return []string{place(p.GetEnvironment()), show.Enum(p.GetReleaseRole()), show.Enum(p.GetStartRole())}
			})
	}))
}
