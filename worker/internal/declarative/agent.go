package declarative

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
)

const maxTurnSteps = 100

// AgentNode is an agent at its place in a workflow.
type AgentNode struct {
	Manifest    *definition.Agent
	Address     Address
	Path, Scope string
	// Forgetful agents start with no history or state, and leave none.
	Forgetful bool
	// Replies says that its answer is the turn's.
	Replies bool
	// CheckOutput may be nil.
	CheckOutput func(json.RawMessage) error
}

// turn is the agent.Kind that takes a declarative agent from a message to its answer.
// Its Scope names its next entry. That follows from every entry so far, so nothing
// is recalled after something that had to be done afresh.
type turn struct {
	AgentNode
	rt    *Runtime
	talk  *agent.Conversation
	site  *callSite
	tools toolcall.Toolset
	// owners lists, by tool, the capabilities that it comes with.
	owners map[string][]string
	// input is the user's text, and lastText the model's.
	input    *string
	lastText string
	output   json.RawMessage
	// turnPatch is from the hooks before the turn, and patch has those before the step over it.
	turnPatch, patch patch
	// entry is the turn's own, and reply that of its last model call.
	entry, reply *facts.Entry
	// hooksVersion is the version of the workflow that gave the last hooks' results.
	hooksVersion uint32
	// stepRetries and turnRetries count what the hooks after each have asked for.
	stepRetries, turnRetries int
}

// RunAgent returns an agent's answer to a message.
func (rt *Runtime) RunAgent(ctx context.Context, n AgentNode, message json.RawMessage) (json.RawMessage, error) {
	return rt.newTurn(ctx, n).run(ctx, message, agent.Opening{Exposure: n.exposure()})
}

// exposure lets no client get round a guardrail: a hook may refuse a draft, or a message.
func (n AgentNode) exposure() agent.Exposure {
	var hooks []definition.Hook
	for _, c := range n.Manifest.Capabilities {
		hooks = append(hooks, c.Hooks...)
	}
	switch {
	case !n.Replies, slices.Contains(hooks, definition.AfterStep), slices.Contains(hooks, definition.AfterTurn):
		return agent.CallsShown
	case len(hooks) > 0:
		return agent.ProseShown
	}
	return agent.Steerable
}

func (rt *Runtime) newTurn(ctx context.Context, n AgentNode) *turn {
	site := &callSite{path: n.Path, thread: newThread(), agent: jsonvalue.Object{"id": n.Manifest.ID, "path": n.Manifest.ID}}
	if !n.Forgetful {
		site.thread = rt.sessionOf(ctx).thread(n.Path)
	}
	t := &turn{AgentNode: n, rt: rt, site: site}
	t.equip()
	return t
}

func (t *turn) run(ctx context.Context, message json.RawMessage, o agent.Opening) (_ json.RawMessage, err error) {
	o.Prompt = "(The message is empty.)"
	if text := jsonvalue.Text(message); string(message) != "null" && strings.TrimSpace(text) != "" {
		o.Prompt, t.input = text, &text
	}
	entry := t.next(facts.KindTurn, t.rt.Team.Mask.Text(o.Prompt))
	t.entry = entry
	entry.NamePoint(t.Path)
	o.Name, o.Path, o.History, o.Finished = t.Manifest.ID, t.Path, t.site.thread.history, entry.Outcome != nil
	o.Spec = &agentloopv1.AgentSpec{OutputSchemaJson: string(t.Manifest.OutputSchema), Stepwise: true}
	o.Reserve = t.rt.Branches.TakeSeat
	if t.talk, err = t.rt.Team.NewConversation(o); err != nil {
		return nil, err
	}
	if t.Manifest.Sandbox() != nil {
		t.rt.Team.Taint.Mark()
	}
	t.talk.Key = journal.Hash(entry.Key())
	calls := &t.talk.Calls
	calls.Caller, calls.Errors, calls.Reserve, calls.Fan = t.Path, toolErrors, t.rt.Branches.Proceed, t.rt.Branches.Fan
	calls.Guard = t.rt.TimedWrites
	if o.Parent == nil {
		calls.Pauses = t.rt.pauses
	}
	entry.Describe(t.talk.Identify(entry.Begin().GetAgentNumber()), nil)
	if len(entry.Facts) == 0 {
		entry.Record(facts.Fact{Started: true})
	}
	if err := t.talk.Drive(ctx, t); err != nil {
		return nil, err
	}
	t.site.thread.history = t.talk.Transcript()
	if entry.Outcome == nil {
		entry.End(new(facts.Outcome))
	}
	return t.output, nil
}

// next opens the turn's next entry.
func (t *turn) next(kind string, name ...string) *facts.Entry {
	entry := t.rt.Open(kind, append(name, t.Scope)...)
	t.Scope = entry.ID()
	return entry
}

// Step implements agent.Kind. It makes one model call, between the hooks before and after it.
func (t *turn) Step(ctx context.Context, step int) (_ []*toolcall.Call, done bool, err error) {
	if step == maxTurnSteps {
		return nil, false, failure.New("agent.too-many-steps", "the agent has made %d model calls in one turn, which is the limit", maxTurnSteps).
			WithHint("split the task, or see whether a hook retries for ever")
	}
	if err := t.beforeStep(ctx, step); err != nil {
		return nil, false, err
	}
	if err := t.callModel(ctx); err != nil {
		return nil, false, err
	}
	text, requests := t.talk.LastReply()
	t.lastText = cmp.Or(text, t.lastText)
	d, err := t.afterStep(ctx, step, text, requests)
	switch {
	case err != nil:
		return nil, false, err
	case d.Retry != nil:
		t.stepRetries++
		if len(requests) == 0 {
			t.talk.Tell(*d.Retry)
		}
		calls := t.newCalls(requests)
		for _, call := range calls {
			call.Refusal = &facts.Outcome{Denied: cmp.Or(*d.Retry, "try again")}
		}
		return calls, false, nil
	case d.Text != nil:
		text = *d.Text
		t.talk.Replace(text)
	case len(requests) > 0:
		calls, err := t.decideCalls(ctx, d, step)
		return calls, false, err
	}
	t.output, err = t.conclude(ctx, text)
	if t.output != nil && t.CheckOutput != nil {
		err = t.blameReply(ctx, t.CheckOutput(t.output))
	}
	return nil, t.output != nil, err
}

func (t *turn) callModel(ctx context.Context) error {
	t.reply = t.next(facts.KindModel)
	t.reply.PartOf(t.entry.Entry)
	t.site.stepID = t.reply.ID()
	for _, record := range t.reply.Past() {
		t.talk.Recall(record.Record)
	}
	_, err := t.reply.Once(ctx, func() (*facts.Outcome, error) {
		t.talk.Spec.Instructions, t.talk.Spec.Tools = t.instructions(), nil
		for _, tool := range t.shown() {
			t.talk.Spec.Tools = append(t.talk.Spec.Tools, tool.Spec())
		}
		_, err := t.talk.Ask(ctx, func(_ context.Context, record *journalv1.Record) journal.Stored { return t.reply.Add(record) })
		return new(facts.Outcome), err
	})
	return t.blameReply(ctx, err)
}

// blameReply has a retry of the run ask the model again, if its reply was at fault.
func (t *turn) blameReply(ctx context.Context, err error) error {
	if failure.Of(err) != nil && ctx.Err() == nil {
		t.reply.Note("{}", runnerv1.Omit_OMIT_ENTRY)
	}
	return err
}

func (t *turn) newCalls(requests []*agentloopv1.ToolCall) (calls []*toolcall.Call) {
	shown := t.shown()
	for _, request := range requests {
		call := t.talk.Calls.NewCall(request, shown)
		call.Record = t.rt.callRecord(t.Scope, call.ID)
		if call.Refusal == nil && !jsonvalue.IsObject(request.GetInputJson()) {
			call.Refusal = &facts.Outcome{Error: failure.New("tool.invalid-arguments", "the arguments are not a JSON object")}
		}
		calls = append(calls, call)
	}
	return calls
}

// decideCalls returns the calls of the last reply, each with what the hooks decided about it.
func (t *turn) decideCalls(ctx context.Context, d stepDecision, step int) (_ []*toolcall.Call, err error) {
	text, requests := t.talk.LastReply()
	calls := t.newCalls(requests)
	unfinished := slices.ContainsFunc(calls, func(c *toolcall.Call) bool { return !c.Finished() })
	if unfinished && facts.Inherited(t.rt.Assignment, t.hooksVersion) {
		if d, err = t.reconsider(ctx, d, step, text, requests); err != nil {
			return nil, err
		}
	}
	for i, call := range calls {
		if denial, prompt := d.about(requests[i]); denial != "" {
			call.Refusal = &facts.Outcome{Denied: denial}
		} else if prompt != "" {
			call.Consent = &toolcall.Consent{Prompt: prompt, Entry: t.rt.Open(facts.KindTool, "consent", t.Scope, call.ID)}
		}
	}
	return calls, nil
}

// AfterCalls implements agent.Kind.
func (t *turn) AfterCalls(calls []*toolcall.Call, outcomes []*facts.Outcome, _ []*agentloopv1.ToolResult) {
	var ids []string
	for i, call := range calls {
		t.site.thread.write(outcomes[i].State, 0)
		ids = append(ids, call.Record.ID())
	}
	t.Scope = journal.Hash(ids...)
}
