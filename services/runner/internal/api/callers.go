package api

import (
	"slices"

	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// checkCaller holds whoever starts a workflow to its callable_by.
func checkCaller(caller access.Caller, d *descriptor.Descriptor) error {
	if program := caller.GetProgram(); program != nil {
		return checkWorkflowCaller(program.GetWorkflow(), d)
	}
	role := access.RoleName(caller.GetKey().GetRole())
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
