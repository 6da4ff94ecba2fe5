package api

import (
	"context"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// signaturePageBytes keeps a page of workflows within the size of a message that any client takes.
const signaturePageBytes = 2 << 20

// signatureEnvironment returns the environment whose signatures a list is to give.
func (s *Server) signatureEnvironment(ctx context.Context, req *runnerv1.ListWorkflowsRequest) (store.Environment, error) {
	if req.GetEnvironment() != "" && !req.GetSignatures() {
		return store.Environment{}, fault.New(fault.Validation, "environment only says whose signatures to give").WithHint("set signatures too, or leave it out")
	}
	return s.environment(ctx, req.GetEnvironment())
}

// signatureProto is nil for no version.
func signatureProto(v *store.Version) *runnerv1.Signature {
	if v == nil {
		return nil
	}
	shown := &runnerv1.Signature{Version: v.Number, Title: v.Descriptor.Title, Description: v.Descriptor.Description}
	if v.Signature != nil {
		shown.Input, shown.Output = schemaProto(v.Signature.Input), schemaProto(v.Signature.Output)
	}
	return shown
}

func schemaProto(side *signature.Side) *runnerv1.Schema {
	if side == nil {
		return nil
	}
	return &runnerv1.Schema{Json: string(side.Schema), Derived: side.Derived}
}
