package flow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/workflow/definition"
)

// patch is what a hook before a turn or a step returns.
type patch struct {
	Capabilities, Tools map[string]bool
	Active              *bool
	Instructions        []string
	State               map[string]json.RawMessage
	blocking
}

// stepDecision is what a hook after a step returns.
type stepDecision struct {
	Text, Retry *string
	Deny        []denial
	Approve     []struct{ ID, Prompt string }
	blocking
}

type denial struct{ ID, Reason string }

// turnDecision is what a hook after a turn returns.
type turnDecision struct {
	Text, Retry *string
	Output      json.RawMessage
	blocking
}

type blocking struct{ Block *string }

func (b blocking) blocks() *string { return b.Block }

func invalid(capability, format string, args ...any) error {
	return fail("configuration.invalid", "a hook of %q "+format, append([]any{capability}, args...)...)
}

// hooks runs the hooks of a point, or recalls their results, and merges those in
// the order of their capabilities. With none, the program is not called.
func hooks[T interface{ blocks() *string }](ctx context.Context, t *turn, point definition.Hook, args func() object, merge func(into *T, from T, capability string) error) (merged T, _ error) {
	var ids []string
	for _, c := range t.manifest.Capabilities {
		if slices.Contains(c.Hooks, point) {
			ids = append(ids, c.ID)
		}
	}
	if ids == nil {
		t.hooksVersion = t.in.Assignment.GetWorkflowVersion()
		return merged, nil
	}
	read := func(o *outcome) (merged T, err error) {
		var values []json.RawMessage
		if json.Unmarshal(o.Value, &values) != nil || len(values) != len(ids) && !t.in.inherited(o.Version) {
			return merged, invalid(ids[0], "has no result")
		}
		var block *string
		for i, value := range values {
			var result T
			id := ids[min(i, len(ids)-1)] // Another version may have had more hooks.
			decoder := json.NewDecoder(bytes.NewReader(value))
			decoder.DisallowUnknownFields()
			if wrong := decoder.Decode(&result); wrong != nil {
				err = cmp.Or(err, invalid(id, "returned %.300s, which is not what one may return %s a %s", value, point.At, point.Scope))
			}
			block, err = cmp.Or(result.blocks(), block), cmp.Or(err, merge(&merged, result, id))
		}
		if block != nil {
			return merged, fail("dynamics.blocked", "%s", *block)
		}
		return merged, err
	}
	e := t.next(kindFunction, point.At, point.Scope)
	o, err := e.once(ctx, func() (*outcome, error) {
		input := args()
		if input["state"] = t.thread.read(); len(t.in.info()) > 0 {
			input["info"] = t.in.info()
		}
		resp, err := t.in.ask(ctx, "hooks", e.Scope(), request{address: t.address, Input: encode(input), Hook: &point, Capabilities: ids})
		if err != nil {
			return nil, err
		} else if resp.Error != nil {
			return nil, recode(resp.Error, "configuration.invalid")
		}
		var written []struct{ State json.RawMessage }
		_ = json.Unmarshal(resp.Value, &written) // read refuses what has another shape.
		if f := t.in.secretIn("the state from a hook", encode(written), "configuration.invalid"); f != nil {
			return nil, f
		}
		resp.Value, resp.Version = t.in.mask(resp.Value), t.in.Assignment.GetWorkflowVersion()
		return &resp.outcome, accepting(read)(&resp.outcome)
	})
	if err != nil {
		return merged, err
	}
	t.hooksVersion = o.Version
	return read(o)
}

func (t *turn) before(ctx context.Context, point definition.Hook, args object) (patch, error) {
	p, err := hooks(ctx, t, point, func() object {
		if args["messages"] = messagesOf(t.talk.Transcript()); t.input != nil {
			args["input"] = *t.input
		}
		return args
	}, func(into *patch, from patch, capability string) error {
		if from.Active != nil {
			from.Capabilities = overlay(from.Capabilities, map[string]bool{capability: *from.Active})
		}
		*into = into.under(from)
		return t.mayToggle(capability, from)
	})
	if err == nil {
		t.thread.write(p.State, 0)
	}
	return p, err
}

// under returns p with a later patch over it.
func (p patch) under(later patch) patch {
	return patch{
		Capabilities: overlay(p.Capabilities, later.Capabilities), Tools: overlay(p.Tools, later.Tools), State: overlay(p.State, later.State),
		Instructions: slices.Concat(p.Instructions, later.Instructions),
	}
}

func overlay[V any](under, over map[string]V) map[string]V {
	both := map[string]V{}
	maps.Copy(both, under)
	maps.Copy(both, over)
	return both
}

func (t *turn) mayToggle(capability string, p patch) error {
	agents := capability == definition.OwnCapability
	if agents && p.Active != nil {
		return invalid(capability, "returned active, which is only for a capability's hooks")
	}
	for _, id := range slices.Sorted(maps.Keys(p.Capabilities)) {
		if !slices.ContainsFunc(t.manifest.Capabilities, func(c definition.Capability) bool { return c.ID == id }) {
			return invalid(capability, "names the capability %.200q, which the agent does not have", id)
		} else if !agents && id != capability {
			return invalid(capability, "toggles the capability %q, which only the agent's own hooks may do", id)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Tools)) {
		// A Loop may have taken the tool away, and a server may be down.
		if i := slices.IndexFunc(t.tools, func(known *tool) bool { return known.Name == name }); i < 0 && !t.mightHave(name) {
			return invalid(capability, "names the tool %.200q, which the agent does not have", name)
		} else if i >= 0 && !agents && !slices.Contains(t.tools[i].owners, capability) {
			return invalid(capability, "toggles the tool %q of another capability, which only the agent's own hooks may do", name)
		}
	}
	return nil
}

func (t *turn) mightHave(name string) bool {
	server, _, _ := strings.Cut(name, "__")
	original := t.in.agentAt(t.address)
	return slices.Contains(original.ToolNames(), name) || t.in.servers.isDown(t.address, server)
}

func (t *turn) afterStep(ctx context.Context, step int, text string, calls []*agentloopv1.ToolCall) (stepDecision, error) {
	return hooks(ctx, t, definition.AfterStep, func() object {
		args := object{"toolCalls": callsFor(calls), "step": step, "attempt": t.stepRetries}
		if text != "" {
			args["text"] = text
		}
		return args
	}, func(into *stepDecision, from stepDecision, capability string) error {
		var ids []string
		for _, d := range from.Deny {
			ids = append(ids, d.ID)
		}
		for _, a := range from.Approve {
			ids = append(ids, a.ID)
		}
		for _, id := range ids {
			if !slices.ContainsFunc(calls, func(call *agentloopv1.ToolCall) bool { return call.GetId() == id }) {
				return invalid(capability, "names the call %.200q, which the reply does not have", id)
			}
		}
		into.Text, into.Retry = cmp.Or(from.Text, into.Text), cmp.Or(from.Retry, into.Retry)
		into.Deny, into.Approve = append(into.Deny, from.Deny...), append(into.Approve, from.Approve...)
		return nil
	})
}

// about says why a call is denied, and what a person must be asked of it. The last hook's words win.
func (d stepDecision) about(call *agentloopv1.ToolCall) (denial, prompt string) {
	for _, deny := range d.Deny {
		if deny.ID == call.GetId() {
			denial = cmp.Or(deny.Reason, "denied")
		}
	}
	for _, approve := range d.Approve {
		if approve.ID == call.GetId() {
			prompt = cmp.Or(strings.TrimSpace(approve.Prompt), "Approve "+call.GetName()+"?")
		}
	}
	return denial, prompt
}

func (t *turn) afterTurn(ctx context.Context, text string, output json.RawMessage) (turnDecision, error) {
	structured := t.manifest.OutputSchema != nil
	return hooks(ctx, t, definition.AfterTurn, func() object {
		args := object{"output": output, "attempt": t.turnRetries}
		if !structured {
			args["text"] = text
		}
		return args
	}, func(into *turnDecision, from turnDecision, capability string) error {
		if structured && from.Text != nil || !structured && from.Output != nil {
			return invalid(capability, "must replace the answer with output if the agent has an outputSchema, and else with text")
		}
		if into.Text, into.Retry = cmp.Or(from.Text, into.Text), cmp.Or(from.Retry, into.Retry); from.Output != nil {
			into.Output = from.Output
		}
		return nil
	})
}
