package api

import (
	"context"
	"encoding/json"
	"fmt"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/condition"
	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// DeployWorkflow implements WorkflowService.
func (s *Server) DeployWorkflow(ctx context.Context, req *runnerv1.DeployWorkflowRequest) (*runnerv1.DeployWorkflowResponse, error) {
	offered, err := s.readPackage(ctx, req.GetPackageDigest())
	if err != nil {
		return nil, err
	}
	env, err := s.environment(ctx, req.GetEnvironment())
	if err != nil {
		return nil, err
	}
	if err := s.mayRelease(ctx, env, "releasing to it"); err != nil {
		return nil, err
	}
	change, err := s.newChange(ctx, store.Deploy, env, offered.Descriptor)
	if err != nil {
		return nil, err
	}
	w, _, err := s.findVersion(ctx, offered, env)
	if err != nil {
		return nil, err
	}
	once := req.GetCatchUp() == runnerv1.CatchUp_CATCH_UP_ONCE
	setsCatchUp := req.GetCatchUp() != 0 && once != (w != nil && w.CatchUp)
	if setsCatchUp && w != nil {
		if err := s.mayReleaseEverywhere(ctx, w, "changing catch-up, which all environments share,"); err != nil {
			return nil, err
		}
	}
	deployed, err := s.deploy(ctx, w, offered, change)
	if err != nil {
		return nil, err
	}
	if setsCatchUp {
		if err := s.audit(ctx, "workflow.catch_up", deployed.Slug); err != nil {
			return nil, err
		}
		if err := s.Store.SetCatchUp(ctx, deployed.Workflow, once); err != nil {
			return nil, err
		}
	}
	shown, err := s.showWorkflow(ctx, deployed.Workflow)
	return &runnerv1.DeployWorkflowResponse{
		Workflow: shown, Changed: deployed.Changed, Release: releaseProto(deployed.Release, store.Releases{deployed.Release}),
	}, err
}

// deploy needs no write and no audit entry for a package that is released there already. w is nil for a new workflow.
func (s *Server) deploy(ctx context.Context, w *store.Workflow, offered store.Version, change store.Change) (store.Deployed, error) {
	if w != nil {
		all, err := s.Store.Releases(ctx, w)
		if err != nil {
			return store.Deployed{}, err
		}
		if own := all.Of(change.ID); own != nil {
			v, err := s.Store.Version(ctx, w.ID, own.Version)
			if err != nil {
				return store.Deployed{}, err
			}
			if v.PackageDigest == offered.PackageDigest {
				change.Version = own.Version
				if len(change.Named) > 0 { // One of them may have been made anew.
					_, err = s.Store.Move(ctx, w, all, change, s.Now())
				}
				return store.Deployed{Workflow: w, Release: own}, err
			}
		}
	}
	if err := s.audit(ctx, "workflow.deploy", fmt.Sprintf("%s %s to %s", offered.Descriptor.Slug, offered.PackageDigest, change.Word())); err != nil {
		return store.Deployed{}, err
	}
	return s.Store.Deploy(ctx, org(ctx), offered, change, s.Now())
}

// CreateVersion implements WorkflowService.
func (s *Server) CreateVersion(ctx context.Context, req *runnerv1.CreateVersionRequest) (*runnerv1.CreateVersionResponse, error) {
	offered, err := s.readPackage(ctx, req.GetPackageDigest())
	if err != nil {
		return nil, err
	}
	w, number, err := s.findVersion(ctx, offered, store.Environment{})
	if err != nil {
		return nil, err
	}
	offered.OnlyEvaluated = req.GetForEvaluation()
	if number != 0 && !offered.OnlyEvaluated {
		if err := s.Store.AdoptVersion(ctx, w, number); err != nil {
			return nil, err
		}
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
	for i, t := range v.Descriptor.Triggers {
		if t.If == "" {
			continue
		}
		if err := condition.Check(t.If); err != nil {
			return v, fault.New(fault.Validation, "triggers[%d].if %v", i, err)
		}
	}
	if v.Signature, err = signature.Parse([]byte(described.GetSignatureJson())); err != nil {
		return v, err
	}
	if err := v.Signature.Verify(v.Descriptor); err != nil {
		return v, err
	}
	return v, v.Descriptor.Unsupported()
}

// findVersion returns a package's number, or 0 if it needs a new one. Most
// packages are offered again and again, and that needs no write and no audit entry.
func (s *Server) findVersion(ctx context.Context, v store.Version, env store.Environment) (*store.Workflow, uint32, error) {
	w, err := s.Store.Workflow(ctx, org(ctx), v.Descriptor.Slug)
	if fault.Is(err, fault.NotFound) || err == nil && w.Slug != v.Descriptor.Slug { // The slug may spell another's ID.
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	number, err := s.Store.VersionOf(ctx, w, env.ID, v.PackageDigest)
	return w, number, err
}

// numbered reads the version that a caller named. 0 means the current one.
func (s *Server) numbered(ctx context.Context, w *store.Workflow, number uint32) (*store.Version, error) {
	if number > w.Newest {
		return nil, fault.New(fault.NotFound, "the workflow %q has no version %d", w.Slug, number).WithHint("its newest is %d", w.Newest)
	}
	if number == 0 {
		number = w.Shown()
	}
	return s.Store.Version(ctx, w.ID, number)
}

func versionProto(v *store.Version) *runnerv1.Version {
	return &runnerv1.Version{Number: v.Number, PackageDigest: v.PackageDigest, CreateTime: database.Timestamp(v.CreatedAt)}
}
