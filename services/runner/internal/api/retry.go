package api

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// RetryRun implements RunService.
func (s *Server) RetryRun(ctx context.Context, req *runnerv1.RetryRunRequest) (*runnerv1.RetryRunResponse, error) {
	failed, err := s.Store.Run(ctx, org(ctx), strings.ToUpper(req.GetId()))
	if err != nil {
		return nil, err
	}
	hash := launch.Hash("retry", failed.ID, fmt.Sprint(req.GetLatest()))
	r, err := s.retry(ctx, req, failed, hash)
	if r, err = s.orRepeat(ctx, r, err, req.GetRequestId(), hash, errUsedForAnotherRun(req.GetRequestId())); err != nil {
		return nil, err
	}
	shown, err := s.show(ctx, r.ID, req.GetWait())
	return &runnerv1.RetryRunResponse{Run: shown}, err
}

func (s *Server) retry(ctx context.Context, req *runnerv1.RetryRunRequest, failed *run.Run, hash string) (*run.Run, error) {
	if failed.Status != run.Failed {
		return nil, fault.New(fault.Conflict, "run %s is %s, and only a failed run can be retried", failed.ID, store.StatusName(failed.Status)).
			WithHint("`trestle run %s` starts a new one", failed.Slug)
	}
	if replayed := failed.Variant.GetReplay().GetRunId(); replayed != "" {
		return nil, fault.New(fault.Conflict, "run %s is a replay, and has nothing to go on from", failed.ID).WithHint("`trestle runs replay %s` starts another", replayed)
	}
	if failed.EvaluationID != "" {
		return nil, errEvaluationRetried(failed)
	}
	if failed.SessionID != "" {
		return nil, fault.New(fault.Conflict, "run %s is a turn of a session, which has gone back to where it was before", failed.ID).WithHint("send the message again")
	}
	w, err := s.Store.Workflow(ctx, org(ctx), failed.WorkflowID)
	if err != nil {
		return nil, err
	}
	env, err := s.environment(ctx, failed.Environment)
	if err != nil {
		return nil, err
	}
	v, err := s.retriedVersion(ctx, w, env, failed, req.GetLatest())
	if err := cmp.Or(err, s.Room(w.OrgID)); err != nil {
		return nil, err
	}
	payloads, err := s.Store.Payloads(ctx, failed)
	if err != nil {
		return nil, err
	}
	launching := launch.Request{
		Workflow: w, Version: v, Environment: env, Payloads: payloads, RequestID: req.GetRequestId(), RequestHash: hash,
		Actor: userActor(ctx), Tags: failed.Tags.Values, Priority: failed.Priority, Immediate: true, Variant: failed.Variant,
	}
	if err := s.mayScript(ctx, launching); err != nil {
		return nil, err
	}
	r, err := launch.Prepare(ctx, launching, s.Now())
	if err != nil {
		return nil, err
	}
	r.Follow(failed)
	return r, s.Store.CreateRetry(ctx, r, failed, payloads)
}

func (s *Server) retriedVersion(ctx context.Context, w *store.Workflow, env store.Environment, failed *run.Run, latest bool) (*store.Version, error) {
	if !latest {
		return s.callable(ctx, w, env, failed.Version, true)
	}
	v, err := s.callable(ctx, w, env, 0, false)
	if err != nil || v.Number >= failed.Version {
		return v, err
	}
	// After a rollback the older version is the one that is meant.
	if released, err := s.Store.LastReleaseOf(ctx, w, env.ID, failed.Version); released != nil || err != nil {
		return v, err
	}
	return nil, fault.New(fault.Conflict, "run %s ran version %d, which is newer than the released version %d", failed.ID, failed.Version, v.Number).
		WithHint("deploy the version to retry on, or leave out --latest")
}
