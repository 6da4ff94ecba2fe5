package api

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/services/runner/internal/retention"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// filterID returns the ID of the workflow that a list is limited to, or "" if it names none.
func (s *Server) filterID(ctx context.Context, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	w, err := s.Store.Workflow(ctx, org(ctx), name)
	return w.ID, err
}

// GetWorkflow implements WorkflowService.
func (s *Server) GetWorkflow(ctx context.Context, req *runnerv1.GetWorkflowRequest) (*runnerv1.GetWorkflowResponse, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.GetWorkflowResponse{}
	if resp.Workflow, err = s.showWorkflow(ctx, w); err != nil {
		return nil, err
	}
	v, err := s.numbered(ctx, w, req.GetVersion())
	if err != nil {
		return nil, err
	}
	described, err := s.describe(ctx, v.PackageDigest)
	if err != nil {
		return nil, err
	}
	resp.DescriptorJson, resp.Readme, resp.DefinitionJson = v.DescriptorJSON, described.GetReadme(), described.GetDefinitionJson()
	resp.Signature = signatureProto(v)
	if access.From(ctx).GetKey().GetRole() < apiv1.Role_ROLE_MEMBER {
		resp.DescriptorJson = string(v.Descriptor.WithoutCredentials().JSON())
	}
	if req.GetRenderReadme() {
		resp.ReadmeHtml = render(resp.GetReadme())
	}
	schedules, err := s.ListSchedules(ctx, &runnerv1.ListSchedulesRequest{Workflow: w.ID})
	if err != nil {
		return nil, err
	}
	resp.Schedules = schedules.GetSchedules()
	versions, err := s.Store.Versions(ctx, w)
	for _, v := range versions {
		resp.Versions = append(resp.Versions, versionProto(v))
	}
	return resp, err
}

// ListWorkflows implements WorkflowService.
func (s *Server) ListWorkflows(ctx context.Context, req *runnerv1.ListWorkflowsRequest) (*runnerv1.ListWorkflowsResponse, error) {
	env, err := s.signatureEnvironment(ctx, req)
	if err != nil {
		return nil, err
	}
	workflows, err := s.Store.Workflows(ctx, org(ctx), req.GetPageToken(), database.PageLimit(req.GetPageSize()))
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.ListWorkflowsResponse{}
	workflows, resp.NextPageToken = database.Page(workflows, req.GetPageSize(), func(w *store.Workflow) string { return w.Slug })
	size := 0
	for i, w := range workflows {
		if size > signaturePageBytes {
			resp.NextPageToken = workflows[i-1].Slug
			break
		}
		shown, err := s.showWorkflow(ctx, w)
		if err != nil {
			return nil, err
		}
		if req.GetSignatures() {
			v, err := s.Store.Current(ctx, w, env.ID)
			if err != nil {
				return nil, err
			}
			shown.Signature = signatureProto(v)
			size += proto.Size(shown)
		}
		resp.Workflows = append(resp.Workflows, shown)
	}
	return resp, nil
}

// ListSecretUsers implements WorkflowService.
func (s *Server) ListSecretUsers(ctx context.Context, req *runnerv1.ListSecretUsersRequest) (*runnerv1.ListSecretUsersResponse, error) {
	const page = 1000
	resp := &runnerv1.ListSecretUsersResponse{}
	for after := ""; ; {
		workflows, err := s.Store.Workflows(ctx, req.GetOrgId(), after, page)
		if err != nil || len(workflows) == 0 {
			return resp, err
		}
		for _, w := range workflows {
			if uses, err := s.usesSecret(ctx, w, req.GetName()); err != nil {
				return nil, err
			} else if uses {
				resp.Workflows = append(resp.Workflows, w.Slug)
			}
			after = w.Slug
		}
	}
}

func (s *Server) usesSecret(ctx context.Context, w *store.Workflow, name string) (bool, error) {
	targets, err := s.Store.Targets(ctx, w)
	if err != nil {
		return false, err
	}
	shown, err := s.Store.Version(ctx, w.ID, w.Shown())
	return err == nil && slices.ContainsFunc(append(targets, store.Target{Version: shown}), func(t store.Target) bool {
		return slices.Contains(t.Version.Descriptor.SecretNames(), name)
	}), err
}

// SetWorkflowEnabled implements WorkflowService.
func (s *Server) SetWorkflowEnabled(ctx context.Context, req *runnerv1.SetWorkflowEnabledRequest) (*runnerv1.SetWorkflowEnabledResponse, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	action := "workflow.disable"
	if req.GetEnabled() {
		action = "workflow.enable"
	}
	if err := s.everywhere(ctx, w, s.mayStart); err != nil {
		return nil, err
	}
	if err := s.audit(ctx, action, w.Slug); err != nil {
		return nil, err
	}
	if err := s.Store.SetEnabled(ctx, w, req.GetEnabled()); err != nil {
		return nil, err
	}
	shown, err := s.showWorkflow(ctx, w)
	return &runnerv1.SetWorkflowEnabledResponse{Workflow: shown}, err
}

// DeleteWorkflow implements WorkflowService.
func (s *Server) DeleteWorkflow(ctx context.Context, req *runnerv1.DeleteWorkflowRequest) (*runnerv1.DeleteWorkflowResponse, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	if err := s.mayReleaseEverywhere(ctx, w, "deleting a workflow that is released there"); err != nil {
		return nil, err
	}
	if err := s.Store.CheckIdle(ctx, w); err != nil {
		return nil, err
	}
	if err := s.audit(ctx, "workflow.delete", w.Slug); err != nil {
		return nil, err
	}
	if err := s.Store.DeleteWorkflow(ctx, w); err != nil {
		return nil, err
	}
	retention.DropArtifactsSoon(ctx, s.Store, s.Artifact)
	return &runnerv1.DeleteWorkflowResponse{}, nil
}

// CloseEnvironment implements WorkflowService.
func (s *Server) CloseEnvironment(ctx context.Context, req *runnerv1.CloseEnvironmentRequest) (*runnerv1.CloseEnvironmentResponse, error) {
	return &runnerv1.CloseEnvironmentResponse{}, s.Store.CloseEnvironment(ctx, req.GetOrgId(), req.GetId(), req.GetName())
}

func (s *Server) showWorkflow(ctx context.Context, w *store.Workflow) (*runnerv1.Workflow, error) {
	v, err := s.Store.Version(ctx, w.ID, w.Shown())
	if err != nil {
		return nil, err
	}
	catchUp := runnerv1.CatchUp_CATCH_UP_SKIP
	if w.CatchUp {
		catchUp = runnerv1.CatchUp_CATCH_UP_ONCE
	}
	all, err := s.Store.Releases(ctx, w)
	shown := &runnerv1.Workflow{
		Id: w.ID, Slug: w.Slug, Title: v.Descriptor.Title, Description: v.Descriptor.Description,
		Enabled: w.Enabled, Declarative: v.Declarative, CatchUp: catchUp, Version: versionProto(v),
		CreateTime: database.Timestamp(w.CreatedAt), ReleaseTime: database.Timestamp(w.ReleasedAt),
	}
	for _, r := range all {
		shown.Releases = append(shown.Releases, releaseProto(r, all))
	}
	return shown, err
}
