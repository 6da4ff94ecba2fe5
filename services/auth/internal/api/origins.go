package api

import (
	"context"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const maxOrigins = 100

var (
	originSyntax = regexp.MustCompile(`^[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[1-9][0-9]{0,4})?$`)
	defaultPorts = map[string]string{"http": ":80", "https": ":443"}
)

// parseOrigin returns an origin as a browser writes it.
func parseOrigin(text string) (string, error) {
	refusal := fault.New(fault.Validation, "%q is not an origin", text).
		WithHint("give a scheme, a host and any port, with no path or wildcard, such as https://shop.example.com or http://localhost:3000")
	u, err := url.Parse(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/"))
	if err != nil || *u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return "", refusal
	}
	host, err := idna.ToASCII(u.Hostname())
	origin := u.Scheme + "://" + strings.TrimSuffix(strings.Replace(u.Host, u.Hostname(), host, 1), defaultPorts[u.Scheme])
	if err != nil || !originSyntax.MatchString(origin) {
		return "", refusal
	}
	return origin, nil
}

// AddOrigin implements OriginService.
func (s *Server) AddOrigin(ctx context.Context, req *authv1.AddOriginRequest) (*authv1.AddOriginResponse, error) {
	origin, err := parseOrigin(req.GetOrigin())
	if err != nil {
		return nil, err
	}
	return &authv1.AddOriginResponse{Origin: origin}, s.change(ctx, "origin.add", origin, func(tx database.Querier, org string) error {
		err := checkRoom(ctx, tx, maxOrigins, "origins", `SELECT count(*) FROM auth_origins WHERE org_id = $1 AND origin <> $2`, org, origin)
		if err != nil {
			return err
		}
		return tx.Exec(ctx, `INSERT INTO auth_origins (origin, org_id) VALUES ($1, $2) ON CONFLICT DO NOTHING`, origin, org)
	})
}

// ListOrigins implements OriginService.
func (s *Server) ListOrigins(ctx context.Context, _ *authv1.ListOriginsRequest) (*authv1.ListOriginsResponse, error) {
	origins, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (*authv1.Origin, error) {
		listed := new(authv1.Origin)
		return listed, scan(&listed.Origin)
	}, `SELECT origin FROM auth_origins WHERE org_id = $1 ORDER BY origin`, access.From(ctx).GetOrgId())
	return &authv1.ListOriginsResponse{Origins: origins}, err
}

// DeleteOrigin implements OriginService.
func (s *Server) DeleteOrigin(ctx context.Context, req *authv1.DeleteOriginRequest) (*authv1.DeleteOriginResponse, error) {
	origin, err := parseOrigin(req.GetOrigin())
	if err != nil {
		return nil, err
	}
	return &authv1.DeleteOriginResponse{}, s.change(ctx, "origin.delete", origin, func(tx database.Querier, org string) error {
		n, err := tx.ExecCount(ctx, `DELETE FROM auth_origins WHERE origin = $1 AND org_id = $2`, origin, org)
		if err == nil && n == 0 {
			return fault.New(fault.NotFound, "the origin %s is not listed", origin).WithHint("`trestle origins` lists them")
		}
		return err
	})
}

// CheckOrigin implements OriginService.
func (s *Server) CheckOrigin(ctx context.Context, req *authv1.CheckOriginRequest) (*authv1.CheckOriginResponse, error) {
	orgs, err := database.List(ctx, s.db.Querier, database.Column[string], `SELECT org_id FROM auth_origins WHERE origin = $1`, req.GetOrigin())
	resp := &authv1.CheckOriginResponse{Listed: len(orgs) > 0}
	if err != nil || req.GetToken() == "" {
		return resp, err
	}
	holder, err := s.Holder(ctx, req.GetToken())
	if fault.Is(err, fault.Unauthorized) { // The call itself says so, and a listed origin must be able to read that.
		return resp, nil
	}
	resp.Foreign = !slices.Contains(orgs, holder.GetOrgId())
	return resp, err
}
