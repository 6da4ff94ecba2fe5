// Package agent runs a program's agents: it equips each, relays its
// conversation with agentloop, runs its tools and tells the event log.
//
// The worker holds the transcript, so a broken stream costs at most the reply
// that was being written, and no tool runs twice.
package agent

import (
	"context"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/llm/usage"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/agent/prompt"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
	"github.com/trestle-run/trestle/worker/internal/tools/mcp"
)

const maxRunning = 1000

// Team is what the agents of one attempt share.
type Team struct {
	Loop agentloopv1.AgentServiceClient
	Mask mask.Mask
	Emit func(*runnerv1.Event)
	// Tools is where built-in tools work, less each agent's Cwd.
	Tools    tools.Env
	Package  *os.Root
	MCP      mcp.Env
	Sessions *screens.Sessions
	// Remember adds a memory directory to what the workspace saves.
	Remember func(dir string) error
	Journal  *journal.Journal
	Files    *checkpoint.Keeper
	// Unrecorded keeps agents out of the journal.
	Unrecorded bool
	// Script, if set, answers in place of any model.
	Script *modelscript.File
	Oversight

	hired   atomic.Uint32
	running atomic.Int32
	mu      sync.Mutex
	usage   apiv1.Usage
}

// Agent is one agent() call, or a subagent of one.
type Agent struct {
	team *Team
	call *hostv1.AgentCall
	// parent is the ID of the agent that started a subagent.
	parent   string
	id, name string
	prompt   string
	attached []*agentloopv1.Block
	equipment
	recording
	spec       *agentloopv1.AgentSpec
	transcript []*agentloopv1.Message
	draft      draft
	usage      *apiv1.Usage
	// letGo frees its session for another agent.
	letGo func()
}

// Hire checks a call's options and returns its agent, whose Answer must then be called.
// Call it from one goroutine, in the program's order, which numbers the agents.
func (t *Team) Hire(call *hostv1.AgentCall, scope string, inline Inline) (*Agent, error) {
	a, err := t.prepare(call, inline)
	if err != nil {
		return nil, err
	}
	if a.letGo = func() {}; a.session != nil {
		if a.letGo, err = a.session.Drive(); err != nil {
			t.running.Add(-1)
			return nil, err
		}
	}
	a.enlist(scope)
	return a, nil
}

// prepare returns an agent that counts as running, and has no record yet.
func (t *Team) prepare(call *hostv1.AgentCall, inline Inline) (*Agent, error) {
	if t.running.Load() >= maxRunning {
		return nil, fault.New(fault.LimitExceeded, "a run may have %d agents at work at once", maxRunning).
			WithHint("work in batches, and wait for each")
	}
	attached, err := attach(call.GetAttachments())
	if err != nil {
		return nil, err
	}
	a := &Agent{
		team: t, call: call, name: t.Mask.Text(call.GetName()), prompt: t.Mask.Text(call.GetPrompt()), attached: attached, usage: new(apiv1.Usage),
		spec: &agentloopv1.AgentSpec{
			Provider: call.GetProvider(), Model: call.GetModel(), OutputSchemaJson: call.GetSchemaJson(), MaxIterations: call.GetMaxIterations(),
			Reasoning: call.GetReasoning(),
		},
	}
	if a.equipment, err = a.equip(inline); err != nil {
		return nil, err
	}
	if t.Script != nil {
		if a.spec.Script, err = t.Script.Take(a.name, a.prompt); err != nil {
			return nil, err
		}
	}
	t.running.Add(1)
	return a, nil
}

// Usage returns what the team's model calls have consumed.
func (t *Team) Usage() *apiv1.Usage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return proto.CloneOf(&t.usage)
}

// Run drives the agent to its answer.
func (a *Agent) Run(ctx context.Context) (*agentloopv1.Answer, error) {
	ctx, span := a.trace(ctx)
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_TurnStarted{TurnStarted: &runnerv1.TurnStarted{
		Prompt: a.prompt, RecordedReplies: a.replies, ParentAgentId: a.parent, ParentToolCallId: a.within,
	}}})
	a.brief()
	a.takeUp()
	a.advertise()
	answer, err := a.converse(ctx, span)
	return answer, a.end(ctx, span, err)
}

// end tells the log and the trace how the agent ended, and returns why.
func (a *Agent) end(ctx context.Context, span mask.Span, err error) error {
	ended := &runnerv1.TurnEnded{Reason: "complete", Usage: a.usage}
	if err != nil && ctx.Err() != nil {
		ended.Reason, err = "cancelled", context.Cause(ctx)
	} else if err != nil {
		ended.Reason, ended.Error = "error", fault.From(err).Proto()
	}
	span.Set(attribute.Int64("gen_ai.usage.input_tokens", a.usage.GetInputTokens()),
		attribute.Int64("gen_ai.usage.output_tokens", a.usage.GetOutputTokens()))
	span.End(err)
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_TurnEnded{TurnEnded: ended}})
	return err
}

func (a *Agent) trace(ctx context.Context) (context.Context, mask.Span) {
	return a.team.Mask.Span(ctx, "invoke_agent", a.name,
		attribute.String("gen_ai.operation.name", "invoke_agent"),
		attribute.String("gen_ai.agent.id", a.id), attribute.String("gen_ai.agent.name", a.name),
		attribute.String("gen_ai.request.model", a.spec.GetModel()))
}

// brief completes the spec and begins the transcript.
func (a *Agent) brief() {
	in := prompt.Input{
		HasTools: len(a.tools) > 0, Package: a.team.Package, Workspace: a.env.Root, Cwd: a.env.Cwd,
		Skills: a.skills, Deferred: a.catalog(), Memory: a.memory.news(), Now: time.Now(), Redactor: a.team.Mask.Redactor,
	}
	if len(a.builtins) > 0 {
		in.Dir, in.Entries = path.Join(a.env.Cell.Inside().Workspace, a.env.Cwd), files.TopLevel(a.env)
	}
	a.spec.Instructions = prompt.Instructions(in)
	a.transcript = []*agentloopv1.Message{{
		Role: agentloopv1.Role_ROLE_USER, Blocks: append([]*agentloopv1.Block{{Kind: &agentloopv1.Block_Text{Text: a.prompt}}}, a.attached...),
	}}
}

func (a *Agent) emit(e *runnerv1.Event) {
	e.AgentId, e.AgentName = a.id, a.name
	a.team.Emit(e)
}

func (a *Agent) spend(reply *agentloopv1.Reply) {
	used := reply.GetUsage()
	a.team.mu.Lock()
	defer a.team.mu.Unlock()
	usage.Add(a.usage, used)
	usage.Add(&a.team.usage, used)
}
