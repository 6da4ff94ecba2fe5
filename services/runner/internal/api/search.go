package api

import (
	"context"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// ListRuns implements RunService.
func (s *Server) ListRuns(ctx context.Context, req *runnerv1.ListRunsRequest) (*runnerv1.ListRunsResponse, error) {
	workflowID, err := s.filterID(ctx, req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	filter := store.RunFilter{
		OrgID: org(ctx), WorkflowID: workflowID, Status: req.GetStatus(),
		ParentID: strings.ToUpper(req.GetParentRunId()), SessionID: strings.ToUpper(req.GetSessionId()),
	}
	runs, next, err := s.Store.Runs(ctx, filter, req.GetPageToken(), req.GetPageSize())
	if err != nil {
		return nil, err
	}
	shown, err := s.summaries(ctx, runs...)
	return &runnerv1.ListRunsResponse{Runs: shown, NextPageToken: next}, err
}
