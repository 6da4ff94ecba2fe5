package agent

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	// maxTools is how many of a reply's calls run at once.
	maxTools = 64
	// toolError is the code of a tool's failure that has none of its own.
	toolError = "TOOL_ERROR"
)

func (a *Agent) runTool(ctx context.Context, call *agentloopv1.ToolCall, started func()) *agentloopv1.ToolResult {
	return a.observe(ctx, call, func(ctx context.Context) (tools.Result, error) { return a.execute(ctx, call, started) })
}

// observe tells the log and the trace of a call.
func (a *Agent) observe(ctx context.Context, call *agentloopv1.ToolCall, run func(context.Context) (tools.Result, error)) *agentloopv1.ToolResult {
	id := call.GetId()
	ctx, end := a.team.Waits.Begin(ctx, "")
	defer end()
	ctx, span := a.team.Mask.Span(ctx, "execute_tool", call.GetName(),
		attribute.String("gen_ai.operation.name", "execute_tool"), attribute.String("gen_ai.tool.type", "function"),
		attribute.String("gen_ai.tool.name", call.GetName()), attribute.String("gen_ai.tool.call.id", id))
	result, err := run(ctx)
	if err != nil {
		failure, ok := errors.AsType[*fault.Error](cmp.Or(context.Cause(ctx), err))
		if !ok {
			failure = fault.New(toolError, "%v", err)
		}
		span.End(failure)
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallError{ToolCallError: &runnerv1.ToolCallError{ToolCallId: id, Error: failure.Proto()}}})
		return &agentloopv1.ToolResult{CallId: id, Text: failure.Error(), IsError: true}
	}
	span.End(nil)
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallResult{ToolCallResult: &runnerv1.ToolCallResult{
		ToolCallId: id, Kind: result.Kind, HumanSummary: result.Summary, DataJson: result.DataJSON, Text: result.Text,
	}}})
	return &agentloopv1.ToolResult{CallId: id, Text: result.Text, Media: result.Media}
}

func (a *Agent) execute(ctx context.Context, call *agentloopv1.ToolCall, started func()) (tools.Result, error) {
	tool, ok := a.tool(call.GetName())
	if !ok {
		var names []string
		for _, tool := range a.tools {
			names = append(names, tool.Name)
		}
		return tools.Result{}, fault.New(fault.NotFound, "there is no tool named %q", call.GetName()).
			WithHint("the tools are: %s", cmp.Or(strings.Join(names, ", "), "none"))
	}
	use := a.beginCall(call)
	use.Scope, use.Started = a.entry.Scope(a.within, call.GetId()), started
	return tool.Run(ctx, use)
}

func (a *Agent) beginCall(call *agentloopv1.ToolCall) tools.Call {
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallExecuting{ToolCallExecuting: &runnerv1.ToolCallExecuting{ToolCallId: call.GetId()}}})
	return tools.Call{ID: call.GetId(), InputJSON: call.GetInputJson(), Output: func(stream, text string) {
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolOutputDelta{
			ToolOutputDelta: &runnerv1.ToolOutputDelta{ToolCallId: call.GetId(), Stream: stream, Text: text},
		}})
	}}
}
