package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/jobs"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/transcript"
)

// Kind is what differs between a program's agent and a declarative one.
type Kind interface {
	// Step gets the model's next reply, with Ask or Recall, and decides what follows:
	// some calls, the end, or with neither, another step.
	Step(ctx context.Context, step int) (calls []*toolcall.Call, done bool, err error)
	// AfterCalls takes in how the calls ended. It may add to the results, which the model sees next.
	AfterCalls(calls []*toolcall.Call, outcomes []*facts.Outcome, results []*agentloopv1.ToolResult)
}

// Opening is what a conversation starts from.
type Opening struct {
	Name, Prompt string
	Attached     []*agentloopv1.Block
	History      []*agentloopv1.Message
	Spec         *agentloopv1.AgentSpec
	// Reserve waits until the model may be called.
	Reserve func(context.Context) (release func(), err error)
	// Path is a declarative agent's place in its workflow.
	Path string
	// Parent and ParentCall started a subagent.
	Parent     *Conversation
	ParentCall string
	// Finished says that an earlier attempt has told the event log how the conversation ended.
	Finished bool
	// Exposure is how much of it a client token may see.
	Exposure Exposure
}

// Conversation takes an agent from a prompt to its answer. It stays out of the
// event log for as long as it only recalls what earlier attempts did.
type Conversation struct {
	Opening
	// Calls runs its tools. A Kind completes it before Drive.
	Calls toolcall.Executor

	// Key names the agent alike in every attempt, so that its messages find it. A Kind sets it before Drive.
	Key string

	// Dirs are where it works, relative to the workspace.
	Dirs []string

	team *Team
	id   string
	span mask.Span
	// announce tells the event log, once, that the conversation has begun.
	announce        func()
	recalledReplies uint32
	usage           *apiv1.Usage

	transcript []*agentloopv1.Message
	written    *transcript.Writer
	// sized is what size has added up. Whatever changes a message in place resets it.
	sized tally
	draft draft
	// stream is nil unless agentloop waits there for the results that end the transcript.
	stream    agentloopv1.AgentService_RunAgentClient
	endStream context.CancelFunc
	// crowdedOut says that the last stream ended for want of room, so the next waits its turn.
	crowdedOut bool
	waiting    modelWait
	steering   steering
	// heard says that agentloop has told of a wait since a stream last broke.
	heard bool
}

// NewConversation takes its replies from the run's script, if there is one, so call it in the workflow's order.
func (t *Team) NewConversation(o Opening) (*Conversation, error) {
	o.Spec.Route = cmp.Or(o.Spec.GetRoute(), t.Routes[o.Name])
	if model := t.Variant.GetModel(); model != "" {
		o.Spec.Provider, o.Spec.Model, o.Spec.Route = t.Variant.GetProvider(), model, ""
	}
	o.Name, o.Prompt = t.Mask.Text(o.Name), t.Mask.Text(o.Prompt)
	if t.Script != nil {
		script, err := t.Script.Take(o.Name, o.Prompt)
		if err != nil {
			return nil, err
		}
		// A script's replies are counted from the start of the transcript.
		o.Spec.Script = new(agentloopv1.Script)
		for range repliesIn(o.History...) {
			o.Spec.Script.Replies = append(o.Spec.Script.Replies, new(agentloopv1.Message))
		}
		o.Spec.Script.Replies = append(o.Spec.Script.Replies, script.GetReplies()...)
	}
	c := &Conversation{Opening: o, Dirs: []string{"."}, team: t, usage: new(apiv1.Usage), transcript: slices.Clone(o.History)}
	c.Calls = toolcall.Executor{IfCutOff: toolcall.TellModel, Mask: t.Mask, Waits: t.Waits, Notify: t.Emit, Emit: c.emit, Review: t.Review, Jobs: &jobs.Set{Count: &t.jobs}}
	c.Calls.Writing = func() func() { return t.Taint.AgentWorks(c.Dirs...) }
	c.announce = sync.OnceFunc(func() {
		started := &runnerv1.TurnStarted{Prompt: o.Prompt, RecordedReplies: c.recalledReplies, ParentToolCallId: o.ParentCall, Path: o.Path}
		if o.Parent != nil {
			started.ParentAgentId = o.Parent.id
		}
		t.Emit(c.label(&runnerv1.Event{Kind: &runnerv1.Event_TurnStarted{TurnStarted: started}}))
	})
	c.Tell(o.Prompt)
	c.last().Blocks = append(c.last().Blocks, o.Attached...)
	return c, nil
}

// Identify gives the agent the number that it had in an earlier attempt, or for 0 the next, and returns that.
func (c *Conversation) Identify(number uint32) uint32 {
	if number == 0 {
		number = c.team.Journal.Agents + c.team.numbered.Add(1)
	}
	c.id = fmt.Sprintf("agent-%d", number)
	c.Calls.AgentID = c.id
	return number
}

// Drive has the model and the tools take turns, until kind is done or fails.
func (c *Conversation) Drive(ctx context.Context, kind Kind) error {
	ctx, c.span = c.team.Mask.Span(ctx, "invoke_agent", c.Name,
		attribute.String("gen_ai.operation.name", "invoke_agent"),
		attribute.String("gen_ai.agent.id", c.id), attribute.String("gen_ai.agent.name", c.Name),
		attribute.String("gen_ai.request.model", c.Spec.GetModel()))
	defer c.closeStream()
	if c.Parent == nil {
		defer c.team.Taint.AgentEnded(c.Dirs...)
	}
	defer c.Calls.Jobs.Close(ctx) // Before the taint looks at the files, which a job could still change.
	c.noteJobs(c.transcript...)
	release := func() {}
	defer func() { release() }()
	for step := 0; ; step++ {
		release()
		release = c.team.Tools.Account.Hold(c.size())
		calls, done, err := kind.Step(ctx, step)
		if err == nil && len(calls) > 0 {
			err = c.runCalls(ctx, kind, calls)
		}
		if done || err != nil {
			return c.end(ctx, err)
		}
	}
}

func (c *Conversation) runCalls(ctx context.Context, kind Kind, calls []*toolcall.Call) error {
	c.listen()
	outcomes, err := c.Calls.RunAll(ctx, calls)
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	var results []*agentloopv1.ToolResult
	for _, call := range calls {
		results = append(results, call.Record.Result(call.ID))
	}
	kind.AfterCalls(calls, outcomes, results)
	c.saveOversized(results)
	message := resultsMessage(results)
	c.team.Mask.Pass(message)
	c.transcript = append(c.transcript, message)
	c.noteJobs(message)
	return nil
}

// noteJobs learns from results which jobs the model takes to be running. A restart keeps the results, but not the jobs.
func (c *Conversation) noteJobs(messages ...*agentloopv1.Message) {
	for _, message := range messages {
		for _, block := range message.GetBlocks() {
			c.Calls.Jobs.Heard(block.GetToolResult().GetText())
		}
	}
}

// end tells the log and the trace how the agent ended, and returns why.
func (c *Conversation) end(ctx context.Context, err error) error {
	ended := &runnerv1.TurnEnded{Reason: "complete", Usage: c.usage}
	if err != nil && ctx.Err() != nil {
		ended.Reason, err = "cancelled", context.Cause(ctx)
	} else if err != nil {
		ended.Reason, ended.Error = "error", fault.From(err).Proto()
	}
	if c.team.Waits.Wanted.Err() == nil { // Otherwise the attempt is ending, and the agent may go on in the next.
		c.stopListening()
	}
	if c.Finished {
		c.span.End(nil)
		return err
	}
	c.span.Set(attribute.Int64("gen_ai.usage.input_tokens", c.usage.GetInputTokens()),
		attribute.Int64("gen_ai.usage.output_tokens", c.usage.GetOutputTokens()))
	c.span.End(err)
	c.transcribeEnd(ended)
	c.emit(&runnerv1.Event{Kind: &runnerv1.Event_TurnEnded{TurnEnded: ended}})
	return err
}

func (c *Conversation) emit(e *runnerv1.Event) {
	c.announce()
	c.team.Emit(c.label(e))
}
