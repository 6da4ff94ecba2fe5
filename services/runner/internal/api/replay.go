package api

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// ReplayRun implements RunService.
func (s *Server) ReplayRun(ctx context.Context, req *runnerv1.ReplayRunRequest) (*runnerv1.ReplayRunResponse, error) {
	hash := launch.Hash("replay", req.GetId(), fmt.Sprint(req.GetWorkflowVersion()))
	r, err := s.replay(ctx, req, hash)
	if r, err = s.orRepeat(ctx, r, err, req.GetRequestId(), hash, errUsedForAnotherRun(req.GetRequestId())); err != nil {
		return nil, err
	}
	shown, err := s.show(ctx, r.ID, req.GetWait())
	return &runnerv1.ReplayRunResponse{Run: shown}, err
}

func (s *Server) replay(ctx context.Context, req *runnerv1.ReplayRunRequest, hash string) (*run.Run, error) {
	source, err := s.recorded(ctx, req.GetId())
	if err != nil {
		return nil, err
	}
	if source.Attempt == 0 {
		return nil, fault.New(fault.Conflict, "run %s ended before it had started, so there is nothing to replay", source.ID)
	}
	w, err := s.Store.Workflow(ctx, org(ctx), source.WorkflowID)
	if err != nil {
		return nil, err
	}
	v, err := s.replayedVersion(ctx, w, source, req.GetWorkflowVersion())
	if err := cmp.Or(err, s.Room(w.OrgID)); err != nil {
		return nil, err
	}
	payloads, err := s.Store.Payloads(ctx, source, store.Input, store.RequestBody, store.CaseFiles)
	if err != nil {
		return nil, err
	}
	r, err := launch.Prepare(ctx, launch.Request{
		Workflow: w, Version: withoutLimits(v), Environment: store.EnvironmentOf(source), Payloads: payloads,
		RequestID: req.GetRequestId(), RequestHash: hash, Variant: replayVariant(source),
	}, s.Now())
	if err != nil {
		return nil, err
	}
	r.TakeRecording(source)
	r.ActorJSON, r.WorkspaceKey = source.ActorJSON, source.WorkspaceKey
	if err := s.audit(ctx, "run.replay", fmt.Sprintf("%s as %s with version %d of %s", source.ID, r.ID, v.Number, w.Slug)); err != nil {
		return nil, err
	}
	return r, s.whyGone(ctx, source, s.Store.CreateFromRecording(ctx, r, source, payloads))
}

// replayedVersion returns the code that a recording is played to, if the caller may choose it.
func (s *Server) replayedVersion(ctx context.Context, w *store.Workflow, source *run.Run, number uint32) (*store.Version, error) {
	env := store.EnvironmentOf(source)
	if err := s.mayStart(ctx, env); err != nil {
		return nil, err
	}
	recorded, err := s.Store.Version(ctx, w.ID, source.Version)
	if err != nil {
		return nil, err
	}
	v, err := s.numbered(ctx, w, cmp.Or(number, source.Version))
	switch {
	case err != nil:
		return nil, err
	case recorded.Declarative || v.Declarative:
		return nil, fault.New(fault.Unsupported, "only a program can be replayed: a declarative workflow's tools, hooks and functions are recorded whole, so none of its code would run").
			WithHint("`trestle eval` tries a change to it")
	case v.PackageDigest == recorded.PackageDigest:
		return v, nil
	}
	return v, s.mayRelease(ctx, env, "replaying one of its runs with other code, which can print the recorded responses,")
}

// withoutLimits keeps a replay out of the lanes of real runs, and from needing a key in its input.
func withoutLimits(v *store.Version) *store.Version {
	var none descriptor.Descriptor
	d, free := *v.Descriptor, *v
	d.Concurrency, d.Rate, d.Debounce, d.Workspace = none.Concurrency, none.Rate, none.Debounce, none.Workspace
	free.Descriptor = &d
	return &free
}

// replayVariant keeps the source's own, which decides how its journal is read and what it was granted.
func replayVariant(source *run.Run) *runnerv1.Variant {
	variant := cmp.Or(proto.CloneOf(source.Variant), new(runnerv1.Variant))
	variant.DiscardWorkspace, variant.Quiet = true, true
	variant.Replay = &runnerv1.Replay{RunId: source.ID, Attempt: source.Attempt, WorkflowVersion: source.Version}
	variant.Replay.Retry, variant.Replay.Retries = source.Retried()
	return variant
}

// ReadRecordedEnd implements JournalService.
func (s *Server) ReadRecordedEnd(ctx context.Context, _ *runnerv1.ReadRecordedEndRequest) (*runnerv1.ReadRecordedEndResponse, error) {
	r, err := s.self(ctx)
	if err != nil {
		return nil, err
	}
	if r.Variant.GetReplay() == nil {
		return nil, fault.New(fault.Conflict, "run %s is no replay", r.ID)
	}
	source, err := s.Store.Run(ctx, r.OrgID, r.Variant.GetReplay().GetRunId())
	if err != nil {
		return nil, err
	}
	payloads, err := s.Store.Payloads(ctx, source, store.Output)
	return &runnerv1.ReadRecordedEndResponse{OutputJson: payloads.Output, Error: source.Error}, err
}
