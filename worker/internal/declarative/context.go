package declarative

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// callSite is what a tool's ctx says of who calls it.
type callSite struct {
	path, stepID string
	thread       *thread
	// agent is nil for a tool node.
	agent jsonvalue.Object
	// idempotencyKey, if set, stands in for the call's own.
	idempotencyKey string
}

// runningCall is a call whose tool the program is running.
type runningCall struct {
	*toolcall.Call
	path string
}

func callID(c *toolcall.Call) string { return cmp.Or(c.ID, c.Record.ID()) }

// runInProgram gives the program all that the tool's ctx needs.
func (rt *Runtime) runInProgram(ctx context.Context, c *toolcall.Call, at Address, site *callSite) (*toolcall.Reply, error) {
	id, run, history := c.Record.ID(), rt.Assignment.GetRunId(), c.History()
	identity := jsonvalue.Object{
		"executionId": run, "turnId": run, "stepId": site.stepID, "callId": callID(c), "invocationId": id,
		"idempotencyKey": cmp.Or(site.idempotencyKey, id), "session": jsonvalue.Object{"id": cmp.Or(rt.Assignment.GetTurn().GetSessionId(), run)},
	}
	if len(rt.info()) > 0 {
		identity["info"] = rt.info()
	}
	if site.agent != nil {
		identity["agent"] = site.agent
	}
	if history.Redelivery {
		identity["redelivery"] = true
	}
	// The program gives an answer that another version got only to the same question, and otherwise pauses anew.
	inheritedPauses := make([]*facts.Pause, len(history.Answers))
	for i, answer := range history.Answers {
		if facts.Inherited(rt.Assignment, answer.To.Version) {
			inheritedPauses[i] = answer.To
		}
	}
	call := jsonvalue.Object{
		"identity": identity, "hasSandbox": rt.box != nil, "state": site.thread.read(),
		"steps": history.Steps, "answers": history.Answers, "inheritedPauses": inheritedPauses,
	}
	if history.Approval != nil {
		call["approval"] = history.Approval
	}
	rt.running.Store(id, runningCall{c, site.path})
	defer rt.running.Delete(id)
	return rt.AskProgram(ctx, "run", c.Record.Scope(fmt.Sprint(len(history.Answers))), Request{Address: at, Input: c.Input, Call: call})
}

// Context takes a call of a running tool's ctx, in the program's order. It returns what answers it.
func (rt *Runtime) Context(call *hostv1.ContextCall) func(context.Context) (string, error) {
	answerNow := func(err error) func(context.Context) (string, error) {
		return func(context.Context) (string, error) { return "", err }
	}
	found, ok := rt.running.Load(call.GetInvocationId())
	if !ok {
		return answerNow(fault.New(fault.Validation, "the tool has ended or paused, and its ctx with it").
			WithHint("await what uses ctx before the tool returns"))
	}
	running, value := found.(runningCall), call.GetValueJson()
	if value != "" && !json.Valid([]byte(value)) || jsonsize.Of([]byte(value)).Depth > MaxValueDepth+1 {
		return answerNow(fault.New(fault.Validation, "the value is not JSON, or is nested over 9,990 deep"))
	}
	switch call.GetMethod() {
	case "progress":
		rt.Team.Emit(&runnerv1.Event{Kind: &runnerv1.Event_ToolProgress{ToolProgress: &runnerv1.ToolProgress{
			Path: running.path, ToolCallId: callID(running.Call), Message: call.GetText(), DataJson: value,
		}}})
		return answerNow(nil)
	case "step":
		step := &facts.Step{Name: call.GetText(), Result: jsonvalue.OrNull(json.RawMessage(value))}
		return func(ctx context.Context) (string, error) {
			if leak := facts.SecretIn(rt.Team.Mask, "the step", jsonvalue.Encode(step), "tool.invalid-output"); leak != nil {
				return "", leak
			}
			return "", running.RecordStep(ctx, step)
		}
	}
	return func(ctx context.Context) (string, error) {
		result, err := rt.box.use(ctx, call.GetMethod(), tools.Call{InputJSON: value})
		return result.Text, err
	}
}
