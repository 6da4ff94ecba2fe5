package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// tool is the program's, unless it has a run.
type tool struct {
	definition.Tool
	address address
	traits  func(context.Context) (traits, error)
	run     func(context.Context, *invocation) (*outcome, error)
	// accept, if set, checks an output.
	accept func(json.RawMessage) *failure
	// owners are the capabilities that it comes with.
	owners []string
}

func (in *Interpreter) programTool(t definition.Tool, at address) *tool {
	return &tool{Tool: t, address: at, traits: func(ctx context.Context) (traits, error) { return in.traitsOf(ctx, "toolTraits", at) }}
}

// invocation is one call of a tool, across its pauses and the run's attempts.
type invocation struct {
	in     *Interpreter
	tool   *tool
	entry  *entry
	input  json.RawMessage
	path   string
	stepID string
	thread *thread
	// turn and use are set if an agent made the call, and shown is what the log may add of it.
	turn  *turn
	use   tools.Call
	shown tools.Result

	// requested is the last pause for the tool's own approval, and approval its answer.
	requested *pause
	approval  *answer
	answers   []answered
	pauses    int
	// paused is set while an answer is due, and running from a start to the next pause.
	paused              *pause
	running, redelivery bool

	mu    sync.Mutex
	steps map[string]json.RawMessage
}

// answered is the answer to a pause that the tool's code asked for.
type answered struct {
	*answer
	to *pause
}

// errInteraction ends a subagent.
var errInteraction = fail("delegation.interaction-unsupported", "a subagent cannot pause for an approval, a question, a sleep or an event").
	hint("give that tool to the parent")

// settle returns the call's outcome, which it records if no earlier attempt has.
func (c *invocation) settle(ctx context.Context) (*outcome, error) {
	if c.entry.ended != nil {
		return c.entry.ended, context.Cause(ctx)
	}
	c.steps = map[string]json.RawMessage{}
	for _, f := range c.entry.past {
		c.apply(f)
	}
	o, err := c.carryOut(ctx)
	if f := failureOf(err); f != nil && !errors.Is(err, errInteraction) && ctx.Err() == nil {
		o, err = &outcome{Error: f}, nil
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if c.clean(o); c.turn == nil && !o.completed() {
		c.entry.endTurn(o)
	} else {
		c.entry.end(o)
	}
	return o, nil
}

// clean keeps secrets out of an outcome. A model gets them masked; a node's output and state must be whole.
func (c *invocation) clean(o *outcome) {
	in := c.in
	if o.completed() {
		if o.Value = orNull(o.Value); c.turn != nil {
			o.Value = in.mask(o.Value)
		}
		o.Error = cmp.Or(in.secretIn("the output of "+c.tool.Name, o.Value, "tool.invalid-output"), in.secretIn("the state", encode(o.State), "tool.invalid-output"))
	}
	if o.Denied = in.Team.Mask.Text(o.Denied); o.Error != nil {
		*o = outcome{Error: &failure{
			Code: cmp.Or(o.Error.Code, "tool.execution-failed"), Message: in.Team.Mask.Text(o.Error.Message), Hint: o.Error.Hint, Stack: o.Error.Stack,
		}}
	}
}

// apply takes a fact in, whether it is new or recalled.
func (c *invocation) apply(f fact) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case f.Started:
		c.running = true
	case f.Failed:
		c.running, c.redelivery = false, c.running
		if n := len(c.answers); n > 0 && c.answers[n-1].TimedOut {
			c.answers = c.answers[:n-1]
		}
	case f.Step != nil:
		c.steps[f.Step.Name] = f.Step.Result
	case f.Pause != nil:
		if f.Pause.Purpose == forApproval {
			// It may have run before it needed one.
			c.requested, c.approval, c.redelivery = f.Pause, nil, c.redelivery || c.running
		} else {
			c.redelivery = false
		}
		if keep := f.Pause.KeepAnswers; keep != nil {
			c.answers = c.answers[:min(max(*keep, 0), len(c.answers))]
		}
		c.paused, c.running = f.Pause, false
		c.pauses++
	case f.Answer != nil:
		switch c.paused.Purpose {
		case forApproval:
			c.approval = f.Answer
		case forRerun:
			c.redelivery = true
		default:
			c.answers = append(c.answers, answered{f.Answer, c.paused})
		}
		c.paused = nil
	}
}

func (c *invocation) record(f fact) journal.Stored {
	c.apply(f)
	return c.entry.note(f)
}

func (c *invocation) carryOut(ctx context.Context) (*outcome, error) {
	t, err := c.tool.traits(ctx)
	if c.running && failureOf(err) != nil {
		return nil, outcomeUnknown() // Which matters more than that its server is down.
	} else if err != nil {
		return nil, err
	}
	if c.running {
		if o, err := c.cutOff(ctx, t); o != nil || err != nil {
			return o, err
		}
	}
	for admitted := false; ; {
		// Whatever earlier attempts did, the tool does not run in this one until it is admitted.
		if !admitted && (c.paused == nil || c.paused.Purpose == forApproval) {
			if err := c.admit(ctx, t); err != nil {
				return nil, err
			}
			admitted = true
		}
		if c.paused != nil {
			if o, err := c.resume(ctx); o != nil || err != nil {
				return o, err
			}
			continue
		}
		resp, err := c.runOnce(ctx, t)
		switch {
		case err != nil:
			return nil, err
		case resp.Pause == nil:
			return &resp.outcome, c.checkOutput(&resp.outcome, t)
		}
		if err := c.pause(ctx, resp.Pause); err != nil {
			return nil, err
		}
	}
}

func (c *invocation) check(schema json.RawMessage, checked bool, value json.RawMessage, code, what string) error {
	if schema == nil || checked {
		return nil
	}
	compiled, err := c.in.schema(schema)
	if err != nil {
		return err
	} else if err := compiled.Check(string(orNull(value))); err != nil {
		return fail(code, "the %s of %s is refused, as %v", what, c.tool.Name, err)
	}
	return nil
}

func (c *invocation) checkOutput(o *outcome, t traits) error {
	if !o.completed() {
		return nil
	}
	if c.tool.accept != nil {
		o.Error = c.tool.accept(orNull(o.Value))
	}
	return c.check(c.tool.OutputSchema, t.ChecksOutput, o.Value, "tool.invalid-output", "output")
}

// cutOff deals with a call that an earlier attempt started, and did not see the end of.
func (c *invocation) cutOff(ctx context.Context, t traits) (*outcome, error) {
	if c.redelivery = true; t.repeatable() {
		return nil, nil
	}
	if c.turn == nil {
		return nil, c.pause(ctx, &pause{
			Kind: asking, Purpose: forRerun, Options: []string{"retry", "fail"},
			Text: c.path + " was cut off, and may or may not have had its effects. Run it again, or fail the turn?",
		})
	}
	c.in.Team.Emit(journal.Notice("CALL_CUT_OFF", "A call of %s by %s was cut off. It is not run again: the model is told that its outcome is unknown.", c.tool.Name, c.path))
	return &outcome{Error: outcomeUnknown()}, nil
}

func outcomeUnknown() *failure {
	return fail("tool.outcome-unknown", "the call was interrupted, and its outcome is unknown").hint("check what it did, and repeat it if it is still needed")
}

// runOnce runs the tool up to its end, or its next pause.
func (c *invocation) runOnce(ctx context.Context, t traits) (resp *response, err error) {
	if c.turn == nil {
		leave, err := c.in.seat(ctx)
		if err != nil {
			return nil, err
		}
		defer leave()
	} else if err := c.in.checkBudget(ctx); err != nil {
		return nil, err
	}
	if err := proceed(ctx); err != nil {
		return nil, err
	}
	if err := c.record(fact{Started: true})(ctx); err != nil {
		return nil, err
	}
	if c.tool.run == nil {
		resp, err = c.runInProgram(ctx)
	} else if o, failed := c.tool.run(ctx, c); failed == nil {
		resp = &response{outcome: *o}
	} else if resp = (&response{outcome: outcome{Error: failureOf(failed)}}); resp.Error == nil || ctx.Err() != nil {
		err = failed
	}
	if err == nil && t.Effects != "read" {
		// It has had its effects, which a sibling's failure must not keep out of the record.
		err = c.in.files.keep(c.in.alive)
	}
	return resp, err
}
