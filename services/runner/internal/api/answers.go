package api

import (
	"context"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// GetAnswer implements GateService.
func (s *Server) GetAnswer(ctx context.Context, req *runnerv1.GetAnswerRequest) (*runnerv1.GetAnswerResponse, error) {
	runID, gateID := strings.ToUpper(req.GetRunId()), strings.ToUpper(req.GetGateId())
	return s.Store.GateOutcome(ctx, org(ctx), runID, gateID, s.Now())
}
