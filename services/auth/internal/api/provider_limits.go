package api

import (
	"context"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
)

func listLimits(ctx context.Context, q database.Querier, org string) ([]*authv1.ProviderLimit, error) {
	return database.List(ctx, q, func(scan database.Scan) (*authv1.ProviderLimit, error) {
		l := new(authv1.ProviderLimit)
		return l, scan(&l.Provider, &l.RequestsPerMinute, &l.TokensPerMinute, &l.ConcurrentCalls)
	}, `SELECT provider, requests_per_minute, tokens_per_minute, concurrent_calls FROM auth_provider_limits WHERE org_id = $1 ORDER BY provider`, org)
}

func deleteLimit(ctx context.Context, tx database.Querier, org, provider string) error {
	return tx.Exec(ctx, `DELETE FROM auth_provider_limits WHERE org_id = $1 AND provider = $2`, org, provider)
}

// SetProviderLimit implements InferenceService.
func (s *Server) SetProviderLimit(ctx context.Context, req *authv1.SetProviderLimitRequest) (*authv1.SetProviderLimitResponse, error) {
	l := req.GetLimit()
	return &authv1.SetProviderLimitResponse{}, s.change(ctx, "provider.limit", l.GetProvider(), func(tx database.Querier, org string) error {
		if err := checkKnown(ctx, tx, org, l.GetProvider()); err != nil {
			return err
		}
		if max(l.GetRequestsPerMinute(), l.GetTokensPerMinute(), l.GetConcurrentCalls()) == 0 {
			return deleteLimit(ctx, tx, org, l.GetProvider())
		}
		return tx.Exec(ctx, `
			INSERT INTO auth_provider_limits (org_id, provider, requests_per_minute, tokens_per_minute, concurrent_calls) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (org_id, provider) DO UPDATE SET requests_per_minute = $3, tokens_per_minute = $4, concurrent_calls = $5`,
			org, l.GetProvider(), int64(l.GetRequestsPerMinute()), int64(l.GetTokensPerMinute()), int64(l.GetConcurrentCalls()))
	})
}

// ListProviderLimits implements InferenceService.
func (s *Server) ListProviderLimits(ctx context.Context, _ *authv1.ListProviderLimitsRequest) (*authv1.ListProviderLimitsResponse, error) {
	limits, err := listLimits(ctx, s.db.Querier, access.From(ctx).GetOrgId())
	return &authv1.ListProviderLimitsResponse{Limits: limits}, err
}
