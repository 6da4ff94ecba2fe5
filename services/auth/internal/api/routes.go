package api

import (
	"context"
	"slices"
	"strings"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	maxRoutes    = 100
	selectRoutes = `SELECT name, models, is_default FROM auth_routes WHERE org_id = $1 `
)

func scanRoute(scan database.Scan) (*authv1.Route, error) {
	var route authv1.Route
	var models string
	err := scan(&route.Name, &models, &route.IsDefault)
	route.Models = strings.Split(models, "\n")
	return &route, err
}

// findRoute takes an empty name for the default. It returns nil if there is no such route.
func findRoute(ctx context.Context, q database.Querier, org, name string) (*authv1.Route, error) {
	found, err := database.List(ctx, q, scanRoute, selectRoutes+`AND (name = $2 OR $2 = '' AND is_default)`, org, name)
	if len(found) == 0 {
		return nil, err
	}
	return found[0], err
}

// setDefault makes a provider or a route the org's one default, or with neither name, none.
func setDefault(ctx context.Context, tx database.Querier, org, provider, route string) error {
	if err := tx.Exec(ctx, `UPDATE auth_providers SET is_default = (name = $2) WHERE org_id = $1`, org, provider); err != nil {
		return err
	}
	return tx.Exec(ctx, `UPDATE auth_routes SET is_default = (name = $2) WHERE org_id = $1`, org, route)
}

// checkKnown refuses a name that is no provider of the org's, and cannot be one of the operator's.
func checkKnown(ctx context.Context, tx database.Querier, org, name string) error {
	if slices.Contains(inference.OperatorProviders, name) {
		return nil
	}
	_, err := findProvider(ctx, tx, org, name)
	if fault.Is(err, fault.NotFound) {
		return fault.New(fault.NotFound, "there is no provider named %.100q", name).
			WithHint("add it with `trestle inference add`, or use one of %s", strings.Join(inference.OperatorProviders, ", "))
	}
	return err
}

// checkUnrouted keeps a route from losing a provider, or moving to the operator's of the same name unasked.
func checkUnrouted(ctx context.Context, tx database.Querier, org, provider string) error {
	routes, err := database.List(ctx, tx, scanRoute, selectRoutes+`ORDER BY name`, org)
	for _, route := range routes {
		if slices.ContainsFunc(route.GetModels(), func(model string) bool { return strings.HasPrefix(model, provider+"/") }) {
			return fault.New(fault.Validation, "the route %s uses the provider %s", route.GetName(), provider).
				WithHint("change or delete the route first, with `trestle inference route`")
		}
	}
	return err
}

// SetRoute implements InferenceService.
func (s *Server) SetRoute(ctx context.Context, req *authv1.SetRouteRequest) (*authv1.SetRouteResponse, error) {
	name, resp := req.GetRoute().GetName(), &authv1.SetRouteResponse{}
	models, err := inference.RouteModels(req.GetRoute().GetModels())
	if err != nil {
		return nil, err
	}
	return resp, s.change(ctx, "route.set", name, func(tx database.Querier, org string) error {
		for _, model := range models {
			provider, _, _ := strings.Cut(model, "/")
			if err := checkKnown(ctx, tx, org, provider); err != nil {
				return err
			}
		}
		err := checkRoom(ctx, tx, maxRoutes, "routes", `SELECT count(*) FROM auth_routes WHERE org_id = $1 AND name <> $2`, org, name)
		if err != nil {
			return err
		}
		err = tx.Exec(ctx, `
			INSERT INTO auth_routes (org_id, name, models, is_default) VALUES ($1, $2, $3, FALSE)
			ON CONFLICT (org_id, name) DO UPDATE SET models = $3`, org, name, strings.Join(models, "\n"))
		if err == nil && req.GetRoute().GetIsDefault() {
			err = setDefault(ctx, tx, org, "", name)
		}
		if err == nil {
			resp.Route, err = findRoute(ctx, tx, org, name)
		}
		return err
	})
}

// ListRoutes implements InferenceService.
func (s *Server) ListRoutes(ctx context.Context, _ *authv1.ListRoutesRequest) (*authv1.ListRoutesResponse, error) {
	routes, err := database.List(ctx, s.db.Querier, scanRoute, selectRoutes+`ORDER BY name`, access.From(ctx).GetOrgId())
	return &authv1.ListRoutesResponse{Routes: routes}, err
}

// DeleteRoute implements InferenceService.
func (s *Server) DeleteRoute(ctx context.Context, req *authv1.DeleteRouteRequest) (*authv1.DeleteRouteResponse, error) {
	return &authv1.DeleteRouteResponse{}, s.change(ctx, "route.delete", req.GetName(), func(tx database.Querier, org string) error {
		n, err := tx.ExecCount(ctx, `DELETE FROM auth_routes WHERE org_id = $1 AND name = $2`, org, req.GetName())
		if err == nil && n == 0 {
			return fault.New(fault.NotFound, "the org has no route %q", req.GetName()).WithHint("`trestle inference route` lists them")
		}
		return err
	})
}
