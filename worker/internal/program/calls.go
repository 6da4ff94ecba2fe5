package program

import (
	"context"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program/node"
)

// maxOpenCalls is twice what the SDK allows itself.
const maxOpenCalls = 20_000

// work answers a call, and may take long.
type work func(context.Context) (*hostv1.Reply, error)

func refuse(err error) work {
	return func(context.Context) (*hostv1.Reply, error) { return nil, err }
}

// begin starts on a call. Its error fails the run, while the call's own goes to the program.
func (h *Program) begin(ctx context.Context, call *hostv1.Call, invalid error) error {
	if h.countCalls(1) > maxOpenCalls {
		return node.Violation("more calls than may be open at once")
	}
	if invalid == nil {
		invalid = checkOptions(call)
	}
	do := refuse(invalid)
	if invalid == nil {
		do = h.accept(call)
	}
	ctx, end := h.Waits.Begin(ctx, call.GetScope())
	h.calls.Go(func() {
		defer end()
		defer h.countCalls(-1)
		reply, err := do(ctx)
		if h.Lease.Observe(err) != nil {
			reply = &hostv1.Reply{Kind: &hostv1.Reply_Error{Error: fault.From(err).Proto()}}
		}
		// Cancel rejects all the program's calls, and must be the first it hears of that.
		if ctx.Err() != nil {
			return
		}
		reply.Id = call.GetId()
		_ = h.Process.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Reply{Reply: reply}}) // serve notices a dead process.
	})
	return nil
}

func (h *Program) countCalls(change int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.openCalls += change
	return h.openCalls
}

// accept does the part of a call that must happen in the program's order.
func (h *Program) accept(call *hostv1.Call) work {
	switch kind := call.GetKind().(type) {
	case *hostv1.Call_Agent:
		return h.agent(call)
	case *hostv1.Call_Shell:
		return func(ctx context.Context) (*hostv1.Reply, error) { return h.shell(ctx, kind.Shell) }
	case *hostv1.Call_Secret:
		return func(context.Context) (*hostv1.Reply, error) {
			value, err := h.Secret(kind.Secret.GetName())
			return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: value}}, err
		}
	case *hostv1.Call_Step:
		return h.step(call)
	case *hostv1.Call_Sleep:
		return h.sleep(call)
	case *hostv1.Call_HumanInput:
		return h.humanInput(call)
	case *hostv1.Call_Workflow:
		return h.workflow(call)
	case *hostv1.Call_Token:
		return func(ctx context.Context) (*hostv1.Reply, error) { return h.token(ctx, kind.Token) }
	case *hostv1.Call_Session:
		return func(ctx context.Context) (*hostv1.Reply, error) { return h.session(ctx, kind.Session) }
	case *hostv1.Call_Usage:
		return h.usage
	case *hostv1.Call_Artifact:
		return h.artifact(call)
	case *hostv1.Call_DefinitionJson:
		return h.interpret(call)
	case *hostv1.Call_Context:
		return h.toolContext(kind.Context)
	}
	return refuse(fault.New(fault.Unsupported, "this worker does not know that call").WithHint("upgrade the worker"))
}

func (h *Program) usage(context.Context) (*hostv1.Reply, error) {
	return &hostv1.Reply{Kind: &hostv1.Reply_Usage{Usage: h.Budget.Snapshot()}}, nil
}

func (h *Program) agent(call *hostv1.Call) work {
	hired, err := h.Team.Hire(call.GetAgent(), call.GetScope(), func(ctx context.Context, tool *hostv1.ToolCall) func() (*hostv1.ToolResult, error) {
		tool.CallId = call.GetId()
		return h.callProgram(ctx, tool)
	})
	if err != nil {
		return refuse(err)
	}
	return hired.Answer
}

// callProgram has the program run one of its functions. What it returns waits
// for the result, and must be called.
func (h *Program) callProgram(ctx context.Context, call *hostv1.ToolCall) func() (*hostv1.ToolResult, error) {
	answered := make(chan *hostv1.ToolResult, 1)
	h.mu.Lock()
	h.lastTool++
	call.Id, h.openTools[h.lastTool] = h.lastTool, answered
	h.mu.Unlock()
	leave := h.Waits.Enclose(ctx, call.GetScope())
	// If the program is gone, ctx ends: no model should be asked what to do about it.
	_ = h.Process.Send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_ToolCall{ToolCall: call}})
	return func() (*hostv1.ToolResult, error) {
		defer leave()
		defer h.deliver(&hostv1.ToolResult{Id: call.GetId()}) // Forgets a call that was not answered.
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case result := <-answered:
			return result, nil
		}
	}
}

func (h *Program) deliver(result *hostv1.ToolResult) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if answered, ok := h.openTools[result.GetId()]; ok {
		delete(h.openTools, result.GetId())
		answered <- result
	}
}

// journaled answers a call from the journal, or else executes it and records
// its reply or its failure. Call it from accept. kind and args make the entry's
// key, so they must be the same in every attempt.
//
// The reply has its place in the order of answers: what the call must wait for
// belongs within execute, and the reply must reach the program unchanged.
func (h *Program) journaled(call *hostv1.Call, kind string, args proto.Message, execute func(context.Context, *journal.Entry) (*hostv1.Reply, error)) work {
	entry := h.Journal.Open(journal.Call{Kind: kind, Scope: call.GetScope(), Args: args})
	return func(ctx context.Context) (*hostv1.Reply, error) {
		return entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) { return execute(ctx, entry) })
	}
}
