package program

import (
	"context"
	"strings"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/tries"
)

// callBack has the program run one of its functions: a step, a tool or a hook.
// What it returns waits for the result, and must be called.
func (p *Program) callBack(ctx context.Context, call *hostv1.ToolCall) func() (*hostv1.ToolResult, error) {
	answered := make(chan *hostv1.ToolResult, 1)
	call.Id = p.lastCallback.Add(1)
	if call.GetScope() != "" {
		p.Journal.Enter(call.GetScope())
	}
	try := tries.Of(ctx)
	if try != nil && call.GetScope() != "" {
		outer, _ := ctx.Value(callerKey{}).(*tried)
		p.tries.Store(call.GetScope(), &tried{try: try, callback: call.GetId(), outer: outer})
	}
	returned := try.Hold()
	p.callbacks.Store(call.GetId(), func(result *hostv1.ToolResult) {
		returned()
		answered <- result
	})
	leave := p.Waits.Enclose(ctx, call.GetScope())
	// If the program is gone, ctx ends: no model should be asked what to do about it.
	p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_ToolCall{ToolCall: call}})
	return func() (*hostv1.ToolResult, error) {
		defer leave()
		select {
		case <-ctx.Done():
			if try == nil { // A try wants to know when the function has returned.
				p.callbacks.Delete(call.GetId())
			}
			if try.Failed() {
				p.abortSignal(call.GetId())
			}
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
	if answer, ok := p.callbacks.LoadAndDelete(result.GetId()); ok {
		answer.(func(*hostv1.ToolResult))(result)
	}
}

// tried is a function of the program's that runs in a try.
type tried struct {
	try      *tries.Try
	callback uint32
	// outer made the call that this one runs for.
	outer *tried
}

// callerKey finds the *tried that made a context's call.
type callerKey struct{}

// triedIn returns the function that a scope of the program's lies in. Outside any try, its try is nil.
func (p *Program) triedIn(scope string) *tried {
	for ; scope != ""; scope = scope[:max(0, strings.LastIndexByte(scope, '/'))] {
		if fn, ok := p.tries.Load(scope); ok {
			return fn.(*tried)
		}
	}
	return &tried{}
}

// abortSignal may be called again for the same function.
func (p *Program) abortSignal(callback uint32) {
	p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_TryEnded{TryEnded: callback}})
}
