package program

import (
	"context"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/flow"
)

// interpret runs the definition that the program offers. That is the stored one
// with the run's variables filled in, such as the token of an MCP server.
func (p *Program) interpret(call *hostv1.Call) work {
	if !p.Assignment.GetDeclarative() || p.runtime != nil {
		return refuse(fault.New(fault.Validation, "only a declarative workflow may offer a definition, and only once"))
	}
	d, err := definition.Parse([]byte(call.GetDefinitionJson()))
	if err != nil {
		return refuse(err)
	}
	p.runtime = p.NewRuntime(d, func(ctx context.Context, tool *hostv1.ToolCall) (*hostv1.ToolResult, error) {
		tool.CallId = call.GetId()
		result, err := p.callBack(ctx, tool)()
		if err != nil {
			p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Abort{Abort: tool.GetId()}})
		}
		return result, err
	})
	return func(ctx context.Context) (*hostv1.Reply, error) {
		outcome, err := p.runtime.Run(ctx, flow.Walk)
		if err != nil && ctx.Err() == nil {
			p.Lease.Kill(err)
		}
		p.decided.Store(outcome)
		return &hostv1.Reply{}, err
	}
}

func (p *Program) toolContext(call *hostv1.ContextCall) work {
	if p.runtime == nil {
		return refuse(fault.New(fault.Validation, "only the tools of a declarative workflow have a context"))
	}
	answer := p.runtime.Context(call)
	return func(ctx context.Context) (*hostv1.Reply, error) {
		text, err := answer(ctx)
		return textReply(text), err
	}
}
