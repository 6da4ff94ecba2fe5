package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const maxSteps = 10_000

// runInProgram gives the program all that the tool's ctx needs.
func (c *invocation) runInProgram(ctx context.Context) (*response, error) {
	in, id := c.in, c.entry.id()
	run := in.Assignment.GetRunId()
	identity := object{
		"executionId": run, "turnId": run, "stepId": c.stepID, "callId": c.callID(), "invocationId": id, "idempotencyKey": id,
		"session": object{"id": cmp.Or(in.Assignment.GetTurn().GetSessionId(), run)},
	}
	if len(in.info()) > 0 {
		identity["info"] = in.info()
	}
	if c.turn != nil {
		identity["agent"] = c.turn.ref()
	}
	if c.redelivery {
		identity["redelivery"] = true
	}
	c.mu.Lock()
	call := object{"identity": identity, "hasSandbox": in.box != nil, "state": c.thread.read(), "steps": maps.Clone(c.steps), "answers": append([]answered{}, c.answers...)}
	call["inheritedPauses"] = c.inheritedPauses()
	c.mu.Unlock()
	if c.approval != nil {
		call["approval"] = c.approval
	}
	in.running.Store(id, c)
	defer in.running.Delete(id)
	return in.ask(ctx, "run", c.entry.Scope(fmt.Sprint(len(c.answers))), request{address: c.tool.address, Input: c.input, Call: call})
}

func (c *invocation) callID() string { return cmp.Or(c.use.ID, c.entry.id()) }

// Context takes a call of a running tool's ctx, in the program's order. It returns what answers it.
func (in *Interpreter) Context(call *hostv1.ContextCall) func(context.Context) (string, error) {
	refuse := func(err error) func(context.Context) (string, error) {
		return func(context.Context) (string, error) { return "", err }
	}
	running, ok := in.running.Load(call.GetInvocationId())
	value := call.GetValueJson()
	if !ok {
		return refuse(fault.New(fault.Validation, "the tool has ended or paused, and its ctx with it").WithHint("await what uses ctx before the tool returns"))
	} else if value != "" && !json.Valid([]byte(value)) || jsonsize.Of([]byte(value)).Depth > maxValueDepth+1 {
		return refuse(fault.New(fault.Validation, "the value is not JSON, or is nested over 9,990 deep"))
	}
	c := running.(*invocation)
	switch call.GetMethod() {
	case "progress":
		in.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolProgress{ToolProgress: &runnerv1.ToolProgress{
			Path: c.path, ToolCallId: c.callID(), Message: call.GetText(), DataJson: value,
		}}})
		return refuse(nil)
	case "step":
		return func(ctx context.Context) (string, error) {
			return "", c.remember(ctx, call.GetText(), json.RawMessage(value))
		}
	}
	return func(ctx context.Context) (string, error) {
		result, err := in.box.use(ctx, call.GetMethod(), tools.Call{InputJSON: value})
		return result.Text, err
	}
}

// remember records the result of a ctx.step().
func (c *invocation) remember(ctx context.Context, name string, result json.RawMessage) error {
	c.mu.Lock()
	full := len(c.steps) >= maxSteps
	c.mu.Unlock()
	f := fact{Step: &step{name, orNull(result)}}
	if full {
		return fault.New(fault.LimitExceeded, "a call may have %d steps", maxSteps).WithHint("use a Map")
	} else if err := c.in.secretIn("the step", encode(f), "tool.invalid-output"); err != nil {
		return err
	}
	if err := c.in.files.keep(ctx); err != nil {
		return err
	}
	return c.record(f)(ctx)
}
