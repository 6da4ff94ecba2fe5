package cli

import (
	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
)

// scoped is a command about the settings of one environment, or of the base.
func scoped(use, short string, run func(s *session, environment string, args []string) error) *cobra.Command {
	var environment string
	cmd := remote(use, short, func(s *session, args []string) error { return run(s, environment, args) })
	cmd.Flags().StringVarP(&environment, "environment", "e", "", "the environment's `NAME` (default: the base, which all inherit)")
	return cmd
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
