package program

import (
	"context"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/tries"
)

// These are twice what the SDK allows itself.
const (
	maxOpenCalls   = 20_000
	maxOpenEffects = 200_000
)

// work is the part of a call that may take long. It runs on a goroutine of its own.
type work func(context.Context) (*hostv1.Reply, error)

// accept does the part of a call that must happen in the program's order, such
// as opening its journal entry, and returns the rest, or nil if no reply is wanted. It must not wait.
func (p *Program) accept(call *hostv1.Call) work {
	switch kind := call.GetKind().(type) {
	case *hostv1.Call_Agent:
		return p.agent(call)
	case *hostv1.Call_Step:
		return p.step(call)
	case *hostv1.Call_Sleep:
		return p.sleep(call)
	case *hostv1.Call_HumanInput:
		return p.humanInput(call)
	case *hostv1.Call_Workflow:
		return p.workflow(call)
	case *hostv1.Call_Artifact:
		return p.artifact(call)
	case *hostv1.Call_DefinitionJson:
		return p.interpret(call)
	case *hostv1.Call_Context:
		return p.toolContext(kind.Context)
	case *hostv1.Call_Shell:
		return p.shell(call)
	case *hostv1.Call_Process:
		return p.process(call)
	case *hostv1.Call_Request:
		return p.request(call)
	case *hostv1.Call_Timer:
		return p.timer(call)
	case *hostv1.Call_Fresh:
		return p.fresh(call)
	case *hostv1.Call_UnrecordedEffect:
		return unrecorded(p.unrecordedEffect, kind.UnrecordedEffect)
	case *hostv1.Call_Secret:
		return unrecorded(p.secret, kind.Secret.GetName())
	case *hostv1.Call_Token:
		return unrecorded(p.token, kind.Token)
	case *hostv1.Call_Session:
		if p.Offline != nil {
			return p.depart(call, "The program uses a browser or a desktop, and those are not recorded.")
		}
		return unrecorded(p.session, kind.Session)
	case *hostv1.Call_Usage:
		return p.usage(call)
	}
	return refuse(fault.New(fault.Unsupported, "this worker does not know that call").WithHint("upgrade the worker"))
}

// recorded answers a call from its entry, or else executes it and records its reply or its failure.
//
// The reply has its place in the order of answers: what the call must wait for
// belongs within execute, and the reply must reach the program unchanged.
func (p *Program) recorded(entry *journal.Entry, execute work) work {
	return func(ctx context.Context) (*hostv1.Reply, error) {
		return entry.Do(ctx, func(inner context.Context) (*hostv1.Reply, error) {
			reply, err := execute(inner)
			p.hold(ctx, proto.Size(reply)) // A busy program may leave it here for long.
			return reply, err
		})
	}
}

// unrecorded executes a call in every attempt.
func unrecorded[Args any](execute func(context.Context, Args) (*hostv1.Reply, error), args Args) work {
	return func(ctx context.Context) (*hostv1.Reply, error) { return execute(ctx, args) }
}

// refuse fails a call before it has begun. Another try could only repeat its bad arguments.
func refuse(err error) work {
	if fault.Is(err, fault.Validation) {
		err = failure.Of(err).AsFatal()
	}
	return func(context.Context) (*hostv1.Reply, error) { return nil, err }
}

// runsInProgram reports whether a call only records what the program does itself.
// Such a call may stay open for good, as a stream or a server does, so it keeps no run from being suspended.
func runsInProgram(call *hostv1.Call) bool {
	switch call.GetKind().(type) {
	case *hostv1.Call_Request, *hostv1.Call_Process, *hostv1.Call_Timer, *hostv1.Call_UnrecordedEffect:
		return true
	}
	return false
}

// begin starts on a call. Its error fails the run, while the call's own goes to the program.
func (p *Program) begin(ctx context.Context, call *hostv1.Call, invalid error) error {
	if call.GetChild() != nil && p.blocked.Load() <= 1 { // It may come within one other blocking call.
		p.calls.Go(panics.Guard(ctx, func() { p.answerChild(call) }))
		return nil
	}
	open, limit := &p.openCalls, int32(maxOpenCalls)
	if runsInProgram(call) {
		open, limit = &p.openEffects, maxOpenEffects
	}
	if open.Add(1) > limit {
		return node.Violation("more calls than may be open at once")
	}
	if invalid == nil {
		invalid = checkOptions(call)
	}
	caller := p.triedIn(call.GetScope())
	try := caller.try
	if try.Failed() {
		invalid = tries.ErrEnded
	}
	do := refuse(invalid)
	if invalid == nil {
		do = p.accept(call)
	}
	if do == nil {
		open.Add(-1)
		return nil
	}
	serving := ctx
	ctx, leave := try.Join(context.WithValue(ctx, callerKey{}, caller))
	end := func() {}
	if !runsInProgram(call) {
		ctx, end = p.Waits.Begin(ctx, call.GetScope())
	} else if call.GetBlocking() {
		p.blocked.Add(1)
		end = func() { p.blocked.Add(-1) }
	}
	ctx, release := withHoldings(ctx)
	untilReplied(ctx, p.Account.Hold(callBytes))
	p.hold(ctx, proto.Size(call))
	p.calls.Go(panics.Guard(ctx, func() {
		defer leave()
		defer release()
		defer end()
		defer open.Add(-1)
		reply, err := do(ctx)
		if p.Lease.Observe(err) != nil {
			if try.Failed() {
				err = tries.ErrEnded
			}
			reply = &hostv1.Reply{Kind: &hostv1.Reply_Error{Error: failure.Proto(err)}}
		}
		if call.GetWorkflow() != nil && reply.GetError().GetFatal() {
			try.MakeLast() // The next would start the child anew, even if the program catches this.
		}
		// Cancel rejects all the program's calls, and must be the first it hears of that.
		if serving.Err() != nil {
			return
		}
		// Code that catches a failed try's error must find its signal aborted.
		for fn := caller; fn != nil && fn.try.Failed(); fn = fn.outer {
			p.abortSignal(fn.callback)
		}
		reply.Id = call.GetId()
		p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Reply{Reply: reply}})
	}))
	return nil
}

// usage is recorded as a reading of the clock is, since a request may hold it.
func (p *Program) usage(call *hostv1.Call) work {
	read := func(context.Context) (*hostv1.Reply, error) {
		return &hostv1.Reply{Kind: &hostv1.Reply_Usage{Usage: p.Budget.Snapshot()}}, nil
	}
	if call.GetUnrecorded() {
		return read
	}
	entry := p.Journal.Open(journal.Call{Kind: journal.Usage, Scope: call.GetScope(), Args: call.GetUsage()})
	entry.IfRoom()
	return p.recorded(entry, read)
}

func (p *Program) agent(call *hostv1.Call) work {
	if p.Offline != nil && p.Team.Unrecorded {
		return p.depart(call, `The descriptor has "resume": false, so agents are not recorded.`)
	}
	inline := func(ctx context.Context, tool *hostv1.ToolCall) func() (*hostv1.ToolResult, error) {
		if tool.GetApproval() != "" || tool.GetValidate() { // It is asked again only where its answer is not recorded, and so takes no turn.
			tool.CallId = call.GetId()
			return p.callBack(ctx, tool)
		}
		p.toolStarts.RLock()
		defer p.toolStarts.RUnlock()
		tool.CallId, tool.Turn = call.GetId(), p.Journal.Turn()
		return p.notingWrites(call.GetAgent(), tool.GetName(), p.callBack(ctx, tool))
	}
	started, err := p.Team.NewAgent(call, inline)
	if err != nil {
		return refuse(err)
	}
	return started.Answer
}

func textReply(text string) *hostv1.Reply {
	return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: text}}
}

func valueReply(valueJSON string) *hostv1.Reply {
	return &hostv1.Reply{Kind: &hostv1.Reply_ValueJson{ValueJson: valueJSON}}
}
