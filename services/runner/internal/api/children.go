package api

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// callee returns the calling run, and a workflow that it may start with an input.
func (s *Server) callee(ctx context.Context, name, input string) (*run.Run, *store.Workflow, *store.Version, error) {
	parent, err := s.self(ctx)
	if err == nil {
		err = checkInput(input)
	}
	if err != nil {
		return nil, nil, nil, err
	}
	w, err := s.Store.Workflow(ctx, org(ctx), name)
	if err != nil {
		return nil, nil, nil, err
	}
	v, err := s.calledVersion(ctx, parent, w)
	if err != nil {
		return parent, w, nil, err
	}
	return parent, w, v, checkWorkflowCaller(parent.Slug, v.Descriptor)
}

// calledVersion is the release in the parent's environment. But a version that is being tried there calls itself.
func (s *Server) calledVersion(ctx context.Context, parent *run.Run, w *store.Workflow) (*store.Version, error) {
	v, err := s.Store.Current(ctx, w, parent.EnvironmentID)
	if err != nil {
		return nil, err
	}
	if w.ID == parent.WorkflowID && (v == nil || v.Number != parent.Version) {
		released, err := s.Store.LastReleaseOf(ctx, w, parent.EnvironmentID, parent.Version)
		if err != nil {
			return nil, err
		}
		if released == nil {
			return s.Store.Version(ctx, w.ID, parent.Version)
		}
	}
	if v == nil {
		return nil, store.NotReleased(w, store.EnvironmentOf(parent))
	}
	return v, nil
}

// startAsProgram is StartRun with a program's token, which makes a child run.
func (s *Server) startAsProgram(ctx context.Context, req *runnerv1.StartRunRequest, launching launch.Request) (*run.Run, error) {
	attempt := access.From(ctx).GetProgram().GetAttempt()
	parent, err := s.living(ctx, org(ctx), attempt.GetRunId(), attempt.GetNumber())
	if err != nil {
		return nil, err
	}
	env := store.EnvironmentOf(parent)
	if req.GetModelScript() != "" || cmp.Or(req.GetEnvironment(), env.Word()) != env.Word() {
		return nil, fault.New(fault.Forbidden, "a run's token starts runs only in its own environment, and with no script").WithHint("use an API key")
	}
	if launching.Version, err = s.callable(ctx, launching.Workflow, env, req.GetWorkflowVersion(), false); err != nil {
		return nil, err
	}
	return s.createChild(ctx, parent, nil, launching)
}

// StartChild implements ChildService.
func (s *Server) StartChild(ctx context.Context, req *runnerv1.StartChildRequest) (*runnerv1.StartChildResponse, error) {
	parent, w, v, err := s.callee(ctx, req.GetWorkflow(), req.GetInputJson())
	if w == nil {
		return nil, err
	}
	// A restarted parent gets its child whatever has changed since.
	requestID := launch.OwnID("child", parent.ID, w.ID, req.GetKey())
	child, lookup := s.Store.RunByRequest(ctx, parent.OrgID, requestID)
	if child != nil || lookup != nil {
		err = lookup
	} else if err == nil {
		launching := launch.Request{Workflow: w, Version: v, Payloads: store.Payloads{Input: req.GetInputJson()}, RequestID: requestID, Awaited: req.GetAwaited()}
		if child, err = s.callChild(ctx, parent, req.GetCall(), launching); errors.Is(err, store.ErrRequestTaken) {
			child, err = s.Store.RunByRequest(ctx, parent.OrgID, requestID)
		}
	}
	if err != nil {
		return nil, err
	}
	return &runnerv1.StartChildResponse{RunId: child.ID}, nil
}

// callChild keeps what the same call's child finished in an earlier try of the parent.
func (s *Server) callChild(ctx context.Context, parent *run.Run, call string, req launch.Request) (*run.Run, error) {
	if call == "" || !req.Awaited {
		return s.createChild(ctx, parent, nil, req)
	}
	req.RequestHash = launch.Hash(req.Workflow.ID, call, req.Input)
	if parent.Retries == 0 && parent.RetryOf == "" {
		return s.createChild(ctx, parent, nil, req)
	}
	earlier, err := s.Store.EarlierChild(ctx, parent, req.RequestHash)
	switch {
	case err != nil:
		return nil, err
	case earlier == nil:
	case earlier.Status == run.Completed, earlier.RequestID == req.RequestID:
		return earlier, nil
	case !earlier.Ended(): // Its parent's end is cancelling it. The worker waits as for a full queue.
		return nil, fault.New(fault.RateLimit, "run %s, which the same call started before, has yet to stop", earlier.ID)
	case isAutomatic(parent, earlier): // Only a person's retry moves to another version.
		if req.Version, err = s.Store.Version(ctx, earlier.WorkflowID, earlier.Version); err != nil {
			return nil, err
		}
	}
	req.Immediate = earlier != nil
	return s.createChild(ctx, parent, earlier, req)
}

// isAutomatic reports whether no person has asked for a retry since a child was started.
func isAutomatic(parent, child *run.Run) bool { return child.ParentID == parent.ID || parent.Automatic }

func (s *Server) createChild(ctx context.Context, parent, earlier *run.Run, req launch.Request) (*run.Run, error) {
	if err := s.checkEvaluationBudget(ctx, parent.Variant.GetEvaluation()); err != nil {
		return nil, err
	}
	if parent.Scripted { // A scripted run reaches no provider, through a child either.
		inherited, err := s.Store.Payloads(ctx, parent, store.Script)
		if err != nil {
			return nil, err
		}
		req.Script = inherited.Script
	}
	if err := s.spareForkedWorkspace(ctx, parent, &req); err != nil {
		return nil, err
	}
	req.Cause, req.Child, req.Environment = parent, true, store.EnvironmentOf(parent)
	req.Actor = launch.Object{"type": "workflow", "parent_run_id": parent.ID, "parent_workflow_id": parent.WorkflowID, "user_id": "workflow:" + parent.WorkflowID}
	child, err := launch.Prepare(ctx, req, s.Now())
	if err == nil && child.Awaited {
		err = s.checkLane(ctx, child)
	}
	if err := cmp.Or(err, s.Room(parent.OrgID)); err != nil {
		return nil, err
	}
	if earlier != nil {
		child.Follow(earlier)
		child.Automatic = isAutomatic(parent, earlier)
	}
	return child, s.Store.CreateChild(ctx, parent.Attempt, child, earlier, req.Payloads)
}

// checkLane refuses to wait for a child whose lane is held by a run that waits for its parent.
func (s *Server) checkLane(ctx context.Context, child *run.Run) error {
	if child.Lane == "" {
		return nil
	}
	v, err := s.Store.Version(ctx, child.WorkflowID, child.Version)
	if err != nil {
		return err
	}
	circle, err := s.Store.LaneWaitsFor(ctx, child.Lane, v.Descriptor.Concurrency.AtOnce(), child.ParentID)
	if circle {
		err = fault.New(fault.Conflict, "%q would wait for ever for its lane, which is held by a run that waits for this call", child.Slug).
			WithHint("use workflows.run, or an input with another concurrency key")
	}
	return err
}

// breakCircle is checkLane for a circle that closed after the child was made, as
// when two runs call each other's workflow at once.
func (s *Server) breakCircle(ctx context.Context, child *run.Run) error {
	err := s.checkLane(ctx, child)
	if !child.Awaited || !fault.Is(err, fault.Conflict) {
		return err
	}
	_, failed := s.Store.Update(ctx, child.OrgID, child.ID, func(child *run.Run) error { return child.Cancel(s.Now()) })
	return cmp.Or(failed, err)
}

// AwaitChild implements ChildService.
func (s *Server) AwaitChild(ctx context.Context, req *runnerv1.AwaitChildRequest) (*runnerv1.AwaitChildResponse, error) {
	parent, err := s.self(ctx)
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.AwaitChildResponse{}
	return resp, s.await(ctx, store.StatusTopic(req.GetRunId()), time.After(longPoll), func() (bool, error) {
		child, err := s.Store.Run(ctx, parent.OrgID, req.GetRunId())
		if err == nil && child.ParentID != parent.ID {
			err = s.checkEarlierChild(ctx, parent, child)
		}
		if err == nil && child.Blocked && child.Hold == run.ForLane && !child.Ended() {
			err = s.breakCircle(ctx, child)
		}
		if err != nil || !child.Ended() {
			return false, err
		}
		payloads, err := s.Store.Payloads(ctx, child, store.Output)
		resp.Status, resp.Error, resp.OutputJson = child.Status, child.Error, cmp.Or(payloads.Output, "null")
		return true, err
	})
}

func (s *Server) checkEarlierChild(ctx context.Context, parent, child *run.Run) error {
	tries, err := s.Store.Tries(ctx, parent)
	if err == nil && (!child.Ended() || !slices.Contains(tries, child.ParentID)) {
		err = fault.New(fault.NotFound, "run %s is no child of this run", child.ID)
	}
	return err
}

// ScheduleChild implements ChildService.
func (s *Server) ScheduleChild(ctx context.Context, req *runnerv1.ScheduleChildRequest) (*runnerv1.ScheduleChildResponse, error) {
	maker, w, v, err := s.callee(ctx, req.GetWorkflow(), req.GetInputJson())
	if err == nil {
		err = v.Signature.CheckInput(w.Slug, req.GetInputJson())
	}
	if err != nil {
		return nil, err
	}
	if maker.EvaluationID != "" {
		return nil, errEvaluationSchedules
	}
	rule, err := madeRule(req.GetWhen())
	if err != nil {
		return nil, err
	}
	starters, err := s.Store.Starters(ctx, maker)
	if err != nil && !fault.Is(err, fault.Conflict) { // Most schedules lead to no question, so a deleted run must not stop one.
		return nil, err
	}
	now := s.Now()
	schedule := &store.Schedule{
		ID: rpc.NewID(), OrgID: w.OrgID, WorkflowID: w.ID, Fingerprint: launch.Hash(maker.EnvironmentID, req.GetKey()), MakerID: maker.ID,
		When: req.GetWhen(), Input: req.GetInputJson(), EnvironmentID: maker.EnvironmentID, Environment: maker.Environment,
		NextAt: rule.First(now).UnixMicro(), Starters: strings.Join(starters, " "),
	}
	// A workflow may schedule its own next run for ever, but not at a gallop.
	if rule.First(now).Sub(now) < time.Minute/2 {
		schedule.Depth = maker.Depth + 1
	}
	id, err := s.Store.CreateSchedule(ctx, schedule)
	return &runnerv1.ScheduleChildResponse{Id: id}, err
}
