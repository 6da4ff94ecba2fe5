package agent

import (
	"context"
	"slices"
	"sync"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// Opening is what a turn of a declarative agent starts from.
type Opening struct {
	Name, Path, Prompt, SchemaJSON string
	History                        []*agentloopv1.Message
	// Entry keeps the turn's number.
	Entry *journal.Entry
	// Parent and ParentCall started a subagent.
	Parent     *Conversation
	ParentCall string
}

// Conversation is an agent whose caller decides what happens between model
// calls. It stays out of the log for as long as it only recalls earlier attempts.
type Conversation struct {
	a        *Agent
	span     mask.Span
	announce func()
}

// Converse begins a turn, which End must end. Use the context for all of it.
func (t *Team) Converse(ctx context.Context, o Opening) (context.Context, *Conversation, error) {
	a := &Agent{
		team: t, name: t.Mask.Text(o.Name), prompt: t.Mask.Text(o.Prompt), usage: new(apiv1.Usage), transcript: slices.Clone(o.History),
		spec: &agentloopv1.AgentSpec{OutputSchemaJson: o.SchemaJSON, Stepwise: true},
	}
	if t.Script != nil {
		script, err := t.Script.Take(a.name, a.prompt)
		if err != nil {
			return nil, nil, err
		}
		// A script's replies are counted from the start of the transcript.
		a.spec.Script = new(agentloopv1.Script)
		for range repliesIn(o.History) {
			a.spec.Script.Replies = append(a.spec.Script.Replies, new(agentloopv1.Message))
		}
		a.spec.Script.Replies = append(a.spec.Script.Replies, script.GetReplies()...)
	}
	if o.Parent != nil {
		a.parent = o.Parent.a.id
	}
	a.identify(o.Entry.Begin().GetAgentNumber())
	o.Entry.Describe(a.number, nil)
	c := &Conversation{a: a, announce: sync.OnceFunc(func() {
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_TurnStarted{TurnStarted: &runnerv1.TurnStarted{
			Prompt: a.prompt, RecordedReplies: a.replies, ParentAgentId: a.parent, ParentToolCallId: o.ParentCall, Path: o.Path,
		}}})
	})}
	c.Tell(a.prompt)
	ctx, c.span = a.trace(ctx)
	return ctx, c, nil
}

func repliesIn(messages []*agentloopv1.Message) (n uint32) {
	for _, m := range messages {
		if n += m.GetOmitted().GetReplies(); m.GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
			n++
		}
	}
	return n
}

// Transcript returns the conversation so far, with the turn's history.
func (c *Conversation) Transcript() []*agentloopv1.Message {
	media.Shed(c.a.transcript)
	return c.a.transcript
}

// Recall takes up what earlier attempts recorded of a step.
func (c *Conversation) Recall(step *journal.Entry) {
	for _, record := range step.Past() {
		c.a.recall(record.Record)
		c.a.replies += repliesIn([]*agentloopv1.Message{record.GetMessage()})
	}
}

// Step gets the model's next usable reply, and records it in step. That ends the transcript.
func (c *Conversation) Step(ctx context.Context, step *journal.Entry, instructions []string, offered []*agentloopv1.ToolSpec) error {
	c.announce()
	c.a.entry, c.a.spec.Instructions, c.a.spec.Tools = step, instructions, offered
	_, err := c.a.converse(ctx, c.span)
	return err
}

// Reply returns the text and the calls of the last reply.
func (c *Conversation) Reply() (text string, calls []*agentloopv1.ToolCall) {
	last := c.a.transcript[len(c.a.transcript)-1]
	for _, block := range last.GetBlocks() {
		text += block.GetText()
	}
	return text, callsOf(last)
}

// Replace puts text in place of the last reply.
func (c *Conversation) Replace(text string) {
	c.a.transcript[len(c.a.transcript)-1] = c.said(agentloopv1.Role_ROLE_ASSISTANT, text)
}

// Tell adds a message of the user's.
func (c *Conversation) Tell(text string) { c.a.extend(c.said(agentloopv1.Role_ROLE_USER, text)) }

func (c *Conversation) said(role agentloopv1.Role, text string) *agentloopv1.Message {
	return &agentloopv1.Message{Role: role, Blocks: []*agentloopv1.Block{{Kind: &agentloopv1.Block_Text{Text: c.a.team.Mask.Text(text)}}}}
}

// Answer adds the results of the last reply's calls.
func (c *Conversation) Answer(results []*agentloopv1.ToolResult) {
	c.a.extend(c.a.resultsMessage(results))
}

// Use runs a call in sight of the log. It is safe for concurrent use.
func (c *Conversation) Use(ctx context.Context, call *agentloopv1.ToolCall, run func(context.Context, tools.Call) (tools.Result, error)) {
	c.announce()
	c.a.observe(ctx, call, func(ctx context.Context) (tools.Result, error) { return run(ctx, c.a.beginCall(call)) })
}

// End tells how the turn ended, unless an earlier attempt has.
func (c *Conversation) End(ctx context.Context, err error, told bool) {
	if told {
		c.span.End(nil)
		return
	}
	c.announce()
	_ = c.a.end(ctx, c.span, err)
}
