package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/runner/internal/launch"
	"github.com/trestle-run/trestle/services/runner/internal/run"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// StartRun implements RunService.
func (s *Server) StartRun(ctx context.Context, req *runnerv1.StartRunRequest) (*runnerv1.StartRunResponse, error) {
	if err := cmp.Or(checkInput(req.GetInputJson()), checkScript(req.GetModelScript())); err != nil {
		return nil, err
	}
	w, err := s.Store.Workflow(ctx, org(ctx), req.GetWorkflow())
	if err != nil {
		return nil, err
	}
	asked := []string{w.ID, req.GetEnvironment(), req.GetInputJson(), req.GetModelScript()}
	if len(req.GetTags()) > 0 || req.GetPriority() != 0 { // Stored hashes of requests with neither must still match.
		asked = append(asked, fmt.Sprintf("%q %d", req.GetTags(), req.GetPriority()))
	}
	hash := launch.Hash(asked...)
	r, err := s.create(ctx, req, w, hash)
	if r, err = s.orRepeat(ctx, r, err, req.GetRequestId(), hash,
		fault.New(fault.Conflict, "the request ID %q was used for another workflow, input, environment, script, tags or priority", req.GetRequestId()).WithHint("use a new ID for a new run")); err != nil {
		return nil, err
	}
	trace.SpanFromContext(ctx).SetAttributes(attribute.String("trestle.run.id", r.ID), attribute.String("trestle.workflow", r.Slug))
	shown, err := s.show(ctx, r.ID, req.GetWait())
	return &runnerv1.StartRunResponse{Run: shown}, err
}

// orRepeat gives a repeat of an accepted request its run, whatever has refused it this time.
func (s *Server) orRepeat(ctx context.Context, r *run.Run, refusal error, requestID, hash string, conflict error) (*run.Run, error) {
	if refusal == nil || requestID == "" {
		return r, refusal
	}
	switch first, err := s.Store.RunByRequest(ctx, org(ctx), requestID); {
	case err != nil:
		return nil, err
	case first != nil && first.RequestHash == hash:
		return first, nil
	case first != nil || errors.Is(refusal, store.ErrRequestTaken):
		return nil, conflict
	}
	return nil, refusal
}

func errUsedForAnotherRun(requestID string) *fault.Error {
	return fault.New(fault.Conflict, "the request ID %q was used for another run", requestID).WithHint("use a new ID for a new run")
}

func (s *Server) create(ctx context.Context, req *runnerv1.StartRunRequest, w *store.Workflow, hash string) (*run.Run, error) {
	launching := launch.Request{
		Workflow: w, Payloads: store.Payloads{Input: req.GetInputJson(), Script: req.GetModelScript()},
		RequestID: req.GetRequestId(), RequestHash: hash, Tags: req.GetTags(), Priority: req.GetPriority(),
	}
	if access.From(ctx).GetProgram() != nil {
		return s.startAsProgram(ctx, req, launching)
	}
	var err error
	if launching.Environment, err = s.environment(ctx, req.GetEnvironment()); err != nil {
		return nil, err
	}
	if launching.Version, err = s.callable(ctx, w, launching.Environment, req.GetWorkflowVersion(), false); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.mayScript(ctx, launching), s.Room(w.OrgID)); err != nil {
		return nil, err
	}
	launching.Actor = userActor(ctx)
	r, err := launch.Prepare(ctx, launching, s.Now())
	if err != nil {
		return nil, err
	}
	return r, s.Store.Create(ctx, r, launching.Payloads)
}

func userActor(ctx context.Context) launch.Object {
	holder := access.From(ctx).Starter()
	actor := launch.Object{"type": "user", "user_id": holder.GetId()}
	if holder.GetEmail() != "" {
		actor["email"], actor["name"] = holder.GetEmail(), holder.GetName()
	}
	if holder.GetMakerId() != "" {
		actor["key_maker_id"] = holder.GetMakerId()
	}
	return actor
}

func checkInput(input string) error {
	text := []byte(input)
	if input == "" || json.Valid(text) {
		return nil
	}
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return fault.New(fault.Validation, "the input is not JSON: %v", err).
			WithHint(`write it like {"name": "value"}; a lone string needs its double quotes too`)
	}
	return nil
}

func checkScript(script string) (err error) {
	if script != "" {
		_, err = modelscript.Parse("model_script", []byte(script))
	}
	return err
}
