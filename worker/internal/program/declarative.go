package program

import (
	"context"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
)

// interpret runs the definition that the program offers. That is the stored one
// with the run's variables filled in, such as the token of an MCP server.
func (h *Program) interpret(call *hostv1.Call) work {
	if !h.Assignment.GetDeclarative() || h.interpreter != nil {
		return refuse(fault.New(fault.Validation, "only a declarative workflow may offer a definition, and only once"))
	}
	d, err := definition.Parse([]byte(call.GetDefinitionJson()))
	if err != nil {
		return refuse(err)
	}
	h.interpreter = h.NewInterpreter(d, func(ctx context.Context, tool *hostv1.ToolCall) (*hostv1.ToolResult, error) {
		tool.CallId = call.GetId()
		result, err := h.callProgram(ctx, tool)()
		if err != nil {
			_ = h.Process.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Abort{Abort: tool.GetId()}})
		}
		return result, err
	})
	return func(ctx context.Context) (*hostv1.Reply, error) {
		outcome, err := h.interpreter.Run(ctx)
		if err != nil && ctx.Err() == nil {
			h.Lease.Kill(err)
		}
		h.decided.Store(outcome)
		return &hostv1.Reply{}, err
	}
}

func (h *Program) toolContext(call *hostv1.ContextCall) work {
	if h.interpreter == nil {
		return refuse(fault.New(fault.Validation, "only the tools of a declarative workflow have a context"))
	}
	answer := h.interpreter.Context(call)
	return func(ctx context.Context) (*hostv1.Reply, error) {
		text, err := answer(ctx)
		return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: text}}, err
	}
}
