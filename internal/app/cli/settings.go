package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// scoped is a command about the settings of one environment, or of the base.
func scoped(use, short string, run func(s *session, environment string, args []string) error) *cobra.Command {
	var environment string
	cmd := remote(use, short, func(s *session, args []string) error { return run(s, environment, args) })
	cmd.Flags().StringVarP(&environment, "environment", "e", "", "the environment's `NAME` (default: the base, which all inherit)")
	return cmd
}

func secretsCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(scoped("list", "List the secrets' names", func(s *session, environment string, _ []string) error {
			resp, err := authv1.NewSecretServiceClient(s.conn).ListSecrets(s.ctx, &authv1.ListSecretsRequest{Environment: environment})
			return listing(s.cmd, resp.GetSecrets(), err, "No secrets. `trestle secrets set NAME` adds one.", "NAME UPDATED", func(v *authv1.Secret) []string {
				return []string{v.GetName(), show.Time(v.GetUpdateTime())}
			})
		}))
	}
	var source secretSource
	set := scoped("set NAME", "Set a secret, from standard input unless a flag gives it", func(s *session, environment string, args []string) error {
		value, err := source.read(s.ctx, s.cmd)
		if err != nil {
			return err
		}
		_, err = authv1.NewSecretServiceClient(s.conn).SetSecret(s.ctx, &authv1.SetSecretRequest{Environment: environment, Name: args[0], Value: value})
		if err == nil && len([]rune(value)) < 4 {
			note("warning: a value under 4 characters is not redacted from logs or prompts")
		}
		if line := strings.TrimSpace(value); err == nil && line != value && !strings.Contains(line, "\n") {
			note("warning: the value begins or ends with white space, which is kept")
		}
		return done(err, "Set %s. A program gets it if its workflow lists it in permissions.secrets.", args[0])
	})
	set.Flags().StringVar(&source.value, "value", "", "the value, which other users of this machine can then see")
	set.Flags().StringVar(&source.file, "from-file", "", "read the value from a `FILE`")
	set.MarkFlagsMutuallyExclusive("value", "from-file")
	remove := destructive(scoped("delete NAME", "Delete a secret", func(s *session, environment string, args []string) error {
		_, err := authv1.NewSecretServiceClient(s.conn).DeleteSecret(s.ctx, &authv1.DeleteSecretRequest{Environment: environment, Name: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the secret %s")
	return group("secrets", "Manage secrets", list, set, remove)
}

const maxSecretBytes = 64 << 10

type secretSource struct{ value, file string }

func (from secretSource) read(ctx context.Context, cmd *cobra.Command) (value string, err error) {
	switch {
	case cmd.Flags().Changed("value"):
		value, err = from.value, checkText("--value", from.value)
	case from.file != "":
		// An editor ends a token with line breaks; a key of many lines may need its last.
		value, err = readText(from.file, maxSecretBytes)
		if end := strings.IndexAny(value, "\r\n"); end >= 0 && strings.TrimSpace(value[end:]) == "" {
			value = value[:end]
		}
	default:
		value, err = readHidden(ctx, "Value")
	}
	if err == nil && value == "" {
		err = fault.New(fault.Validation, "the secret is empty").WithHint("pipe it in, or use --from-file or --value")
	}
	return value, err
}

func variablesCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(scoped("list", "List the variables", func(s *session, environment string, _ []string) error {
			resp, err := authv1.NewVariableServiceClient(s.conn).ListVariables(s.ctx, &authv1.ListVariablesRequest{Environment: environment})
			return listing(s.cmd, resp.GetVariables(), err, "No variables. `trestle variables set NAME VALUE` adds one.", "NAME VALUE", func(v *authv1.Variable) []string {
				if v.GetValueWithheld() {
					return []string{v.GetName(), "(hidden from viewers)"}
				}
				return []string{v.GetName(), v.GetValue()}
			})
		}))
	}
	set := scoped("set NAME VALUE", "Set a variable of every run's process.env", func(s *session, environment string, args []string) error {
		if err := checkText("the value", args[1]); err != nil {
			return err
		}
		_, err := authv1.NewVariableServiceClient(s.conn).SetVariable(s.ctx, &authv1.SetVariableRequest{Environment: environment, Name: args[0], Value: args[1]})
		return done(err, "Set %s.", args[0])
	})
	remove := destructive(scoped("delete NAME", "Delete a variable", func(s *session, environment string, args []string) error {
		_, err := authv1.NewVariableServiceClient(s.conn).DeleteVariable(s.ctx, &authv1.DeleteVariableRequest{Environment: environment, Name: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the variable %s")
	return group("variables", "Manage variables", list, set, remove)
}

func environmentsCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the environments", func(s *session, _ []string) error {
			resp, err := authv1.NewEnvironmentServiceClient(s.conn).ListEnvironments(s.ctx, &authv1.ListEnvironmentsRequest{})
			return listing(s.cmd, resp.GetEnvironments(), err, "No environments. `trestle environments create NAME` adds one.", "NAME ID CREATED",
				func(e *authv1.Environment) []string {
					return []string{e.GetName(), e.GetId(), show.Time(e.GetCreateTime())}
				})
		}))
	}
	create := remote("create NAME", "Make an environment", func(s *session, args []string) error {
		_, err := authv1.NewEnvironmentServiceClient(s.conn).CreateEnvironment(s.ctx, &authv1.CreateEnvironmentRequest{Name: args[0]})
		return done(err, "Created %s.", args[0])
	})
	remove := destructive(remote("delete NAME", "Delete an environment with its variables, secrets and schedules", func(s *session, args []string) error {
		_, err := authv1.NewEnvironmentServiceClient(s.conn).DeleteEnvironment(s.ctx, &authv1.DeleteEnvironmentRequest{Name: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the environment %s with its variables, secrets and schedules")
	return group("environments", "Manage environments", list, create, remove)
}
