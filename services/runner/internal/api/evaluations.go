package api

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// StartCase implements EvaluationService.
func (s *Server) StartCase(ctx context.Context, req *runnerv1.StartCaseRequest) (*runnerv1.StartCaseResponse, error) {
	asked := req.GetRun()
	if err := checkCase(req); err != nil {
		return nil, err
	}
	whole, err := proto.MarshalOptions{Deterministic: true}.Marshal(req)
	if err != nil {
		return nil, err
	}
	hash := launch.Hash("case", string(whole))
	r, err := s.createCase(ctx, req, hash)
	if r, err = s.orRepeat(ctx, r, err, asked.GetRequestId(), hash, errUsedForAnotherRun(asked.GetRequestId())); err != nil {
		return nil, err
	}
	shown, err := s.show(ctx, r.ID, asked.GetWait())
	return &runnerv1.StartCaseResponse{Run: shown}, err
}

func checkCase(req *runnerv1.StartCaseRequest) error {
	script := req.GetRun().GetModelScript()
	switch {
	case req.GetModel() != "" && script != "":
		return fault.New(fault.Validation, "a run with a script calls no model").WithHint("leave out the model or the script")
	case req.GetModel() == "" && req.GetProvider() != "":
		return fault.New(fault.Validation, "the provider %q comes with no model", req.GetProvider()).WithHint("name one of its models")
	}
	return cmp.Or(checkInput(req.GetRun().GetInputJson()), checkScript(script), evaluation.Check(req.GetEvaluation(), req.GetFiles()))
}

func (s *Server) createCase(ctx context.Context, req *runnerv1.StartCaseRequest, hash string) (*run.Run, error) {
	asked := req.GetRun()
	w, err := s.Store.Workflow(ctx, org(ctx), asked.GetWorkflow())
	if err != nil {
		return nil, err
	}
	env, err := s.environment(ctx, asked.GetEnvironment())
	if err != nil {
		return nil, err
	}
	if err := s.mayRelease(ctx, env, "running an evaluation there"); err != nil {
		return nil, err
	}
	v, err := s.callable(ctx, w, env, asked.GetWorkflowVersion(), false)
	if err != nil {
		return nil, err
	}
	if err := s.Room(w.OrgID); err != nil {
		return nil, err
	}
	if err := s.checkEvaluationBudget(ctx, req.GetEvaluation()); err != nil {
		return nil, err
	}
	files, err := proto.Marshal(req.GetFiles())
	if err != nil {
		return nil, err
	}
	launching := launch.Request{
		Workflow: w, Version: v, Environment: env, RequestID: asked.GetRequestId(), RequestHash: hash,
		Payloads: store.Payloads{Input: asked.GetInputJson(), Script: asked.GetModelScript(), CaseFiles: string(files)},
		Actor:    userActor(ctx), Tags: asked.GetTags(), Priority: asked.GetPriority(),
		Variant: launch.ForEvaluation(req.GetEvaluation(), req.GetProvider(), req.GetModel()),
	}
	r, err := launch.Prepare(ctx, launching, s.Now())
	if err != nil {
		return nil, err
	}
	return r, s.Store.Create(ctx, r, launching.Payloads)
}

// checkEvaluationBudget fails with BUDGET_EXCEEDED if an evaluation may spend no more. e is nil for a run that is of none.
func (s *Server) checkEvaluationBudget(ctx context.Context, e *runnerv1.Evaluation) error {
	if e.GetMaxUsd() == 0 && e.GetMaxTokens() == 0 {
		return nil
	}
	spent, err := s.Store.EvaluationSpent(ctx, org(ctx), e.GetId())
	if err != nil {
		return err
	}
	return evaluation.OverBudget(e, spent)
}

// enforceEvaluationBudget stops all runs of an evaluation, if the report of one has used up their budget.
// After a failure the worker repeats its report, which leads here again.
func (s *Server) enforceEvaluationBudget(ctx context.Context, r *run.Run, report *runnerv1.ReportRequest) error {
	if r.EvaluationID == "" || !slices.ContainsFunc(report.GetEvents(), func(e *runnerv1.Event) bool { return e.GetModelCallEnded() != nil }) {
		return nil
	}
	over := s.checkEvaluationBudget(ctx, r.Variant.GetEvaluation())
	if !fault.Is(over, fault.BudgetExceeded) {
		return over
	}
	open, err := s.Store.EvaluationRuns(ctx, r.OrgID, r.EvaluationID)
	for i := 0; i < len(open) && err == nil; i++ {
		_, err = s.Store.Update(ctx, r.OrgID, open[i].ID, func(r *run.Run) error {
			r.Stop(fault.From(over).Proto(), s.Now())
			return nil
		})
	}
	return err
}

// narrowGrant takes from an evaluation's run the credentials that it was not given. e is nil for a run that is of none.
func narrowGrant(g *runnerv1.Grant, e *runnerv1.Evaluation) *runnerv1.Grant {
	switch {
	case e == nil:
	case !e.GetCredentials():
		g.Secrets, g.Permissions, g.NoTokens = nil, nil, true
	default:
		g.NoBaseSecrets = true
		for i, permission := range g.Permissions {
			if permission == "contents:write" || permission == "artifacts:write" {
				g.Permissions[i] = strings.Replace(permission, "write", "read", 1)
			}
		}
	}
	return g
}

var errEvaluationSchedules = fault.New(fault.Forbidden, "an evaluation's run cannot make a schedule, whose runs would be real ones").
	WithHint("have the case's input skip that call, or catch this error")

func errEvaluationRetried(r *run.Run) error {
	return fault.New(fault.Conflict, "run %s is part of an evaluation, and cannot be retried", r.ID).
		WithHint("run its case again with `trestle eval --name`")
}

// checkCaseAnswer is checkAnswer for the answer of an evaluation's case, which is nil if none fits.
// Nobody else is there to answer, so it fails with UNANSWERED.
func checkCaseAnswer(g *store.Gate, given *runnerv1.CaseAnswer) (string, error) {
	if given == nil {
		return "", unanswered(g)
	}
	answer, err := checkAnswer(g, &runnerv1.AnswerGateRequest{Value: given.Value, Values: given.GetValues(), Other: given.GetOther()})
	if err != nil {
		why := fault.From(err)
		return "", fault.New(fault.Unanswered, "the case's answer does not do for the question %q: %s", g.GetKey(), strings.TrimPrefix(why.Message, question.Refused)).
			WithHint("%s", cmp.Or(why.Hint, "correct it in the case's answers"))
	}
	return answer, nil
}

func unanswered(g *store.Gate) error {
	return fault.New(fault.Unanswered, "the case has no answer to the question %q: %.500s", g.GetKey(), g.GetPrompt()).
		WithHint(`add { key: %q, value: "…" } to its answers, or one with a part of the question as its prompt`, g.GetKey())
}
