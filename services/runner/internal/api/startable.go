package api

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// startablePage is large, since many MCP clients read only the first page of tools.
const startablePage = 2000

// ListStartable implements StartableService.
func (s *Server) ListStartable(ctx context.Context, req *runnerv1.ListStartableRequest) (*runnerv1.ListStartableResponse, error) {
	env, err := s.startEnvironment(ctx, req.GetEnvironment())
	if err != nil {
		return nil, err
	}
	workflows, err := s.Store.Workflows(ctx, org(ctx), req.GetPageToken(), startablePage+1, req.GetSlugs()...)
	if err != nil {
		return nil, err
	}
	resp, size := &runnerv1.ListStartableResponse{Refusals: map[string]*apiv1.Error{}}, 0
	for i, w := range workflows {
		if i == startablePage || size > signaturePageBytes {
			resp.NextPageToken = workflows[i-1].Slug
			break
		}
		v, err := s.Store.Current(ctx, w, env.ID)
		if err != nil {
			return nil, err
		}
		if refusal := whyNotStartable(access.From(ctx), w, v, env); refusal == nil {
			shown := &runnerv1.Startable{Slug: w.Slug, Signature: signatureProto(v)}
			resp.Workflows, size = append(resp.Workflows, shown), size+proto.Size(shown)
		} else if len(req.GetSlugs()) > 0 {
			resp.Refusals[w.Slug] = fault.From(refusal).Proto()
		}
	}
	return resp, rpc.ReserveAnswer(ctx, org(ctx), int64(size))
}

// startEnvironment returns where the caller's runs would start, if it may start any there.
func (s *Server) startEnvironment(ctx context.Context, name string) (store.Environment, error) {
	if attempt := access.From(ctx).GetProgram().GetAttempt(); attempt != nil {
		parent, err := s.living(ctx, org(ctx), attempt.GetRunId(), attempt.GetNumber())
		if err != nil {
			return store.Environment{}, err
		}
		env := store.EnvironmentOf(parent)
		if cmp.Or(name, env.Word()) != env.Word() {
			return env, fault.New(fault.Forbidden, "a run's token starts runs only in its own environment").WithHint("use an API key")
		}
		return env, nil
	}
	env, err := s.environment(ctx, name)
	if err != nil {
		return env, err
	}
	return env, s.mayStart(ctx, env)
}

// whyNotStartable takes the version that the environment runs, or nil.
func whyNotStartable(caller access.Caller, w *store.Workflow, v *store.Version, env store.Environment) error {
	switch {
	case v == nil:
		return store.NotReleased(w, env)
	case !w.Enabled:
		return store.Disabled(w.Slug)
	}
	return checkCaller(caller, v.Descriptor)
}
