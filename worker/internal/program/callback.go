package program

import (
	"context"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
)

// callBack has the program run one of its functions: a step, a tool or a hook.
// What it returns waits for the result, and must be called.
func (p *Program) callBack(ctx context.Context, call *hostv1.ToolCall) func() (*hostv1.ToolResult, error) {
	answered := make(chan *hostv1.ToolResult, 1)
	call.Id = p.lastCallback.Add(1)
	p.callbacks.Store(call.GetId(), answered)
	leave := p.Waits.Enclose(ctx, call.GetScope())
	// If the program is gone, ctx ends: no model should be asked what to do about it.
	p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_ToolCall{ToolCall: call}})
	return func() (*hostv1.ToolResult, error) {
		defer leave()
		defer p.callbacks.Delete(call.GetId())
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case result := <-answered:
			if call.GetName() == "" { // A tool's result is cut at once.
				p.hold(ctx, proto.Size(result))
			}
			return result, nil
		}
	}
}

// deliver drops a result that nothing waits for.
func (p *Program) deliver(result *hostv1.ToolResult) {
	if answered, ok := p.callbacks.LoadAndDelete(result.GetId()); ok {
		answered.(chan *hostv1.ToolResult) <- result
	}
}
