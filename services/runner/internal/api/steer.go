package api

import (
	"context"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// SteerRun implements SteerService.
func (s *Server) SteerRun(ctx context.Context, req *runnerv1.SteerRunRequest) (*runnerv1.SteerRunResponse, error) {
	if strings.TrimSpace(req.GetText()) == "" {
		return nil, fault.New(fault.Validation, "the message is empty").WithHint("say what the agent should do")
	}
	r, err := s.controllable(ctx, strings.ToUpper(req.GetRunId()))
	if err != nil {
		return nil, err
	}
	sender := access.From(ctx).Speaker()
	m, err := s.Store.Steer(ctx, r.OrgID, r.ID, store.Steering{
		Message:    &runnerv1.InboxMessage{Id: rpc.NewID(), Text: req.GetText(), SenderId: sender.GetId(), SenderName: sender.GetName()},
		FromClient: clientOf(ctx) != nil,
		Agent:      req.GetAgent(), RequestID: req.GetRequestId(), RequestHash: launch.Hash("steer", req.GetAgent(), req.GetText()),
	}, s.Now())
	if err != nil {
		return nil, err
	}
	return &runnerv1.SteerRunResponse{MessageId: m.GetId(), AgentId: m.GetTo().GetAgentId(), AgentName: m.GetTo().GetAgentName()}, nil
}
