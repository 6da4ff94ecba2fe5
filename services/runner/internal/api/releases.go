package api

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// newChange begins the caller's release of a version. An environment that its
// triggers name must exist, unless this is a rollback, which nothing may hold up.
func (s *Server) newChange(ctx context.Context, action string, env store.Environment, d *descriptor.Descriptor) (store.Change, error) {
	caller := access.From(ctx)
	change := store.Change{Release: store.Release{Environment: env, Action: action, Actor: caller.Actor(), ActorName: caller.GetKey().GetName()}}
	for _, name := range d.TriggerEnvironments() {
		named, err := s.environment(ctx, name)
		switch {
		case err == nil:
			change.Named = append(change.Named, named)
		case !fault.Is(err, fault.NotFound):
			return change, err
		case action != store.Rollback:
			return change, fault.New(fault.NotFound, "a trigger of %q names the environment %q, which does not exist", d.Slug, name).
				WithHint("correct the trigger, or run `trestle environments create %s`", name)
		}
	}
	return change, nil
}

// releasable returns a workflow with its releases, and an environment that the caller may release to.
func (s *Server) releasable(ctx context.Context, workflow, environment string) (w *store.Workflow, all store.Releases, env store.Environment, err error) {
	if w, err = s.Store.Workflow(ctx, org(ctx), workflow); err != nil {
		return nil, nil, env, err
	}
	if env, err = s.environment(ctx, environment); err != nil {
		return nil, nil, env, err
	}
	if err := s.mayRelease(ctx, env, "releasing to it"); err != nil {
		return nil, nil, env, err
	}
	all, err = s.Store.Releases(ctx, w)
	return w, all, env, err
}

func checkExpected(w *store.Workflow, env store.Environment, version, expected uint32) error {
	if expected == 0 || expected == version {
		return nil
	}
	return fault.New(fault.Conflict, "nothing was changed, as %s runs version %d of %q, and not version %d", env, version, w.Slug, expected).
		WithHint("`trestle releases %s` shows who released it", w.Slug)
}

// PromoteWorkflow implements WorkflowService.
func (s *Server) PromoteWorkflow(ctx context.Context, req *runnerv1.PromoteWorkflowRequest) (*runnerv1.PromoteWorkflowResponse, error) {
	w, all, to, err := s.releasable(ctx, req.GetWorkflow(), req.GetTo())
	if err != nil {
		return nil, err
	}
	from, err := s.environment(ctx, req.GetFrom())
	if err != nil {
		return nil, err
	}
	if from == to {
		return nil, fault.New(fault.Validation, "a promotion goes from one environment to another, and both name %s", to)
	}
	source, err := s.Store.InForce(ctx, w, all, from.ID)
	if err != nil {
		return nil, err
	}
	if source == nil {
		return nil, store.NotReleased(w, from)
	}
	if err := checkExpected(w, from, source.Version, req.GetExpectedVersion()); err != nil {
		return nil, err
	}
	own := all.Of(to.ID)
	if own != nil && own.Version == source.Version {
		return &runnerv1.PromoteWorkflowResponse{Release: releaseProto(own, all)}, nil
	}
	made, err := s.move(ctx, w, all, store.Release{Environment: to, Action: store.Promote, Version: source.Version, Source: from.Word()})
	return &runnerv1.PromoteWorkflowResponse{Release: made, Changed: true}, err
}

// RollbackWorkflow implements WorkflowService.
func (s *Server) RollbackWorkflow(ctx context.Context, req *runnerv1.RollbackWorkflowRequest) (*runnerv1.RollbackWorkflowResponse, error) {
	w, all, env, err := s.releasable(ctx, req.GetWorkflow(), req.GetEnvironment())
	if err != nil {
		return nil, err
	}
	own := all.Of(env.ID)
	if own == nil {
		return nil, fault.New(fault.Conflict, "%q has no release of its own in %s to roll back", w.Slug, env).
			WithHint("`trestle releases %s` shows where it is released", w.Slug)
	}
	if err := checkExpected(w, env, own.Version, req.GetExpectedVersion()); err != nil {
		return nil, err
	}
	earlier, err := s.earlier(ctx, w, own, req.GetVersion())
	if err != nil {
		return nil, err
	}
	made, err := s.move(ctx, w, all, store.Release{Environment: env, Action: store.Rollback, Version: earlier.Version, Previous: earlier.Previous})
	return &runnerv1.RollbackWorkflowResponse{Release: made, PreviousVersion: own.Version}, err
}

// earlier returns the release that a rollback goes back to: that of a version, or with 0 the one before own.
func (s *Server) earlier(ctx context.Context, w *store.Workflow, own *store.Release, version uint32) (*store.Release, error) {
	hint := fmt.Sprintf("`trestle releases %s --environment %s` lists its releases", w.Slug, own.Word())
	switch {
	case version == own.Version:
		return nil, fault.New(fault.Conflict, "%s runs version %d of %q already", own.Environment, version, w.Slug)
	case version == 0 && own.Previous == 0:
		return nil, fault.New(fault.Conflict, "%s ran no version of %q before version %d", own.Environment, w.Slug, own.Version).WithHint("%s", hint)
	case version == 0:
		return s.Store.ReleaseNumbered(ctx, w, own.Previous)
	}
	found, err := s.Store.LastReleaseOf(ctx, w, own.ID, min(version, w.Newest+1))
	if err == nil && found == nil {
		err = fault.New(fault.NotFound, "version %d of %q was never released to %s", version, w.Slug, own.Environment).WithHint("%s", hint)
	}
	return found, err
}

// move audits and makes a release of a version that exists.
func (s *Server) move(ctx context.Context, w *store.Workflow, seen store.Releases, to store.Release) (*runnerv1.Release, error) {
	v, err := s.Store.Version(ctx, w.ID, to.Version)
	if err != nil {
		return nil, err
	}
	change, err := s.newChange(ctx, to.Action, to.Environment, v.Descriptor)
	if err != nil {
		return nil, err
	}
	change.Version, change.Previous, change.Source = to.Version, to.Previous, to.Source
	target := fmt.Sprintf("%s version %d to %s", w.Slug, to.Version, to.Word())
	if to.Source != "" {
		target += " from " + to.Source
	}
	if err := s.audit(ctx, "workflow."+to.Action, target); err != nil {
		return nil, err
	}
	made, err := s.Store.Move(ctx, w, seen, change, s.Now())
	if err != nil {
		return nil, err
	}
	return releaseProto(made, store.Releases{made}), nil
}

// ListReleases implements WorkflowService.
func (s *Server) ListReleases(ctx context.Context, req *runnerv1.ListReleasesRequest) (*runnerv1.ListReleasesResponse, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	only, err := s.onlyEnvironment(ctx, req.GetEnvironment())
	if err != nil {
		return nil, err
	}
	before, _ := strconv.Atoi(req.GetPageToken()) // It is digits, or empty.
	history, err := s.Store.ReleaseHistory(ctx, w, only, uint32(cmp.Or(before, math.MaxInt32)), database.PageLimit(req.GetPageSize()))
	if err != nil {
		return nil, err
	}
	all, err := s.Store.Releases(ctx, w)
	resp := &runnerv1.ListReleasesResponse{}
	history, resp.NextPageToken = database.Page(history, req.GetPageSize(), func(r *store.Release) string { return fmt.Sprint(r.Number) })
	for _, r := range history {
		resp.Releases = append(resp.Releases, releaseProto(r, all))
	}
	return resp, err
}

// onlyEnvironment reads a filter, which gives nil if it is empty.
func (s *Server) onlyEnvironment(ctx context.Context, name string) (*store.Environment, error) {
	if name == "" {
		return nil, nil
	}
	env, err := s.environment(ctx, name)
	return &env, err
}

func releaseProto(r *store.Release, inForce store.Releases) *runnerv1.Release {
	own := inForce.Of(r.ID)
	return &runnerv1.Release{
		Number: r.Number, Environment: r.Name, Version: r.Version, Action: r.Action, Source: r.Source,
		Actor: r.Actor, ActorName: r.ActorName, CreateTime: database.Timestamp(r.ReleasedAt), Current: own != nil && own.Number == r.Number,
	}
}
