package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// maxCalls is how many of a reply's calls run at once.
const maxCalls = 64

// useTools runs the calls of a reply, and gives the model their results. ruling
// says why a call is denied, or else what a person must be asked first.
func (t *turn) useTools(ctx context.Context, calls []*agentloopv1.ToolCall, invocations []*invocation, ruling func(*agentloopv1.ToolCall) (denial, prompt string)) error {
	denials, outcomes := make([]string, len(calls)), make([]*outcome, len(calls))
	var asked []int
	for i, call := range calls {
		if denial, prompt := ruling(call); denial == "" && prompt != "" && invocations[i].entry.ended == nil {
			asked = append(asked, i)
		} else {
			denials[i] = denial
		}
	}
	if err := t.in.fan(ctx, len(asked), maxCalls, func(ctx context.Context, n int) (err error) {
		_, prompt := ruling(calls[asked[n]])
		denials[asked[n]], err = t.consent(ctx, calls[asked[n]], prompt)
		return err
	}); err != nil {
		return err
	}
	for i, call := range calls {
		if denials[i] != "" {
			invocations[i].tool = refusing(call, outcome{Denied: denials[i]})
		}
	}
	if err := t.in.fan(ctx, len(calls), maxCalls, func(ctx context.Context, i int) (err error) {
		outcomes[i], err = t.use(ctx, calls[i], invocations[i])
		return err
	}); err != nil {
		return err
	}
	results, ids := make([]*agentloopv1.ToolResult, len(calls)), make([]string, len(calls))
	for i, o := range outcomes {
		t.thread.write(o.State, 0)
		results[i], ids[i] = o.forModel(calls[i].GetId()), invocations[i].entry.id()
	}
	t.scope = journal.Hash(ids...)
	t.talk.Answer(results)
	return nil
}

// consent asks a person about a call, for a hook. It returns why the call is denied, if it is.
func (t *turn) consent(ctx context.Context, call *agentloopv1.ToolCall, prompt string) (string, error) {
	c := t.prepare(call, "consent")
	o, err := c.entry.once(ctx, func() (*outcome, error) {
		for _, f := range c.entry.past {
			c.apply(f)
		}
		if c.pauses == 0 {
			if err := c.pause(ctx, &pause{Kind: approval, Purpose: forApproval, Text: prompt}); err != nil {
				return nil, err
			}
		}
		if c.paused == nil {
			return new(outcome), nil
		}
		o, err := c.resume(ctx)
		return cmp.Or(o, new(outcome)), err
	})
	if err != nil {
		return "", err
	}
	return o.Denied, nil
}

func (t *turn) prepareAll(calls []*agentloopv1.ToolCall) []*invocation {
	invocations := make([]*invocation, len(calls))
	for i, call := range calls {
		invocations[i] = t.prepare(call)
	}
	return invocations
}

func (t *turn) prepare(call *agentloopv1.ToolCall, purpose ...string) *invocation {
	c := &invocation{
		in: t.in, turn: t, path: t.path, stepID: t.reply.id(), thread: t.thread, input: json.RawMessage(call.GetInputJson()),
		entry: t.in.open(kindTool, append(purpose, t.scope, call.GetId())...),
	}
	shown := t.shown()
	i := slices.IndexFunc(shown, func(known *tool) bool { return known.Name == call.GetName() })
	var refusal outcome
	switch {
	case i < 0:
		names := []string{}
		for _, known := range shown {
			names = append(names, known.Name)
		}
		refusal.Error = fail("tool.unknown", "there is no tool named %q", call.GetName()).hint("the tools are: " + cmp.Or(strings.Join(names, ", "), "none"))
	case !json.Valid(c.input) || !strings.HasPrefix(strings.TrimSpace(call.GetInputJson()), "{"):
		refusal.Error = fail("tool.invalid-arguments", "the arguments are not a JSON object")
	default:
		c.tool = shown[i]
		return c
	}
	c.tool = refusing(call, refusal)
	return c
}

// refusing stands in for the tool of a call that must not run.
func refusing(call *agentloopv1.ToolCall, refusal outcome) *tool {
	return native(call.GetName(), "read", func(context.Context, *invocation) (*outcome, error) { return &refusal, nil })
}

// use settles a call, in sight of the log unless an earlier attempt has.
func (t *turn) use(ctx context.Context, call *agentloopv1.ToolCall, c *invocation) (o *outcome, err error) {
	if c.entry.ended != nil {
		return c.settle(ctx)
	}
	t.talk.Use(ctx, call, func(ctx context.Context, use tools.Call) (tools.Result, error) {
		c.use = use
		switch o, err = c.settle(ctx); {
		case err != nil:
			return tools.Result{}, err
		case o.Error != nil:
			return tools.Result{}, o.Error
		case o.Denied != "":
			return tools.Result{}, fault.New("tool.denied", "%s", o.Denied)
		}
		c.shown.Text = textOf(o.Value)
		return c.shown, nil
	})
	return o, err
}

func (o *outcome) forModel(callID string) *agentloopv1.ToolResult {
	result := &agentloopv1.ToolResult{CallId: callID, IsError: true}
	switch {
	case o.Error != nil:
		result.Text = `{"kind":"failed","code":` + string(encode(o.Error.Code)) + `,"message":` + string(encode(o.Error.Unwrap().Error())) + "}"
	case o.Denied != "":
		result.Text = `{"kind":"denied","reason":` + string(encode(o.Denied)) + "}"
	default:
		result.Text, result.IsError = textOf(o.Value), false
	}
	for _, f := range o.Media {
		result.Media = append(result.Media, &agentloopv1.Media{MimeType: f.Type, Data: f.Data})
	}
	return result
}
