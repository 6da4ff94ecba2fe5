package api

import (
	"context"
	"fmt"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// callable returns a version that the caller may start in an environment; 0 means
// its release. That has a say too, so naming another is no way round its callable_by.
//
// A version that is not the release needs the right to release there. If goesOn, the
// caller continues earlier work, and one that has been released there will do.
func (s *Server) callable(ctx context.Context, w *store.Workflow, env store.Environment, number uint32, goesOn bool) (*store.Version, error) {
	if err := s.mayStart(ctx, env); err != nil {
		return nil, err
	}
	current, err := s.Store.Current(ctx, w, env.ID)
	if err != nil {
		return nil, err
	}
	if current != nil {
		if err := checkCaller(access.From(ctx), current.Descriptor); err != nil || number == 0 || number == current.Number {
			return current, err
		}
	} else if number == 0 {
		return nil, store.NotReleased(w, env)
	}
	v, err := s.numbered(ctx, w, number)
	if err != nil {
		return nil, err
	}
	if goesOn {
		if released, err := s.Store.LastReleaseOf(ctx, w, env.ID, number); released != nil || err != nil {
			return v, err
		}
	} else if err := checkCaller(access.From(ctx), v.Descriptor); err != nil {
		return nil, err
	}
	return v, s.mayRelease(ctx, env, fmt.Sprintf("running version %d, which is not its release,", number))
}

// checkCaller holds whoever starts a workflow to its callable_by.
func checkCaller(caller access.Caller, d *descriptor.Descriptor) error {
	if program := caller.GetProgram(); program != nil {
		return checkWorkflowCaller(program.GetWorkflow(), d)
	}
	role := access.RoleName(caller.Starter().GetRole())
	switch by := d.CallableBy; {
	case by.Mode == descriptor.WorkflowsOnly, by.Mode == descriptor.ListedWorkflows:
		return fault.New(fault.Forbidden, "only other workflows may start %q", d.Slug).WithHint("see callable_by in its descriptor")
	case by.Mode == descriptor.ListedRoles && !slices.Contains(by.Roles, role):
		return fault.New(fault.Forbidden, "a key with the role %s may not start %q", role, d.Slug).WithHint("its callable_by lists %v", by.Roles)
	}
	return nil
}

func checkWorkflowCaller(slug string, d *descriptor.Descriptor) error {
	if by := d.CallableBy; by.Mode == descriptor.UsersOnly || by.Mode == descriptor.ListedRoles ||
		by.Mode == descriptor.ListedWorkflows && !slices.Contains(by.Workflows, slug) {
		return fault.New(fault.Forbidden, "the workflow %q may not start %q", slug, d.Slug).WithHint("see callable_by in the descriptor of %q", d.Slug)
	}
	return nil
}
