package api

import (
	"cmp"
	"context"
	"encoding/json"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/database"
	"github.com/trestle-run/trestle/internal/descriptor"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/services/runner/internal/retention"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// DeployWorkflow implements WorkflowService.
func (s *Server) DeployWorkflow(ctx context.Context, req *runnerv1.DeployWorkflowRequest) (*runnerv1.DeployWorkflowResponse, error) {
	digest := req.GetPackageDigest()
	described, err := s.describe(ctx, digest)
	if err != nil {
		return nil, err
	}
	var d descriptor.Descriptor
	if err := json.Unmarshal([]byte(described.GetDescriptorJson()), &d); err != nil {
		return nil, err
	}
	if err := d.Unsupported(); err != nil {
		return nil, err
	}
	declarative := described.GetDefinitionJson() != ""
	if image := d.Container.Image; declarative && image != "" && s.OnlyImage != nil && image != *s.OnlyImage {
		return nil, fault.New(fault.Unsupported, "the sandbox's image %q cannot be used, as this server runs on one machine with no containers", image).
			WithHint("leave out image, or deploy to a mesh that has a worker started with that --image")
	}
	resp := &runnerv1.DeployWorkflowResponse{}
	w, v, err := s.current(ctx, d.Slug)
	if err != nil || v.PackageDigest != digest { // Every `trestle run DIR` deploys, and mostly changes nothing.
		if err := s.audit(ctx, "workflow.deploy", d.Slug+" "+digest); err != nil {
			return nil, err
		}
		if w, resp.Changed, err = s.Store.Deploy(ctx, org(ctx), store.Version{PackageDigest: digest, Descriptor: &d, Declarative: declarative}, s.Now()); err != nil {
			return nil, err
		}
		if v, err = s.Store.Version(ctx, w.ID, w.Version); err != nil {
			return nil, err
		}
	}
	if once := req.GetCatchUp() == runnerv1.CatchUp_CATCH_UP_ONCE; req.GetCatchUp() != 0 && once != w.CatchUp {
		if err = s.audit(ctx, "workflow.catch_up", w.Slug); err == nil {
			err = s.Store.SetCatchUp(ctx, w, once)
		}
	}
	resp.Workflow = workflowProto(w, v)
	return resp, err
}

func (s *Server) current(ctx context.Context, name string) (*store.Workflow, *store.Version, error) {
	return s.Store.Current(ctx, org(ctx), name)
}

// GetWorkflow implements WorkflowService.
func (s *Server) GetWorkflow(ctx context.Context, req *runnerv1.GetWorkflowRequest) (*runnerv1.GetWorkflowResponse, error) {
	w, v, err := s.current(ctx, req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.GetWorkflowResponse{Workflow: workflowProto(w, v)}
	if req.GetVersion() > w.Version {
		return nil, fault.New(fault.NotFound, "%s has no version %d; its newest is %d", w.Slug, req.GetVersion(), w.Version)
	}
	if v, err = s.Store.Version(ctx, w.ID, cmp.Or(req.GetVersion(), w.Version)); err != nil {
		return nil, err
	}
	described, err := s.describe(ctx, v.PackageDigest)
	if err != nil {
		return nil, err
	}
	resp.DescriptorJson, resp.Readme, resp.DefinitionJson = v.DescriptorJSON, described.GetReadme(), described.GetDefinitionJson()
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
	workflows, err := s.Store.Workflows(ctx, org(ctx), req.GetPageToken(), database.PageLimit(req.GetPageSize()))
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.ListWorkflowsResponse{}
	workflows, resp.NextPageToken = database.Page(workflows, req.GetPageSize(), func(w *store.Workflow) string { return w.Slug })
	for _, w := range workflows {
		v, err := s.Store.Version(ctx, w.ID, w.Version)
		if err != nil {
			return nil, err
		}
		resp.Workflows = append(resp.Workflows, workflowProto(w, v))
	}
	return resp, nil
}

// SetWorkflowEnabled implements WorkflowService.
func (s *Server) SetWorkflowEnabled(ctx context.Context, req *runnerv1.SetWorkflowEnabledRequest) (*runnerv1.SetWorkflowEnabledResponse, error) {
	w, v, err := s.current(ctx, req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	action := "workflow.disable"
	if req.GetEnabled() {
		action = "workflow.enable"
	}
	if err := s.audit(ctx, action, w.Slug); err != nil {
		return nil, err
	}
	err = s.Store.SetEnabled(ctx, w, req.GetEnabled())
	return &runnerv1.SetWorkflowEnabledResponse{Workflow: workflowProto(w, v)}, err
}

// DeleteWorkflow implements WorkflowService.
func (s *Server) DeleteWorkflow(ctx context.Context, req *runnerv1.DeleteWorkflowRequest) (*runnerv1.DeleteWorkflowResponse, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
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

func workflowProto(w *store.Workflow, v *store.Version) *runnerv1.Workflow {
	catchUp := runnerv1.CatchUp_CATCH_UP_SKIP
	if w.CatchUp {
		catchUp = runnerv1.CatchUp_CATCH_UP_ONCE
	}
	return &runnerv1.Workflow{
		Id: w.ID, Slug: w.Slug, Title: v.Descriptor.Title, Description: v.Descriptor.Description,
		Enabled: w.Enabled, Declarative: v.Declarative, CatchUp: catchUp, Version: versionProto(v), CreateTime: database.Timestamp(w.CreatedAt),
	}
}

func versionProto(v *store.Version) *runnerv1.Version {
	return &runnerv1.Version{Number: v.Number, PackageDigest: v.PackageDigest, CreateTime: database.Timestamp(v.CreatedAt)}
}
