package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// Ask implements GateService.
func (s *Server) Ask(ctx context.Context, req *runnerv1.AskRequest) (*runnerv1.AskResponse, error) {
	r, err := s.self(ctx)
	if err != nil {
		return nil, err
	}
	if req.GetRecall() && req.GetByPrefix() {
		gates, err := s.Store.AnsweredGates(ctx, r.ID, req.GetEntry())
		answers := map[string]string{}
		for _, g := range gates {
			answers[g.Entry] = g.Answer
		}
		return &runnerv1.AskResponse{AnswersJson: answers}, err
	}
	if req.GetRecall() {
		g, err := s.Store.Gate(ctx, r.ID, req.GetEntry())
		if err != nil || g == nil {
			return &runnerv1.AskResponse{}, err
		}
		return &runnerv1.AskResponse{AnswerJson: g.Answer}, nil
	}
	if _, err := question.Parse(req.GetInputJson()); err != nil {
		return nil, err
	}
	now := s.Now()
	question := &runnerv1.Gate{
		Id: rpc.NewID(), RunId: r.ID, Key: req.GetKey(), Prompt: req.GetPrompt(), InputJson: req.GetInputJson(),
		Assignees: req.GetAssignees(), CreateTime: timestamppb.New(now), MatchJson: req.GetMatchJson(),
	}
	if req.GetTimeout() != nil {
		question.ExpireTime = timestamppb.New(now.Add(req.GetTimeout().AsDuration()))
	}
	// A run may have thousands of calls waiting here, so none keeps its question's text.
	req.Prompt, req.InputJson, req.MatchJson = "", "", ""
	resp, giveUp := &runnerv1.AskResponse{}, time.NewTimer(longPoll)
	defer giveUp.Stop()
	return resp, s.await(ctx, store.GateTopic(r.ID), giveUp.C, func() (bool, error) {
		now := s.Now()
		g, err := s.Store.Gate(ctx, r.ID, req.GetEntry())
		if err == nil && (g == nil || g.ClosedAt == 0 && (g.Attempt != r.Attempt || g.Expired(now))) {
			g, err = s.Store.AskGate(ctx, r.OrgID, r.Attempt, req.GetEntry(), question, now)
		}
		if err != nil {
			return false, err
		}
		question = &runnerv1.Gate{RunId: r.ID} // The gate is stored, and lasts as long as its run.
		if left := time.UnixMicro(g.ExpiresAt).Sub(now); g.ExpiresAt != 0 && left < longPoll {
			giveUp.Reset(left) // The worker asks again at once, and finds it expired.
		}
		resp.AnswerJson, resp.TimedOut = g.Answer, g.ClosedAt != 0 && g.Answer == ""
		return g.ClosedAt != 0 || req.GetNoWait(), nil
	})
}

// ListGates implements GateService.
func (s *Server) ListGates(ctx context.Context, req *runnerv1.ListGatesRequest) (*runnerv1.ListGatesResponse, error) {
	runID := strings.ToUpper(req.GetRunId())
	if runID != "" {
		if _, err := s.Store.Run(ctx, org(ctx), runID); err != nil {
			return nil, err
		}
	}
	gates, next, err := s.Store.OpenGates(ctx, org(ctx), runID, req.GetPageToken(), s.Now())
	return &runnerv1.ListGatesResponse{Gates: gates, NextPageToken: next}, err
}

// AnswerGate implements GateService.
func (s *Server) AnswerGate(ctx context.Context, req *runnerv1.AnswerGateRequest) (*runnerv1.AnswerGateResponse, error) {
	key, resp := access.From(ctx).GetKey(), &runnerv1.AnswerGateResponse{}
	return resp, s.Store.AnswerGate(ctx, org(ctx), strings.ToUpper(req.GetRunId()), req.GetKey(), key.GetId(), s.Now(), func(g *store.Gate) (string, error) {
		assignees := g.GetAssignees()
		if len(assignees) == 0 {
			assignees = []string{"role:member"}
		}
		if !slices.ContainsFunc(assignees, func(assignee string) bool {
			role, byRole := strings.CutPrefix(assignee, "role:")
			return strings.EqualFold(assignee, "user:"+key.GetId()) || byRole && int32(key.GetRole()) >= apiv1.Role_value["ROLE_"+strings.ToUpper(role)]
		}) {
			return "", fault.New(fault.Forbidden, "this key may not answer %q", g.GetKey()).WithHint("it is for %s", strings.Join(assignees, " or "))
		}
		if !matches(g.Gate, req.GetValue()) {
			return "", fault.New(fault.Validation, "the answer is refused, as the tool waits for a JSON object with %s", g.GetMatchJson())
		}
		f, err := question.Parse(g.GetInputJson())
		if err == nil {
			resp.AnswerJson, err = f.Check(req)
		}
		if budget, ok := question.BudgetOf(g.Entry); ok && err == nil {
			_, err = budget.Read(cmp.Or(req.GetValue(), req.GetOther()))
		}
		if err == nil && question.IsApproval(g.Entry, g.GetInputJson()) {
			action := "tool.deny"
			if question.Approved(resp.GetAnswerJson()) {
				action = "tool.approve"
			}
			err = s.audit(ctx, action, fmt.Sprintf("%s %s question %s", strings.ToUpper(req.GetRunId()), g.GetKey(), g.GetId()))
		}
		return resp.GetAnswerJson(), err
	})
}

// GetAnswer implements GateService.
func (s *Server) GetAnswer(ctx context.Context, req *runnerv1.GetAnswerRequest) (*runnerv1.GetAnswerResponse, error) {
	runID, gateID := strings.ToUpper(req.GetRunId()), strings.ToUpper(req.GetGateId())
	return s.Store.GateOutcome(ctx, org(ctx), runID, gateID, s.Now())
}
