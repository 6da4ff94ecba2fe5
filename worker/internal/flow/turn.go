package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

const maxTurnSteps = 100

// speaker is an agent at its place in a workflow.
type speaker struct {
	manifest *definition.Agent
	address  address
	path     string
	// scope names the turn's next entry. It follows from every entry so far, so
	// nothing is recalled after something that had to be done afresh.
	scope  string
	thread *thread
	// accept, if set, checks the output.
	accept func(json.RawMessage) *failure
	// parent is the call that started a subagent.
	parent *invocation
}

// turn takes an agent from a message to its answer.
type turn struct {
	speaker
	in   *Interpreter
	talk *agent.Conversation
	// input is the user's text, and said the model's last.
	input *string
	said  string
	tools []*tool
	// patch is that of the turn, with that of the step over it.
	patch patch
	// reply is the entry of the last model call.
	reply *entry
	// hooksVersion is the version of the workflow that gave the last hooks' results.
	hooksVersion uint32
	// stepRetries and turnRetries count what the hooks after each have asked for.
	stepRetries, turnRetries int
}

func (in *Interpreter) turn(ctx context.Context, s speaker, message json.RawMessage) (json.RawMessage, error) {
	return (&turn{speaker: s, in: in}).run(ctx, message)
}

func (t *turn) run(ctx context.Context, message json.RawMessage) (json.RawMessage, error) {
	prompt := "(The message is empty.)"
	if text := textOf(message); string(message) != "null" && strings.TrimSpace(text) != "" {
		prompt, t.input = text, &text
	}
	e := t.next(kindTurn, t.in.Team.Mask.Text(prompt))
	opening := agent.Opening{Name: t.manifest.ID, Path: t.path, Prompt: prompt, SchemaJSON: string(t.manifest.OutputSchema), History: t.thread.history, Entry: e.Entry}
	if t.parent != nil {
		opening.Parent, opening.ParentCall = t.parent.turn.talk, t.parent.use.ID
	}
	ctx, talk, err := t.in.Team.Converse(ctx, opening)
	if err != nil {
		return nil, err
	}
	if t.talk, t.tools = talk, t.equip(); len(e.past) == 0 {
		e.note(fact{Started: true})
	}
	output, err := t.steps(ctx)
	if err == nil && t.accept != nil {
		if f := t.accept(output); f != nil {
			err = t.blameReply(ctx, f)
		}
	}
	if talk.End(ctx, err, e.ended != nil); err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if t.thread.history = talk.Transcript(); e.ended == nil {
		e.end(new(outcome))
	}
	return output, nil
}

// next opens the turn's next entry.
func (t *turn) next(kind string, name ...string) *entry {
	e := t.in.open(kind, append(name, t.scope)...)
	t.scope = e.id()
	return e
}

func (t *turn) ref() object {
	if t.parent == nil {
		return object{"id": t.manifest.ID, "path": t.manifest.ID}
	}
	return object{"id": t.manifest.ID, "path": t.parent.turn.manifest.ID + "/" + t.manifest.ID, "delegationId": t.parent.entry.id()}
}

func (t *turn) steps(ctx context.Context) (json.RawMessage, error) {
	whole, err := t.before(ctx, definition.BeforeTurn, object{})
	if err != nil {
		return nil, err
	}
	for step := range maxTurnSteps {
		own, err := t.before(ctx, definition.BeforeStep, object{"step": step})
		if err != nil {
			return nil, err
		}
		t.patch = whole.under(own)
		if output, err := t.step(ctx, step); output != nil || err != nil {
			return output, err
		}
	}
	return nil, fail("agent.too-many-steps", "the agent has made %d model calls in one turn, which is the limit", maxTurnSteps).
		hint("split the task, or see whether a hook retries for ever")
}

// step makes one model call and acts on it. It returns the turn's output, if that ends it.
func (t *turn) step(ctx context.Context, step int) (json.RawMessage, error) {
	if err := t.callModel(ctx); err != nil {
		return nil, err
	}
	text, calls := t.talk.Reply()
	t.said = cmp.Or(text, t.said)
	d, err := t.afterStep(ctx, step, text, calls)
	switch {
	case err != nil:
		return nil, err
	case d.Retry != nil && len(calls) == 0:
		t.stepRetries++
		t.talk.Tell(*d.Retry)
		return nil, nil
	case d.Retry != nil:
		t.stepRetries++
		return nil, t.useTools(ctx, calls, t.prepareAll(calls), func(*agentloopv1.ToolCall) (string, string) { return cmp.Or(*d.Retry, "try again"), "" })
	case d.Text != nil:
		t.talk.Replace(*d.Text)
		return t.conclude(ctx, *d.Text)
	case len(calls) == 0:
		return t.conclude(ctx, text)
	}
	invocations := t.prepareAll(calls)
	if t.in.inherited(t.hooksVersion) && slices.ContainsFunc(invocations, func(c *invocation) bool { return c.entry.ended == nil }) {
		if d, err = t.reconsider(ctx, d, step, text, calls); err != nil {
			return nil, err
		}
	}
	return nil, t.useTools(ctx, calls, invocations, d.about)
}

func (t *turn) callModel(ctx context.Context) error {
	t.reply = t.next(kindModel)
	t.talk.Recall(t.reply.Entry)
	_, err := t.reply.once(ctx, func() (*outcome, error) {
		for {
			if err := t.askModel(ctx); !errors.Is(err, agent.ErrBudgetDue) {
				return new(outcome), err
			}
		}
	})
	return t.blameReply(ctx, err)
}

func (t *turn) askModel(ctx context.Context) error {
	leave, err := t.in.seat(ctx)
	if err != nil {
		return err
	}
	defer leave()
	if err := proceed(ctx); err != nil {
		return err
	}
	return t.talk.Step(ctx, t.reply.Entry, t.instructions(), t.offered())
}

// blameReply has a retry of the run ask the model again, if its reply was at fault.
func (t *turn) blameReply(ctx context.Context, err error) error {
	if failureOf(err) != nil && ctx.Err() == nil {
		t.reply.Note("{}", runnerv1.Omit_OMIT_ENTRY)
	}
	return err
}

// conclude takes a final reply past the schema and the hooks. It returns nil if they want another.
func (t *turn) conclude(ctx context.Context, text string) (json.RawMessage, error) {
	output, err := t.output(ctx, text)
	if err != nil {
		return nil, t.blameReply(ctx, err)
	}
	d, err := t.afterTurn(ctx, text, output)
	switch {
	case err != nil:
		return nil, err
	case d.Retry != nil:
		t.turnRetries++
		t.talk.Tell(*d.Retry)
		return nil, nil
	case d.Text != nil:
		text = *d.Text
	case d.Output != nil:
		text = string(d.Output)
	default:
		return output, nil
	}
	t.talk.Replace(text)
	return t.output(ctx, text)
}

// output is the value of a final reply.
func (t *turn) output(ctx context.Context, text string) (json.RawMessage, error) {
	if t.manifest.OutputSchema == nil {
		return t.in.mask(encode(text)), nil
	}
	schema, err := t.in.schema(t.manifest.OutputSchema)
	if err != nil {
		return nil, err
	}
	value, err := schema.Parse(text)
	if err != nil {
		return nil, fail("output.invalid", "the agent's answer is refused, as %v", err).hint("loosen its outputSchema, or have an after-step hook retry")
	}
	known, err := t.in.traitsOf(ctx, "agentTraits", t.address)
	if err != nil || !known.ChecksOutput {
		return t.in.mask(json.RawMessage(value)), err
	}
	t.scope = journal.Hash(t.scope, "answer")
	checked, err := t.in.function(ctx, "checkAnswer", t.scope, request{address: t.address, Input: t.in.mask(json.RawMessage(value))}, "output.invalid", nil)
	if err != nil {
		return nil, err
	}
	return checked.Value, nil
}
