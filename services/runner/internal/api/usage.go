package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/usage"
)

// GetUsage implements UsageService.
func (s *Server) GetUsage(ctx context.Context, req *runnerv1.GetUsageRequest) (*runnerv1.GetUsageResponse, error) {
	const day = 24 * time.Hour
	count := int(cmp.Or(req.GetDays(), 14))
	from := s.Now().UTC().Truncate(day).AddDate(0, 0, 1-count)
	rows, err := s.Store.Usage(ctx, org(ctx), from)
	if err != nil {
		return nil, err
	}
	newSum := func(name string) *runnerv1.UsageSum { return &runnerv1.UsageSum{Name: name, Usage: &apiv1.Usage{}} }
	resp, bySlug := &runnerv1.GetUsageResponse{Total: newSum("total")}, map[string]*runnerv1.UsageSum{}
	for i := range count {
		resp.Days = append(resp.Days, newSum(from.AddDate(0, 0, i).Format(time.DateOnly)))
	}
	for _, row := range rows {
		if bySlug[row.Slug] == nil {
			bySlug[row.Slug] = newSum(row.Slug)
		}
		// Another replica's clock may put a run just outside.
		index := min(max(int(row.Day-from.Unix()/int64(day.Seconds())), 0), count-1)
		for _, sum := range []*runnerv1.UsageSum{resp.Total, resp.Days[index], bySlug[row.Slug]} {
			sum.Runs += row.Runs
			sum.ComputeSeconds += float64(row.ComputeMicros) / 1e6
			usage.Add(sum.Usage, row.Usage)
		}
	}
	resp.Workflows = slices.SortedFunc(maps.Values(bySlug), func(a, b *runnerv1.UsageSum) int {
		return cmp.Or(cmp.Compare(b.GetUsage().GetCostUsd(), a.GetUsage().GetCostUsd()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return resp, nil
}
