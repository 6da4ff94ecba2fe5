package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func routeCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the org's routes", func(s *session, _ []string) error {
			resp, err := authv1.NewInferenceServiceClient(s.conn).ListRoutes(s.ctx, &authv1.ListRoutesRequest{})
			return listing(s.cmd, resp.GetRoutes(), err, "The org has no routes. `trestle inference route set NAME PROVIDER/MODEL...` adds one.",
				"NAME MODELS DEFAULT", func(r *authv1.Route) []string {
					return []string{r.GetName(), strings.Join(r.GetModels(), " "), yesNo[r.GetIsDefault()]}
				})
		}))
	}
	var route authv1.Route
	set := remote("set NAME PROVIDER/MODEL...", "Add or change a route: models in order of preference", func(s *session, args []string) error {
		route.Name, route.Models = strings.ToLower(args[0]), args[1:]
		resp, err := authv1.NewInferenceServiceClient(s.conn).SetRoute(s.ctx, &authv1.SetRouteRequest{Route: &route})
		if resp.GetRoute().GetIsDefault() {
			return done(err, "Set %s. Agents that name no provider or route use it.", route.GetName())
		}
		return done(err, "Set %s. An agent uses it with { route: %q }.", route.GetName(), route.GetName())
	})
	set.Flags().BoolVar(&route.IsDefault, "default", false, "use it for agents that name no provider or route")
	remove := destructive(remote("delete NAME", "Delete a route", func(s *session, args []string) error {
		_, err := authv1.NewInferenceServiceClient(s.conn).DeleteRoute(s.ctx, &authv1.DeleteRouteRequest{Name: strings.ToLower(args[0])})
		return done(err, "Deleted %s.", args[0])
	}), "delete the route %s, and fail the agents that name it")
	return group("route", "Manage the org's routes, whose models take over from each other", list, set, remove)
}

// chooseDefault takes the name of a provider or else of a route, or "" for neither.
func chooseDefault(s *session, name string) error {
	client := authv1.NewInferenceServiceClient(s.conn)
	_, err := client.SetDefaultProvider(s.ctx, &authv1.SetDefaultProviderRequest{Name: name})
	if !fault.Is(err, fault.NotFound) {
		return err
	}
	resp, listErr := client.ListRoutes(s.ctx, &authv1.ListRoutesRequest{})
	i := slices.IndexFunc(resp.GetRoutes(), func(r *authv1.Route) bool { return r.GetName() == name })
	if i < 0 {
		return cmp.Or(listErr, err)
	}
	_, err = client.SetRoute(s.ctx, &authv1.SetRouteRequest{Route: &authv1.Route{Name: name, Models: resp.GetRoutes()[i].GetModels(), IsDefault: true}})
	return err
}

func limitCommand() *cobra.Command {
	shown := func(n uint32) string {
		if n == 0 {
			return "-"
		}
		return fmt.Sprint(n)
	}
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the limits on the org's use of providers", func(s *session, _ []string) error {
			resp, err := authv1.NewInferenceServiceClient(s.conn).ListProviderLimits(s.ctx, &authv1.ListProviderLimitsRequest{})
			return listing(s.cmd, resp.GetLimits(), err, "The org has set no limits, so agents go by what providers refuse. `trestle inference limit set PROVIDER` sets some.",
				"PROVIDER REQUESTS/MIN TOKENS/MIN CONCURRENT", func(l *authv1.ProviderLimit) []string {
					return []string{l.GetProvider(), shown(l.GetRequestsPerMinute()), shown(l.GetTokensPerMinute()), shown(l.GetConcurrentCalls())}
				})
		}))
	}
	var limit authv1.ProviderLimit
	store := func(s *session, provider string) error {
		limit.Provider = strings.ToLower(provider)
		_, err := authv1.NewInferenceServiceClient(s.conn).SetProviderLimit(s.ctx, &authv1.SetProviderLimitRequest{Limit: &limit})
		return err
	}
	set := remote("set PROVIDER", "Replace a provider's limits; calls past them queue", func(s *session, args []string) error {
		return done(store(s, args[0]), "Set the limits of %s.", args[0])
	})
	set.Flags().Uint32Var(&limit.RequestsPerMinute, "requests-per-minute", 0, "at most `N` requests in any 60 seconds")
	set.Flags().Uint32Var(&limit.TokensPerMinute, "tokens-per-minute", 0, "at most `N` input and output tokens in any 60 seconds")
	set.Flags().Uint32Var(&limit.ConcurrentCalls, "concurrent-calls", 0, "at most `N` calls at once")
	set.MarkFlagsOneRequired("requests-per-minute", "tokens-per-minute", "concurrent-calls")
	remove := remote("delete PROVIDER", "Remove a provider's limits", func(s *session, args []string) error {
		return done(store(s, args[0]), "%s has no limits now.", args[0])
	})
	return group("limit", "Manage the limits on the org's use of providers", list, set, remove)
}
