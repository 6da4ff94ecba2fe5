// Package loop drives an agent from its prompt to its answer.
//
// What it does next follows from the spec and the transcript alone: live
// messages and recorded ones pass through the same function. So a loop that is
// opened with any prefix of a transcript goes on as the first one did, and asks
// the model for no reply that the prefix holds.
package loop

import (
	"context"
	"encoding/json"
	"slices"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/shown"
	"github.com/trestle-run/trestle/internal/llm/structured"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/model"
	"github.com/trestle-run/trestle/services/agentloop/internal/room"
	"github.com/trestle-run/trestle/services/agentloop/internal/window"
)

type agent struct {
	worker Worker
	spec   *agentloopv1.AgentSpec
	model  *model.Model
	// current says that the worker knows all of our messages and edits. savesResults is as in Start.
	current, savesResults bool
	state                 state
	window                shown.Window
	// last is the newest message, as the model was given it.
	last *agentloopv1.Message
	// footprint is that of all the stream's messages. The room catches up with it at each of the worker's.
	footprint int64
	room      *room.Share
	past
}

// Run serves one stream. It opens the model once the spec has proved valid. On a
// draining server it stops between steps, so a model call under way is kept.
func Run(ctx context.Context, worker Worker, share *room.Share, router *model.Router) error {
	a := &agent{worker: worker, room: share}
	first, err := a.receive(ctx)
	if err != nil {
		return err
	}
	start := first.GetStart()
	if len(start.GetTranscript()) == 0 {
		return fault.New(fault.Validation, "the stream must begin with start and a transcript")
	}
	a.spec = start.GetSpec()
	if a.state.rules, err = readSpec(start.GetSpec()); err != nil {
		return err
	}
	a.current, a.savesResults = start.GetRevision() > 0, start.GetSavesResults()
	a.model, err = router.Open(ctx, start.GetSpec(), model.Worker{
		Send: worker.Send, Waits: a.current, TroubledFor: start.GetTroubledFor().AsDuration(), GiveWay: a.giveWay,
	})
	if err != nil {
		return err
	}
	a.fixed = window.SpecTokens(start.GetSpec())
	for _, m := range start.GetTranscript() {
		if err := a.append(m); err != nil {
			return err
		}
	}
	for a.state.next.answer == nil {
		m, err := a.step(ctx)
		if m == nil || err != nil {
			return err
		}
		if err := a.append(m); err != nil {
			return err
		}
	}
	return worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Answer{Answer: a.state.next.answer}})
}

// step does what the state calls for, and returns the message that came of it.
// There is none if the stream ends there, as after a compaction.
func (a *agent) step(ctx context.Context) (*agentloopv1.Message, error) {
	switch next := a.state.next; {
	case next.failure != nil:
		return nil, next.failure
	case draining(ctx):
		return nil, rpc.ErrDraining
	case next.feedback != "":
		m := message.User(next.feedback)
		err := a.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Feedback{Feedback: m}})
		if a.current { // The worker first checks the budget, and adds any message that has come.
			return nil, err
		}
		return m, err
	case next.calls != nil:
		return a.runTools(ctx, next.calls)
	}
	return a.callModel(ctx)
}

func (a *agent) runTools(ctx context.Context, calls []*agentloopv1.ToolCall) (*agentloopv1.Message, error) {
	err := a.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_ToolRequest{ToolRequest: &agentloopv1.ToolRequest{Calls: calls}}})
	if err != nil || a.state.stepwise {
		return nil, err
	}
	answer, err := a.receive(ctx)
	if err != nil {
		return nil, err
	}
	results := answer.GetToolResults().GetResults()
	if !slices.EqualFunc(calls, results, func(c *agentloopv1.ToolCall, r *agentloopv1.ToolResult) bool { return c.GetId() == r.GetCallId() }) {
		return nil, fault.New(fault.Validation, "expected the results of %d tool calls, in the order of the request", len(calls))
	}
	m := &agentloopv1.Message{Role: agentloopv1.Role_ROLE_USER}
	for _, result := range results {
		m.Blocks = append(m.Blocks, message.ResultBlock(result))
	}
	return m, nil
}

func (a *agent) append(m *agentloopv1.Message) error {
	if a.state.next.answer != nil {
		a.shownWindow = 0 // It may have been a guess, which must not hold for all of a conversation.
	}
	a.remember(m, standing{uint32(a.state.toolTurns), a.state.guards.streaks()})
	if m.GetRole() != agentloopv1.Role_ROLE_USER && (!message.FromModel(m) || a.last == nil || message.FromModel(a.last)) {
		return fault.New(fault.Validation, "each message of a transcript needs a role, and each reply must follow a user message")
	}
	if a.last == nil && message.Blank(message.Text(m)) {
		return fault.New(fault.Validation, "the agent's prompt is empty").WithHint("say what the agent should do")
	}
	m = shown.Complete(a.last, m, a.state.schema.Text())
	a.last = m
	a.state.observe(m)
	a.model.Append(m)
	a.window.Add(m)
	return nil
}

func readSpec(spec *agentloopv1.AgentSpec) (r rules, err error) {
	names := map[string]bool{}
	r.looks, r.stepwise = map[string]bool{}, spec.GetStepwise()
	for _, tool := range spec.GetTools() {
		if names[tool.GetName()] {
			return r, fault.New(fault.Validation, "two tools are named %q", tool.GetName()).WithHint("rename one")
		}
		names[tool.GetName()], r.looks[tool.GetName()] = true, tool.GetLooks()
		var root struct{ Type string }
		if json.Unmarshal([]byte(tool.GetInputSchemaJson()), &root) != nil || root.Type != "object" {
			return r, fault.New(fault.Validation, "the input schema of the tool %q does not describe an object", tool.GetName()).
				WithHint(`give it "type": "object"`)
		}
	}
	if r.ceiling = int(spec.GetMaxIterations()); r.ceiling == 0 {
		r.ceiling = defaultCeiling
	}
	if schema := spec.GetOutputSchemaJson(); schema != "" && spec.GetWorkerValidates() {
		r.schema = structured.Described(schema)
	} else if schema != "" {
		r.schema, err = structured.Compile(schema)
	}
	return r, err
}
