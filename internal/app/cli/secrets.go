package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/binding"
)

func secretsCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(scoped("list", "List the secrets' names", func(s *session, environment string, _ []string) error {
			resp, err := authv1.NewSecretServiceClient(s.conn).ListSecrets(s.ctx, &authv1.ListSecretsRequest{Environment: environment})
			return listing(s.cmd, resp.GetSecrets(), err, "No secrets. `trestle secrets set NAME` adds one.", "NAME UPDATED HOSTS", func(v *authv1.Secret) []string {
				return []string{v.GetName(), show.Time(v.GetUpdateTime()), describeBinding(v.GetBinding())}
			})
		}))
	}
	var source secretSource
	var bindTo bindingFlags
	set := scoped("set NAME", "Set a secret, from standard input unless a flag gives it", func(s *session, environment string, args []string) error {
		bound, err := bindTo.binding()
		if err != nil {
			return err
		}
		value, err := source.read(s.ctx, s.cmd)
		if err != nil {
			return err
		}
		resp, err := authv1.NewSecretServiceClient(s.conn).SetSecret(s.ctx, &authv1.SetSecretRequest{Environment: environment, Name: args[0], Value: value, Binding: bound})
		if err == nil && len([]rune(value)) < 4 {
			note("warning: a value under 4 characters is not redacted from logs or prompts")
		}
		if line := strings.TrimSpace(value); err == nil && line != value && !strings.Contains(line, "\n") {
			note("warning: the value begins or ends with white space, which is kept")
		}
		if bound != nil {
			return reportBinding(err, args[0], bound, resp.GetAffectedWorkflows())
		}
		if err == nil && environment != "" && bindingOf(s, "", args[0]) != nil && bindingOf(s, environment, args[0]) == nil {
			note("warning: the base's %[1]s is brokered and this one is not, so programs get its value; `trestle secrets bind %[1]s --environment %s` brokers it", args[0], environment)
		}
		return done(err, "Set %s. A program gets it if its workflow lists it in permissions.secrets.", args[0])
	})
	set.Flags().StringVar(&source.value, "value", "", "the value, which other users of this machine can then see")
	set.Flags().StringVar(&source.file, "from-file", "", "read the value from a `FILE`")
	bindTo.add(set)
	set.MarkFlagsMutuallyExclusive("value", "from-file")
	remove := destructive(scoped("delete NAME", "Delete a secret", func(s *session, environment string, args []string) error {
		_, err := authv1.NewSecretServiceClient(s.conn).DeleteSecret(s.ctx, &authv1.DeleteSecretRequest{Environment: environment, Name: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the secret %s")
	return group("secrets", "Manage secrets", list, set, bindCommand(), unbindCommand(), remove)
}

// bindingFlags are those that make a secret brokered.
type bindingFlags struct {
	hosts, methods, paths []string
	header                string
}

func (b *bindingFlags) add(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringSliceVar(&b.hosts, "host", nil, "broker it: runs get a placeholder, and the value goes only to this `HOST`, over HTTPS (repeatable)")
	f.StringVar(&b.header, "header", "", "one more `HEADER` that may carry it, beside Authorization")
	f.StringSliceVar(&b.methods, "method", nil, "let only requests with this `METHOD` use it (repeatable)")
	f.StringArrayVar(&b.paths, "path", nil, "let only requests at or beneath this `PATH` use it (repeatable)")
}

// binding is nil if no flag asks for one.
func (b *bindingFlags) binding() (*authv1.SecretBinding, error) {
	switch {
	case b.hosts == nil && b.header == "" && b.methods == nil && b.paths == nil:
		return nil, nil
	case len(b.hosts) == 0:
		return nil, errNoHost
	}
	bound := &authv1.SecretBinding{Hosts: b.hosts, Header: b.header, Methods: b.methods, Paths: b.paths}
	_, err := binding.Parse(bound) // Before anyone types the value.
	return bound, err
}

var errNoHost = fault.New(fault.Validation, "a binding needs a host").WithHint("add one, as in --host api.github.com")

func describeBinding(b *authv1.SecretBinding) string {
	parts := []string{strings.Join(b.GetHosts(), ","), b.GetHeader(), strings.Join(b.GetMethods(), ","), strings.Join(b.GetPaths(), ",")}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}

// bindingOf serves a warning, so a failure counts as no binding.
func bindingOf(s *session, environment, name string) *authv1.SecretBinding {
	resp, _ := authv1.NewSecretServiceClient(s.conn).ListSecrets(s.ctx, &authv1.ListSecretsRequest{Environment: environment})
	for _, secret := range resp.GetSecrets() {
		if secret.GetName() == name {
			return secret.GetBinding()
		}
	}
	return nil
}

func reportBinding(err error, name string, to *authv1.SecretBinding, affected []string) error {
	if err := done(err, "%s is brokered: runs get a placeholder, which works only at %s, with %s and %s.", name, strings.Join(to.GetHosts(), ", "),
		cmp.Or(strings.Join(to.GetMethods(), ", "), "any method"), cmp.Or(strings.Join(to.GetPaths(), ", "), "any path")); err != nil {
		return err
	}
	if len(affected) > 0 {
		note("These workflows are granted it, and any of their code that signs with the value will now fail: %s", strings.Join(affected, ", "))
	}
	return nil
}

func bindCommand() *cobra.Command {
	var bindTo bindingFlags
	cmd := scoped("bind NAME", "Broker a secret that is set, or change where it may go", func(s *session, environment string, args []string) error {
		bound, err := bindTo.binding()
		if bound == nil || err != nil {
			return cmp.Or(err, error(errNoHost))
		}
		resp, err := authv1.NewSecretServiceClient(s.conn).BindSecret(s.ctx, &authv1.BindSecretRequest{Environment: environment, Name: args[0], Binding: bound})
		return reportBinding(err, args[0], bound, resp.GetAffectedWorkflows())
	})
	bindTo.add(cmd)
	return cmd
}

func unbindCommand() *cobra.Command {
	return scoped("unbind NAME", "Stop brokering a secret, so that programs get its value", func(s *session, environment string, args []string) error {
		resp, err := authv1.NewSecretServiceClient(s.conn).BindSecret(s.ctx, &authv1.BindSecretRequest{Environment: environment, Name: args[0]})
		return done(err, "%s is not brokered. These workflows get its value: %s", args[0], cmp.Or(strings.Join(resp.GetAffectedWorkflows(), ", "), "none so far"))
	})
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
