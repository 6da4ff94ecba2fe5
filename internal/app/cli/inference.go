package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

var yesNo = map[bool]string{true: "yes", false: "no"}

func inferenceCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the org's providers", func(s *session, _ []string) error {
			resp, err := authv1.NewInferenceServiceClient(s.conn).ListProviders(s.ctx, &authv1.ListProvidersRequest{})
			return listing(s.cmd, resp.GetProviders(), err, "The org has no providers of its own, so the server's serve. `trestle inference add NAME` adds one.",
				"NAME SOURCE ENDPOINT MODEL KEY DEFAULT", func(p *authv1.Provider) []string {
					return []string{p.GetName(), p.GetSource(), cmp.Or(p.GetBaseUrl(), p.GetRegion(), "-"), cmp.Or(p.GetModel(), "-"), yesNo[p.GetHasKey()], yesNo[p.GetIsDefault()]}
				})
		}))
	}
	var unset bool
	choose := remote("default [NAME]", "Choose the provider or the route for agents that name none", func(s *session, args []string) error {
		if unset == (len(args) > 0) {
			return fault.New(fault.Validation, "give a provider's or a route's NAME, or --unset").WithHint("`trestle inference` shows which is the default")
		}
		name := strings.ToLower(strings.Join(args, ""))
		return done(chooseDefault(s, name), "Agents that name no provider now use %s.", cmp.Or(name, "the server's TRESTLE_MODEL"))
	})
	choose.Flags().BoolVar(&unset, "unset", false, "go back to the server's TRESTLE_MODEL")
	remove := destructive(remote("delete NAME", "Delete a provider with its key", func(s *session, args []string) error {
		_, err := authv1.NewInferenceServiceClient(s.conn).DeleteProvider(s.ctx, &authv1.DeleteProviderRequest{Name: strings.ToLower(args[0])})
		return done(err, "Deleted %s.", args[0])
	}), "delete the provider %s with its key")
	return group("inference", "Manage the org's model providers, routes and limits", list, addProviderCommand(), choose, remove, routeCommand(), limitCommand())
}

func addProviderCommand() *cobra.Command {
	var p authv1.Provider
	var key string
	var removeKey bool
	cmd := remote("add NAME", "Add or change a provider; its key comes from standard input unless --api-key gives it", func(s *session, args []string) (err error) {
		p.Name, p.Source, p.BaseUrl = strings.ToLower(args[0]), strings.ToLower(p.GetSource()), strings.TrimSpace(p.GetBaseUrl())
		p.Region = strings.ToLower(p.GetRegion())
		if p.GetSource() == "" && slices.Contains(inference.Sources, p.GetName()) {
			p.Source = p.GetName()
		}
		if err := cmp.Or(checkText("--api-key", key), inference.Check(&p, "yet to be read")); err != nil {
			return err
		}
		promised := key == "-"
		if promised || !s.cmd.Flags().Changed("api-key") && !removeKey && p.GetSource() != inference.Compatible {
			if key, err = readHidden(s.ctx, "API key (none keeps the stored one)"); err != nil {
				return err
			}
		}
		key = strings.TrimSpace(key)
		if promised && key == "" {
			return fault.New(fault.Validation, "standard input held no API key").WithHint("pipe it in, or give --api-key")
		}
		req := &authv1.SetProviderRequest{Provider: &p, ApiKey: key, RemoveKey: removeKey}
		resp, err := authv1.NewInferenceServiceClient(s.conn).SetProvider(s.ctx, req)
		switch {
		case err != nil:
			return err
		case !resp.GetProvider().GetHasKey():
			note("It has no key. If its server wants one, add it again with `--api-key -`.")
		case key == "":
			note("No key was given, so it keeps the stored one.")
		}
		if resp.GetProvider().GetIsDefault() {
			return done(err, "Set %s. Agents that name no provider use it.", p.GetName())
		}
		return done(err, "Set %s. An agent uses it with { provider: %q }.", p.GetName(), p.GetName())
	})
	f := cmd.Flags()
	f.StringVar(&p.Source, "source", "", "the `KIND` of provider: "+strings.Join(inference.Sources, ", ")+" (default: NAME, if it is one)")
	f.StringVar(&p.BaseUrl, "base-url", "", "the endpoint's `URL`; required for openai_compatible and azure_openai")
	f.StringVar(&p.Region, "region", "", "the AWS `REGION`, for bedrock")
	f.StringVar(&p.ApiVersion, "api-version", "", "a dated `VERSION`, for azure_openai (default: the v1 API)")
	f.StringVar(&p.WorkspaceId, "workspace-id", "", "the workspace's `ID`, for an anthropic key that can act in several")
	f.StringVar(&key, "api-key", "", "the `KEY`, which other users of this machine can then see; - reads standard input")
	f.BoolVar(&removeKey, "remove-key", false, "delete its stored key, for an openai_compatible server that wants none")
	cmd.MarkFlagsMutuallyExclusive("api-key", "remove-key")
	f.StringVar(&p.Model, "model", "", "the `MODEL` for agents that name none")
	f.Uint32Var(&p.ContextWindow, "context-window", 0, "its models' context window, in `TOKENS`")
	f.BoolVar(&p.IsDefault, "default", false, "use it for agents that name no provider; needs --model")
	return cmd
}
