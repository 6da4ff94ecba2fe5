package evals

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/usage"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
)

// The tags of an evaluation's runs.
const (
	IDTag     = "eval"
	caseTag   = "eval.case"
	modelTag  = "eval.model"
	repeatTag = "eval.repeat"
	judgeTag  = "eval.judges"
)

// priority lets a workflow's real runs go before those of its evaluations.
const priority = -10

var errTooLong = errors.New("timed out")

// ended is a run and all of its descendants, none of which is at work any more.
type ended struct {
	*runnerv1.Run
	Observed
	spent *apiv1.Usage
	// cutShort is why the family did not take its own course, whatever its program made of that.
	cutShort *fault.Error
}

// request returns the call that starts a run of the evaluation.
func (e *evaluator) request(v Version, c *Case, model Model, input, script string) *runnerv1.StartCaseRequest {
	return &runnerv1.StartCaseRequest{
		Run: &runnerv1.StartRunRequest{
			Workflow: v.Workflow, WorkflowVersion: v.Number, Environment: e.Environment, InputJson: input, ModelScript: script,
			RequestId: rpc.NewID(), Priority: priority, Tags: map[string]string{IDTag: e.ID, caseTag: c.Name},
		},
		Evaluation: &runnerv1.Evaluation{Id: e.ID, MaxUsd: e.MaxUSD, MaxTokens: e.MaxTokens},
		Provider:   model.Provider, Model: model.Name,
	}
}

// try fills in a trial. It stays skipped if the evaluation stops meanwhile.
func (e *evaluator) try(ctx context.Context, c *Case, model Model, t *Trial) {
	req := e.request(e.Workflow, c, model, c.InputJSON, e.Script)
	req.Run.Tags[modelTag], req.Run.Tags[repeatTag] = e.label(model), strconv.Itoa(t.Repeat)
	req.Files = &runnerv1.CaseFiles{Files: c.Files}
	held := req.GetEvaluation()
	held.Credentials, held.Answers, held.PublishesFiles = e.Environment != "", c.Answers, c.Checks > 0
	held.WritableHosts, held.WritesAnywhere = slices.Concat(e.AllowWrites, c.AllowWrites), e.WritesAnywhere

	run, err := e.execute(ctx, req)
	if run == nil && len(fault.From(err).Violations) > 0 { // The schema has refused the input, which is the workflow's own answer.
		run, err = &ended{Run: &runnerv1.Run{Error: fault.From(err).Proto()}}, nil
	}
	if run != nil {
		t.RunID, t.Usage, t.Refused = run.GetId(), usageOf(run.spent), orEmpty(run.refused)
		if run.GetStartTime() != nil {
			t.Seconds = run.GetEndTime().AsTime().Sub(run.GetStartTime().AsTime()).Seconds()
		}
	}
	if err == nil && model.Name != "" && run.GetError().GetCode() != c.ExpectError {
		err = e.stopIfNoModel(run, "--model "+model.String(), "--model")
	}
	if err == nil {
		if t.Reason = unexpected(c, run); t.Reason == "" && c.Checks > 0 {
			err = e.check(ctx, c, run, t)
		}
	}
	switch {
	case err != nil && ctx.Err() != nil:
	case err != nil:
		t.Status, t.Reason = Broken, err.Error()
	case t.Reason != "" || slices.ContainsFunc(t.Checks, func(c *Check) bool { return !c.Passed }):
		t.Status = Failed
	default:
		t.Status = Passed
	}
}

// stopIfNoModel stops the evaluation if a run failed as its model does not exist, since each later one would too.
// who names the model in the error, and flag is what picks it.
func (e *evaluator) stopIfNoModel(run *ended, who, flag string) error {
	why := run.GetError()
	// Only its hint tells a provider's 404 from the failures that pass.
	unknown := why.GetCode() == fault.ProviderError && strings.HasPrefix(why.GetHint(), "check the model's name")
	if !unknown && why.GetCode() != fault.ModelUnresolved {
		return nil
	}
	err := fault.New(why.GetCode(), "%s cannot work, as run %s shows: %.2000s", who, run.GetId(), fault.FromProto(why).Error()).
		WithHint("give %s a PROVIDER/MODEL that the server can call", flag)
	e.stop(err)
	return err
}

// execute starts a run, and stays until it and its descendants have ended. A failure that
// is not this run's own stops the evaluation. The run may come with an error.
func (e *evaluator) execute(ctx context.Context, req *runnerv1.StartCaseRequest) (*ended, error) {
	started, err := e.server.Start(ctx, req)
	if err != nil {
		if !fault.Is(err, fault.Validation) && !fault.Is(err, fault.LimitExceeded) {
			e.stop(err)
		}
		return nil, err
	}
	limited, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// The time in the queue says nothing of the workflow.
	startClock := sync.OnceValue(func() *time.Timer { return time.AfterFunc(e.Timeout, func() { cancel(errTooLong) }) })
	defer func() { startClock().Stop() }()

	run := &ended{Run: started, spent: &apiv1.Usage{}}
	var family errgroup.Group
	var follow func(id, workflow string)
	follow = func(id, workflow string) {
		family.Go(func() error {
			last, err := e.server.Follow(limited, id, func(event *runnerv1.Event) {
				if event.GetAttempt() > 0 {
					startClock()
				}
				run.Add(workflow, event)
				if child := event.GetChildStarted(); child != nil {
					follow(child.GetRunId(), child.GetWorkflow())
				}
			})
			if err != nil {
				e.stop(err)
				return err
			}
			run.note(last, errors.Is(context.Cause(limited), errTooLong), e.Timeout)
			if why := last.GetError(); evaluation.IsOverBudget(why) {
				e.stop(fault.FromProto(why))
				return fault.FromProto(why)
			}
			if last.GetStatus() == runnerv1.RunStatus_RUN_STATUS_CANCELLED {
				return ctx.Err()
			}
			return nil
		})
	}
	follow(started.GetId(), started.GetWorkflow())
	return run, family.Wait()
}

// note takes in a member of the family that has ended.
func (r *ended) note(member *runnerv1.Run, timedOut bool, timeout time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	usage.Add(r.spent, member.GetUsage())
	if member.GetId() == r.GetId() {
		r.Run = member
	}
	switch why := member.GetError(); {
	case why.GetCode() == fault.Unanswered:
		r.cutShort = fault.FromProto(why)
	case timedOut && member.GetStatus() == runnerv1.RunStatus_RUN_STATUS_CANCELLED:
		r.cutShort = cmp.Or(r.cutShort, fault.New(fault.Timeout, "the run did not end within %s, and was cancelled", timeout).WithHint("--timeout allows more"))
	}
}

// unexpected says how a run's end differs from what its case expects, if it does.
func unexpected(c *Case, run *ended) string {
	switch why := run.GetError(); {
	case run.cutShort != nil:
		return run.cutShort.Error()
	case why.GetCode() == c.ExpectError:
		return ""
	case why == nil:
		return "the run completed, and was expected to fail with " + c.ExpectError
	default:
		return fmt.Sprintf("the run ended with %s: %.2000s", why.GetCode(), fault.FromProto(why).Error())
	}
}

// verdict is what host/evaluation/checks.ts says of a check. A rubric has yet to be judged.
type verdict struct {
	Name, Reason string
	Passed       bool
	Rubric       string
	MinScore     int
	// Judged is JSON text.
	Judged string
}

func (e *evaluator) check(ctx context.Context, c *Case, run *ended, t *Trial) error {
	var files []byte
	if run.GetId() != "" {
		var err error
		if files, err = e.server.Files(ctx, run.GetId()); err != nil {
			return err
		}
	}
	var failure any
	if why := run.GetError(); why != nil {
		failure = map[string]string{"code": why.GetCode(), "message": why.GetMessage()}
	}
	told := map[string]any{
		"id": run.GetId(), "input": orNull(c.InputJSON), "output": orNull(run.GetOutputJson()), "error": failure, "seconds": t.Seconds,
		"toolCalls": run.toolCalls(), "nodes": orEmpty(run.nodes), "questions": orEmpty(run.questions), "refused": t.Refused,
		"usage": map[string]any{"usd": t.Usage.CostUSD, "tokens": t.Usage.tokens(), "modelCalls": t.Usage.ModelCalls},
	}
	var verdicts []verdict
	if err := e.suite.node(ctx, c.bundle, map[string]any{"name": c.Name, "run": told, "files": json.RawMessage(files)}, &verdicts); err != nil {
		return within("the checks in "+c.file, err)
	}
	for _, v := range verdicts {
		check := &Check{Name: v.Name, Kind: byCode, Passed: v.Passed, Reason: v.Reason}
		if v.Rubric != "" {
			if err := e.judge(ctx, c, v, t, check); err != nil {
				return within(fmt.Sprintf("the judge of %q", v.Name), err)
			}
		}
		t.Checks = append(t.Checks, check)
	}
	return nil
}

func orNull(jsonText string) json.RawMessage { return json.RawMessage(cmp.Or(jsonText, "null")) }
