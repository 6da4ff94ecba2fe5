package api

import (
	"context"
	"fmt"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// environment finds one by its name. The base has none, or "base" if the org has no environment called that.
func (s *Server) environment(ctx context.Context, name string) (store.Environment, error) {
	if name == "" {
		return store.Environment{}, nil
	}
	found, err := authv1.NewEnvironmentServiceClient(s.Auth).ResolveEnvironment(ctx, &authv1.ResolveEnvironmentRequest{OrgId: org(ctx), Name: name})
	if fault.Is(err, fault.NotFound) && descriptor.IsBase(name) {
		return store.Environment{}, nil
	}
	return store.Environment{ID: found.GetEnvironment().GetId(), Name: found.GetEnvironment().GetName()}, err
}

// mayRelease refuses a caller who may not change what a protected environment runs. action says what they tried.
func (s *Server) mayRelease(ctx context.Context, env store.Environment, action string) error {
	p, err := s.Store.Protection(ctx, org(ctx), env.ID)
	if err != nil {
		return err
	}
	return checkRole(ctx, env, p.GetReleaseRole(), action)
}

// mayStart refuses a caller who may not decide whether a protected environment's runs start.
func (s *Server) mayStart(ctx context.Context, env store.Environment) error {
	if attempt := access.From(ctx).GetProgram().GetAttempt(); attempt != nil { // A program has that right in its own.
		r, err := s.living(ctx, org(ctx), attempt.GetRunId(), attempt.GetNumber())
		if err != nil || r.EnvironmentID == env.ID {
			return err
		}
	}
	p, err := s.Store.Protection(ctx, org(ctx), env.ID)
	if err != nil {
		return err
	}
	return checkRole(ctx, env, p.GetStartRole(), "starting or controlling its runs")
}

// controllable returns a run in whose environment the caller may start runs.
func (s *Server) controllable(ctx context.Context, id string) (*run.Run, error) {
	r, err := s.readRun(ctx, id)
	if err != nil {
		return nil, err
	}
	return r, s.mayStart(ctx, store.EnvironmentOf(r))
}

// mayScript refuses a model script where the caller may not release, since a script chooses the commands that agents run.
func (s *Server) mayScript(ctx context.Context, req launch.Request) error {
	if req.Script == "" {
		return nil
	}
	if clientOf(ctx) != nil {
		return fault.New(fault.Forbidden, "a client token may not send a model script")
	}
	return s.mayRelease(ctx, req.Environment, "running with a model script there")
}

// mayReleaseEverywhere is mayRelease for a change that reaches all of a workflow's releases.
func (s *Server) mayReleaseEverywhere(ctx context.Context, w *store.Workflow, action string) error {
	return s.everywhere(ctx, w, func(ctx context.Context, env store.Environment) error { return s.mayRelease(ctx, env, action) })
}

// everywhere makes a check for each environment that has a release of a workflow.
func (s *Server) everywhere(ctx context.Context, w *store.Workflow, check func(context.Context, store.Environment) error) error {
	all, err := s.Store.Releases(ctx, w)
	for i := 0; i < len(all) && err == nil; i++ {
		err = check(ctx, all[i].Environment)
	}
	return err
}

func checkRole(ctx context.Context, env store.Environment, least apiv1.Role, action string) error {
	if access.From(ctx).Starter().GetRole() >= least {
		return nil
	}
	return fault.New(fault.Forbidden, "%s is protected, and %s needs the role %s", env, action, access.RoleName(least)).
		WithHint("ask someone who has that role, or use another environment")
}

// SetProtection implements WorkflowService.
func (s *Server) SetProtection(ctx context.Context, req *runnerv1.SetProtectionRequest) (*runnerv1.SetProtectionResponse, error) {
	release, start := req.GetProtection().GetReleaseRole(), req.GetProtection().GetStartRole()
	lifted := release == apiv1.Role_ROLE_UNSPECIFIED && start == apiv1.Role_ROLE_UNSPECIFIED
	switch {
	case lifted:
	case min(release, start) < apiv1.Role_ROLE_MEMBER:
		return nil, fault.New(fault.Validation, "a protection needs both of its roles, and each must be member, admin or owner")
	case release < start:
		return nil, fault.New(fault.Validation, "the role that releases must be at least the one that starts runs, since a release's triggers start runs")
	case release > access.From(ctx).GetKey().GetRole():
		return nil, fault.New(fault.Forbidden, "only someone who has the role %s may ask for it", access.RoleName(release)).WithHint("name a lower role")
	}
	env, err := s.environment(ctx, req.GetProtection().GetEnvironment())
	if err != nil {
		return nil, err
	}
	if err := s.mayRelease(ctx, env, "changing that"); err != nil {
		return nil, err
	}
	if lifted {
		if err := s.audit(ctx, "environment.unprotect", env.Word()); err != nil {
			return nil, err
		}
		return &runnerv1.SetProtectionResponse{}, s.Store.Unprotect(ctx, org(ctx), env.ID)
	}
	target := fmt.Sprintf("%s release=%s start=%s", env.Word(), access.RoleName(release), access.RoleName(start))
	if err := s.audit(ctx, "environment.protect", target); err != nil {
		return nil, err
	}
	if err := s.Store.Protect(ctx, org(ctx), env, release, start); err != nil {
		return nil, err
	}
	followers, err := s.Store.Followers(ctx, org(ctx), env.ID)
	return &runnerv1.SetProtectionResponse{UnreleasedWorkflows: followers}, err
}

// ListProtections implements WorkflowService.
func (s *Server) ListProtections(ctx context.Context, _ *runnerv1.ListProtectionsRequest) (*runnerv1.ListProtectionsResponse, error) {
	all, err := s.Store.Protections(ctx, org(ctx))
	return &runnerv1.ListProtectionsResponse{Protections: all}, err
}
