package api

import (
	"context"
	"encoding/json"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// DeployWorkflow implements WorkflowService.
func (s *Server) DeployWorkflow(ctx context.Context, req *runnerv1.DeployWorkflowRequest) (*runnerv1.DeployWorkflowResponse, error) {
	offered, err := s.readPackage(ctx, req.GetPackageDigest())
	if err != nil {
		return nil, err
	}
	resp := &runnerv1.DeployWorkflowResponse{}
	w, number, err := s.findVersion(ctx, offered)
	if err != nil {
		return nil, err
	}
	if number == 0 || number != w.Released {
		if err := s.audit(ctx, "workflow.deploy", offered.Descriptor.Slug+" "+offered.PackageDigest); err != nil {
			return nil, err
		}
		if w, resp.Changed, err = s.Store.Deploy(ctx, org(ctx), offered, s.Now()); err != nil {
			return nil, err
		}
	}
	if once := req.GetCatchUp() == runnerv1.CatchUp_CATCH_UP_ONCE; req.GetCatchUp() != 0 && once != w.CatchUp {
		if err := s.audit(ctx, "workflow.catch_up", w.Slug); err != nil {
			return nil, err
		}
		if err := s.Store.SetCatchUp(ctx, w, once); err != nil {
			return nil, err
		}
	}
	resp.Workflow, err = s.showWorkflow(ctx, w)
	return resp, err
}

// CreateVersion implements WorkflowService.
func (s *Server) CreateVersion(ctx context.Context, req *runnerv1.CreateVersionRequest) (*runnerv1.CreateVersionResponse, error) {
	offered, err := s.readPackage(ctx, req.GetPackageDigest())
	if err != nil {
		return nil, err
	}
	w, number, err := s.findVersion(ctx, offered)
	if err != nil {
		return nil, err
	}
	if number == 0 {
		if err := s.audit(ctx, "workflow.create_version", offered.Descriptor.Slug+" "+offered.PackageDigest); err != nil {
			return nil, err
		}
		if w, number, err = s.Store.CreateVersion(ctx, org(ctx), offered, s.Now()); err != nil {
			return nil, err
		}
	}
	v, err := s.Store.Version(ctx, w.ID, number)
	if err != nil {
		return nil, err
	}
	shown, err := s.showWorkflow(ctx, w)
	return &runnerv1.CreateVersionResponse{Workflow: shown, Version: versionProto(v)}, err
}

// readPackage returns an uploaded package as a version that has no number yet,
// unless this server cannot run it.
func (s *Server) readPackage(ctx context.Context, digest string) (v store.Version, err error) {
	described, err := s.describe(ctx, digest)
	if err != nil {
		return v, err
	}
	v = store.Version{PackageDigest: digest, Declarative: described.GetDefinitionJson() != ""}
	if err := json.Unmarshal([]byte(described.GetDescriptorJson()), &v.Descriptor); err != nil {
		return v, err
	}
	if image := v.Descriptor.Container.Image; v.Declarative && image != "" && s.OnlyImage != nil && image != *s.OnlyImage {
		return v, fault.New(fault.Unsupported, "the sandbox's image %q cannot be used, as this server runs on one machine with no containers", image).
			WithHint("leave out image, or deploy to a mesh that has a worker started with that --image")
	}
	return v, v.Descriptor.Unsupported()
}

// findVersion returns a package's number, or 0 if it needs a new one. Most
// packages are offered again and again, and that needs no write and no audit entry.
func (s *Server) findVersion(ctx context.Context, v store.Version) (*store.Workflow, uint32, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), v.Descriptor.Slug)
	if fault.Is(err, fault.NotFound) || err == nil && w.Slug != v.Descriptor.Slug { // The slug may spell another's ID.
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	number, err := s.Store.VersionOf(ctx, w, v.PackageDigest)
	return w, number, err
}

// numbered reads the version that a caller named. 0 means the current one.
func (s *Server) numbered(ctx context.Context, w *store.Workflow, number uint32) (*store.Version, error) {
	if number > w.Newest {
		return nil, fault.New(fault.NotFound, "the workflow %q has no version %d", w.Slug, number).WithHint("its newest is %d", w.Newest)
	}
	if number == 0 {
		number = w.Current()
	}
	return s.Store.Version(ctx, w.ID, number)
}

// callable returns a version that the caller may start. The current version has
// a say in that too, so naming another is no way round its callable_by.
func (s *Server) callable(ctx context.Context, name string, number uint32) (*store.Workflow, *store.Version, error) {
	w, current, err := s.Store.Current(ctx, org(ctx), name)
	if err != nil {
		return nil, nil, err
	}
	if err := checkCaller(access.From(ctx), current.Descriptor); err != nil || number == 0 {
		return w, current, err
	}
	v, err := s.numbered(ctx, w, number)
	if err != nil {
		return nil, nil, err
	}
	return w, v, checkCaller(access.From(ctx), v.Descriptor)
}

func versionProto(v *store.Version) *runnerv1.Version {
	return &runnerv1.Version{Number: v.Number, PackageDigest: v.PackageDigest, CreateTime: database.Timestamp(v.CreatedAt)}
}
