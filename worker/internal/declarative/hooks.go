package declarative

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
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
	return failure.New("configuration.invalid", "a hook of %q "+format, append([]any{capability}, args...)...)
}

// hooks runs the hooks of a point, or recalls their results, and merges those in
// the order of their capabilities. With none, the program is not called.
func hooks[T interface{ blocks() *string }](ctx context.Context, t *turn, point definition.Hook, args func() jsonvalue.Object, merge func(into *T, from T, capability string) error) (merged T, _ error) {
	var ids []string
	for _, c := range t.Manifest.Capabilities {
		if slices.Contains(c.Hooks, point) {
			ids = append(ids, c.ID)
		}
	}
	if ids == nil {
		t.hooksVersion = t.rt.Assignment.GetWorkflowVersion()
		return merged, nil
	}
	read := func(o *facts.Outcome) (merged T, err error) {
		var values []json.RawMessage
		if json.Unmarshal(o.Value, &values) != nil || len(values) != len(ids) && !facts.Inherited(t.rt.Assignment, o.Version) {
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
			return merged, failure.New("dynamics.blocked", "%s", *block)
		}
		return merged, err
	}
	e := t.next(facts.KindFunction, point.At, point.Scope)
	o, err := e.Once(ctx, func() (*facts.Outcome, error) {
		input := args()
		if input["state"] = t.site.thread.read(); len(t.rt.info()) > 0 {
			input["info"] = t.rt.info()
		}
		resp, err := t.rt.AskProgram(ctx, "hooks", e.Scope(), Request{Address: t.Address, Input: jsonvalue.Encode(input), Hook: &point, Capabilities: ids})
		if err != nil {
			return nil, err
		} else if resp.Error != nil {
			return nil, failure.Recode(resp.Error, "configuration.invalid")
		}
		var written []struct{ State json.RawMessage }
		_ = json.Unmarshal(resp.Value, &written) // read refuses what has another shape.
		if f := facts.SecretIn(t.rt.Team.Mask, "the state from a hook", jsonvalue.Encode(written), "configuration.invalid"); f != nil {
			return nil, f
		}
		resp.Value, resp.Version = t.rt.Mask(resp.Value), t.rt.Assignment.GetWorkflowVersion()
		return &resp.Outcome, Accepting(read)(&resp.Outcome)
	})
	if err != nil {
		return merged, err
	}
	t.hooksVersion = o.Version
	return read(o)
}

// beforeStep runs the hooks before a step, and before the first, those of the turn.
func (t *turn) beforeStep(ctx context.Context, step int) (err error) {
	if step == 0 {
		if t.turnPatch, err = t.before(ctx, definition.BeforeTurn, jsonvalue.Object{}); err != nil {
			return err
		}
	}
	own, err := t.before(ctx, definition.BeforeStep, jsonvalue.Object{"step": step})
	t.patch = t.turnPatch.under(own)
	return err
}

func (t *turn) before(ctx context.Context, point definition.Hook, args jsonvalue.Object) (patch, error) {
	p, err := hooks(ctx, t, point, func() jsonvalue.Object {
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
		t.site.thread.write(p.State, 0)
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
		if !slices.ContainsFunc(t.Manifest.Capabilities, func(c definition.Capability) bool { return c.ID == id }) {
			return invalid(capability, "names the capability %.200q, which the agent does not have", id)
		} else if !agents && id != capability {
			return invalid(capability, "toggles the capability %q, which only the agent's own hooks may do", id)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Tools)) {
		// A Loop may have taken the tool away, and a server may be down.
		if owners := t.owners[name]; owners == nil && !t.mightHave(name) {
			return invalid(capability, "names the tool %.200q, which the agent does not have", name)
		} else if owners != nil && !agents && !slices.Contains(owners, capability) {
			return invalid(capability, "toggles the tool %q of another capability, which only the agent's own hooks may do", name)
		}
	}
	return nil
}

func (t *turn) mightHave(name string) bool {
	server, _, _ := strings.Cut(name, "__")
	original := t.rt.agentAt(t.Address)
	return slices.Contains(original.ToolNames(), name) || t.rt.servers.isDown(t.Address, server)
}

func (t *turn) afterStep(ctx context.Context, step int, text string, calls []*agentloopv1.ToolCall) (stepDecision, error) {
	return hooks(ctx, t, definition.AfterStep, func() jsonvalue.Object {
		args := jsonvalue.Object{"toolCalls": callsFor(calls), "step": step, "attempt": t.stepRetries}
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

// reconsider adds this version's denials and approvals to what another version's hooks decided about
// a reply, as a retry may run a new version. Its entry is off the turn's chain, so finished calls keep theirs.
func (t *turn) reconsider(ctx context.Context, d stepDecision, step int, text string, calls []*agentloopv1.ToolCall) (stepDecision, error) {
	aside := *t
	aside.Scope = journal.Hash(t.Scope, "reconsidered", fmt.Sprint(t.rt.Assignment.GetWorkflowVersion()))
	now, err := aside.afterStep(ctx, step, text, calls)
	if now.Retry != nil || now.Text != nil { // Either would have kept the calls from running.
		for _, call := range calls {
			now.Deny = append(now.Deny, denial{ID: call.GetId()})
		}
	}
	d.Deny, d.Approve = append(d.Deny, now.Deny...), append(d.Approve, now.Approve...)
	return d, err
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
	structured := t.Manifest.OutputSchema != nil
	return hooks(ctx, t, definition.AfterTurn, func() jsonvalue.Object {
		args := jsonvalue.Object{"output": output, "attempt": t.turnRetries}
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
