package api

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/services/runner/internal/clientview"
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
	if err := question.CheckAssignees(req.GetAssignees()); err != nil {
		return nil, err
	}
	if req.GetExcludeStarter() && slices.Contains(req.GetAssignees(), question.Client) {
		return nil, fault.New(fault.Validation, `a question for "client" cannot have excludeStarter, as the run is started for that client`).
			WithHint("leave out one of them")
	}
	now := s.Now()
	question := &runnerv1.Gate{
		Id: rpc.NewID(), RunId: r.ID, Key: req.GetKey(), Prompt: req.GetPrompt(), InputJson: req.GetInputJson(),
		Assignees: req.GetAssignees(), CreateTime: timestamppb.New(now), MatchJson: req.GetMatchJson(), ExcludeStarter: req.GetExcludeStarter(),
		AgentId: req.GetAgentId(), ToolCallId: req.GetToolCallId(),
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
		switch {
		case err != nil, g != nil && g.ClosedAt != 0:
		case r.EvaluationID != "":
			g, err = s.Store.AskCase(ctx, r.OrgID, r.Attempt, req.GetEntry(), question, now, checkCaseAnswer)
		case g == nil || g.Attempt != r.Attempt || g.Expired(now):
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
	if scope := clientOf(ctx).GetScopeId(); runID == "" && scope != "" { // A client's "every run" is its own, or its session's last turn.
		runID = scope
		n, err := s.Store.Session(ctx, org(ctx), scope)
		switch {
		case fault.Is(err, fault.NotFound):
		case err != nil, n.LastRunID == "":
			return &runnerv1.ListGatesResponse{}, err
		default:
			runID = n.LastRunID
		}
	}
	if runID != "" {
		if _, err := s.readRun(ctx, runID); err != nil {
			return nil, err
		}
	}
	gates, next, err := s.Store.OpenGates(ctx, org(ctx), runID, req.GetPageToken(), s.Now())
	return &runnerv1.ListGatesResponse{Gates: clientview.Gates(clientOf(ctx), runID, gates), NextPageToken: next}, err
}

// AnswerGate implements GateService.
func (s *Server) AnswerGate(ctx context.Context, req *runnerv1.AnswerGateRequest) (*runnerv1.AnswerGateResponse, error) {
	caller := access.From(ctx)
	if caller.GetClient() != nil {
		if _, err := s.readRun(ctx, strings.ToUpper(req.GetRunId())); err != nil {
			return nil, err
		}
	}
	answer, err := s.answer(ctx, caller, req)
	switch {
	case caller.GetClient() == nil:
	case fault.Is(err, fault.Conflict): // The store's words name who answered.
		err = fault.New(fault.Conflict, "the question is no longer open")
	case fault.Is(err, fault.NotFound): // Or a client could tell which questions the team is asked.
		err = errNotForClient
	}
	return &runnerv1.AnswerGateResponse{AnswerJson: answer}, err
}

// AnswerAs is AnswerGate for a key or a person, however they have proved who they are.
func (s *Server) AnswerAs(ctx context.Context, org string, by *authv1.KeyHolder, req *runnerv1.AnswerGateRequest) (string, error) {
	return s.answer(ctx, access.Caller{Principal: &authv1.Principal{OrgId: org, Kind: &authv1.Principal_Key{Key: by}}}, req)
}

func (s *Server) answer(ctx context.Context, by access.Caller, req *runnerv1.AnswerGateRequest) (answer string, err error) {
	org, runID := by.GetOrgId(), strings.ToUpper(req.GetRunId())
	err = s.Store.AnswerGate(ctx, org, runID, req.GetKey(), answerer(by.Speaker()), s.Now(), func(g *store.Gate) (string, error) {
		if err := mayAnswer(g, by); err != nil {
			return "", err
		}
		if answer, err = checkAnswer(g, req); err != nil {
			return "", err
		}
		action := auditAction(g, answer)
		if action == "" {
			return answer, nil
		}
		_, err := authv1.NewAuditServiceClient(s.Auth).RecordAuditEntry(ctx, &authv1.RecordAuditEntryRequest{
			OrgId: org, Actor: by.Actor(), Action: action, Target: fmt.Sprintf("%s %s question %s", runID, g.GetKey(), g.GetId()),
		})
		return answer, err
	})
	return answer, err
}

// auditAction is empty for a question that any member may answer, unless that approves a tool.
func auditAction(g *store.Gate, answer string) string {
	switch isApproval := question.IsApproval(g.Entry, g.GetInputJson()); {
	case isApproval && question.Approved(answer):
		return "tool.approve"
	case isApproval:
		return "tool.deny"
	case len(g.GetAssignees()) > 0 || g.GetExcludeStarter():
		return "question.answer"
	}
	return ""
}

func answerer(by *authv1.KeyHolder) store.Answerer {
	return store.Answerer{ID: by.GetId(), Name: by.GetName(), Email: by.GetEmail()}
}

var errNotForClient = fault.New(fault.Forbidden, `a client token answers only the questions that are assigned to "client"`)

// mayAnswer is the one rule for who answers, whichever way the answer comes.
func mayAnswer(g *store.Gate, caller access.Caller) error {
	if caller.GetClient() != nil {
		if question.ForClient(g.Gate) {
			return nil
		}
		return errNotForClient
	}
	by := caller.GetKey()
	who, assignees := cmp.Or(by.GetEmail(), "this key"), g.GetAssignees()
	if len(assignees) == 0 {
		assignees = []string{"role:member"}
	}
	if !question.IsAssignee(assignees, by) {
		return fault.New(fault.Forbidden, "%s may not answer %q", who, g.GetKey()).WithHint("it is for %s", strings.Join(assignees, " or "))
	}
	if slices.Contains(g.Starters, by.GetId()) || slices.Contains(g.Starters, by.GetMakerId()) {
		return fault.New(fault.Forbidden, "%s may not answer %q, which is not for whoever started the run or for their keys", who, g.GetKey()).
			WithHint("ask someone else to answer it")
	}
	return nil
}

// checkAnswer returns what the program gets.
func checkAnswer(g *store.Gate, req *runnerv1.AnswerGateRequest) (string, error) {
	if !matches(g.Gate, req.GetValue()) {
		return "", fault.New(fault.Validation, "the answer is refused, as the tool waits for a JSON object with %s", g.GetMatchJson())
	}
	f, err := question.Parse(g.GetInputJson())
	if err != nil {
		return "", err
	}
	answer, err := f.Check(req)
	if budget, ok := question.BudgetOf(g.Entry); ok && err == nil {
		_, err = budget.Read(cmp.Or(req.GetValue(), req.GetOther()))
	}
	return answer, err
}

// GetAnswer implements GateService.
func (s *Server) GetAnswer(ctx context.Context, req *runnerv1.GetAnswerRequest) (*runnerv1.GetAnswerResponse, error) {
	g, err := s.Store.GateByID(ctx, org(ctx), strings.ToUpper(req.GetRunId()), strings.ToUpper(req.GetGateId()))
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.GetAnswerResponse{TimedOut: g.Answer == "" && g.Expired(s.Now())}
	if g.Answer != "" {
		resp.AnswerJson, resp.AnswerTime = g.Answer, database.Timestamp(g.ClosedAt)
		resp.AnsweredBy, resp.AnsweredByName, resp.AnsweredByEmail = g.AnsweredBy.ID, g.AnsweredBy.Name, g.AnsweredBy.Email
	}
	if req.GetWithGate() {
		resp.Gate = g.Gate
	}
	return resp, nil
}
