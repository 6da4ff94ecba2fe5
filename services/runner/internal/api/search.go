package api

import (
	"context"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/tags"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// ListRuns implements RunService.
func (s *Server) ListRuns(ctx context.Context, req *runnerv1.ListRunsRequest) (*runnerv1.ListRunsResponse, error) {
	filter, err := s.runFilter(ctx, req)
	if err != nil {
		return nil, err
	}
	resp := new(runnerv1.ListRunsResponse)
	if req.GetCount() {
		total, err := s.Store.CountRuns(ctx, filter)
		if err != nil {
			return nil, err
		}
		resp.TotalCount = &total
	}
	runs, next, err := s.Store.Runs(ctx, filter, req.GetPageToken(), req.GetPageSize())
	if err != nil {
		return nil, err
	}
	resp.NextPageToken = next
	resp.Runs, err = s.summaries(ctx, runs...)
	return resp, err
}

func (s *Server) runFilter(ctx context.Context, req *runnerv1.ListRunsRequest) (f store.RunFilter, err error) {
	f = store.RunFilter{
		OrgID: org(ctx), Status: req.GetStatus(), Tags: req.GetTags(), ErrorCode: req.GetErrorCode(), Open: req.GetOpen(), Retryable: req.GetRetryable(),
		ParentID: strings.ToUpper(req.GetParentRunId()), SessionID: strings.ToUpper(req.GetSessionId()),
	}
	if err := tags.Check(f.Tags); err != nil {
		return f, err
	}
	if name := req.GetEnvironment(); strings.EqualFold(name, "base") {
		f.Environment = new("")
	} else if name != "" {
		f.Environment = &name
	}
	if req.GetSince() != nil {
		f.Since = new(req.GetSince().AsTime())
	}
	if req.GetUntil() != nil {
		f.Until = new(req.GetUntil().AsTime())
	}
	if f.Since != nil && f.Until != nil && !f.Since.Before(*f.Until) {
		return f, fault.New(fault.Validation, "since is not before until, so no run could match").WithHint("give the earlier time as since")
	}
	f.WorkflowID, err = s.filterID(ctx, req.GetWorkflow())
	return f, err
}
