package toolcall

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// observe opens an agent's call in the trace. What it returns tells the trace and the log how the call ended.
func (e *Executor) observe(ctx context.Context, c *Call) (_ context.Context, end func(*facts.Outcome, error)) {
	if e.Emit == nil {
		return ctx, func(*facts.Outcome, error) {} // A node has events of its own.
	}
	ctx, endWork := e.Waits.Begin(ctx, "")
	ctx, span := e.Mask.Span(ctx, "execute_tool", c.Tool.Name,
		attribute.String("gen_ai.operation.name", "execute_tool"), attribute.String("gen_ai.tool.type", "function"),
		attribute.String("gen_ai.tool.name", c.Tool.Name), attribute.String("gen_ai.tool.call.id", c.ID))
	return ctx, func(o *facts.Outcome, err error) {
		defer endWork()
		switch {
		case err != nil:
		case o.Error != nil:
			err = o.Error
		case o.Denied != "":
			err = fault.New("tool.denied", "%s", o.Denied)
		default:
			span.End(nil)
			e.Emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallResult{ToolCallResult: &runnerv1.ToolCallResult{
				ToolCallId: c.ID, Kind: c.Shown.Kind, HumanSummary: c.Shown.Summary, DataJson: c.Shown.DataJSON, Text: jsonvalue.Text(o.Value),
			}}})
			return
		}
		coded, ok := errors.AsType[*fault.Error](err)
		if !ok {
			coded = fault.New("TOOL_ERROR", "%v", err)
		}
		span.End(coded)
		e.Emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallError{ToolCallError: &runnerv1.ToolCallError{ToolCallId: c.ID, Error: coded.Proto()}}})
	}
}

func (e *Executor) emitExecuting(c *Call) {
	if e.Emit != nil {
		e.Emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolCallExecuting{ToolCallExecuting: &runnerv1.ToolCallExecuting{ToolCallId: c.ID}}})
	}
}

func (e *Executor) emitOutput(c *Call, stream, text string) {
	if e.Emit != nil {
		e.Emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolOutputDelta{
			ToolOutputDelta: &runnerv1.ToolOutputDelta{ToolCallId: c.ID, Stream: stream, Text: text},
		}})
	}
}
