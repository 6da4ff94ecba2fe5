package api

import (
	"context"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// hearingTime is how long SteerRun waits for a run's worker to have the message,
// so that no model call which starts after its answer goes without it.
const hearingTime = time.Second

// heardTopic is published when a run's worker, having messages, comes back for more.
func heardTopic(runID string) string { return "heard:" + runID }

// SteerRun implements SteerService.
func (s *Server) SteerRun(ctx context.Context, req *runnerv1.SteerRunRequest) (*runnerv1.SteerRunResponse, error) {
	if strings.TrimSpace(req.GetText()) == "" {
		return nil, fault.New(fault.Validation, "the message is empty").WithHint("say what the agent should do")
	}
	r, err := s.controllable(ctx, strings.ToUpper(req.GetRunId()))
	if err != nil {
		return nil, err
	}
	if clientOf(ctx) != nil && r.SessionID != "" { // It would pass the input schema by, and be missing from the history.
		return nil, fault.New(fault.Forbidden, "a client token cannot steer a conversation's turn").WithHint("send the next message once the turn has ended")
	}
	sender := access.From(ctx).Speaker()
	heard, cancel := s.Bus.Subscribe(heardTopic(r.ID))
	defer cancel()
	m, err := s.Store.Steer(ctx, r.OrgID, r.ID, store.Steering{
		Message:    &runnerv1.InboxMessage{Id: rpc.NewID(), Text: req.GetText(), SenderId: sender.GetId(), SenderName: sender.GetName()},
		FromClient: clientOf(ctx) != nil,
		Agent:      req.GetAgent(), RequestID: req.GetRequestId(), RequestHash: launch.Hash("steer", req.GetAgent(), req.GetText()),
	}, s.Now())
	if err != nil {
		return nil, err
	}
	if r.LeaseUntil != 0 && m.GetNumber() > r.Inbox.GetCount() { // A worker has the run, and the message is no repeat.
		select {
		case <-heard:
		case <-time.After(hearingTime):
		case <-ctx.Done():
		}
	}
	return &runnerv1.SteerRunResponse{MessageId: m.GetId(), AgentId: m.GetTo().GetAgentId(), AgentName: m.GetTo().GetAgentName()}, nil
}
