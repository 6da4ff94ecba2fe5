package agent

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/agent/prompt"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

const maxRunning = 1000

var programErrors = toolcall.Errors{UnknownTool: fault.NotFound, Failed: "TOOL_ERROR", OutcomeUnknown: failure.Error{
	Code: "CALL_CUT_OFF", Message: "This call was interrupted, and its outcome is unknown. " +
		"Your files are as they were last recorded, but it may have had effects elsewhere. Check, and repeat it if it is still needed.",
}}

// Agent is one agent() call of a program's, or a subagent of one.
type Agent struct {
	*Conversation
	equipment
	call   *hostv1.AgentCall
	number uint32
	// scope is where the program made the call, and label names it for a person.
	scope, label string
	log          toolcall.AgentLog
	// searches holds the arguments of each call of find_tools, which outlast a compaction.
	searches []string
	answer   *agentloopv1.Answer
	// resumedCalls holds, by scope, what waits for each call that was cut off and has been started again.
	resumedCalls sync.Map
	// releaseSession frees its browser or desktop for another agent.
	releaseSession func()
}

// NewAgent checks a call's options and returns its agent, whose Answer must then be called.
// Call it from one goroutine, in the program's order, which numbers the agents.
func (t *Team) NewAgent(made *hostv1.Call, inline Inline) (*Agent, error) {
	var o Opening
	if within, _, _ := strings.Cut(made.GetScope(), "/"); within == "" { // At the top, or in a branch of parallel() there.
		o.Exposure = Steerable
	}
	a, err := t.prepare(made.GetAgent(), inline, o)
	if err != nil {
		return nil, err
	}
	a.releaseSession = func() {}
	if a.session != nil {
		if a.releaseSession, err = a.session.Drive(); err != nil {
			t.running.Add(-1)
			return nil, err
		}
	}
	if slices.ContainsFunc(a.tools, (*toolcall.Tool).ModelWrites) {
		t.Taint.Mark()
	}
	a.openEntry(made.GetScope(), made.GetLine())
	return a, nil
}

// prepare returns an agent that counts as running, and has no entry yet.
func (t *Team) prepare(call *hostv1.AgentCall, inline Inline, o Opening) (a *Agent, err error) {
	if t.running.Load() >= maxRunning {
		return nil, fault.New(fault.LimitExceeded, "a run may have %d agents at work at once", maxRunning).
			WithHint("work in batches, and wait for each")
	}
	if call.GetRoute() != "" && call.GetProvider()+call.GetModel() != "" {
		return nil, fault.New(fault.Validation, `agent() takes "route", or "provider" and "model", not both`).
			WithHint("a route names its own models, so leave out one of them")
	}
	if o.Attached, err = attach(call.GetAttachments()); err != nil {
		return nil, err
	}
	a = &Agent{call: call, log: toolcall.AgentLog{Journal: t.Journal, Mask: t.Mask, Within: o.ParentCall, Unrecorded: &t.unrecordedResults}}
	if a.equipment, err = t.equip(a, a.adopting(inline)); err != nil {
		return nil, err
	}
	o.Name, o.Prompt = call.GetName(), call.GetPrompt()
	o.Spec = &agentloopv1.AgentSpec{
		Provider: call.GetProvider(), Model: call.GetModel(), Route: call.GetRoute(), OutputSchemaJson: call.GetSchemaJson(),
		MaxIterations: call.GetMaxIterations(), Reasoning: call.GetReasoning(), WorkerValidates: call.GetHasValidator(),
	}
	o.Reserve = func(ctx context.Context) (func(), error) {
		// An agent that would start afresh is better let finish.
		if o.Parent == nil && t.Drain.Holds(a.scope) && a.log.Entry.Kept() {
			a.log.Flush()
			return nil, t.Drain.Hold(ctx)
		}
		return func() {}, t.Budget.Check(ctx)
	}
	if a.Conversation, err = t.NewConversation(o); err != nil {
		return nil, err
	}
	a.Dirs = []string{a.env.Cwd}
	if a.memory.Memory != nil {
		a.Dirs = append(a.Dirs, a.memory.Dir())
	}
	t.running.Add(1)
	return a, nil
}

// Answer brings the agent to where earlier attempts left it, and drives it from
// there. Its reply is as from journal.Entry.Do.
func (a *Agent) Answer(ctx context.Context) (*hostv1.Reply, error) {
	entry := a.log.Entry
	defer a.team.running.Add(-1)
	defer a.releaseSession()
	defer entry.Close()
	if err := a.rewind(ctx); err != nil {
		return nil, err
	}
	if _, ended := entry.Ended(); ended {
		a.team.Taint.AgentEnded(a.Dirs...)
	}
	return entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
		if err := a.confirmAfresh(ctx); err != nil {
			return nil, err
		}
		disconnect, err := a.connect(ctx)
		if err != nil {
			entry.KeepSteps()
			return nil, err
		}
		defer disconnect()
		if err := a.checkApproval(); err != nil {
			return nil, err
		}
		err = a.run(ctx)
		if a.log.Files.Changed.Load() {
			entry.ChangedFiles()
		}
		// A retry goes on from the last step, unless the failure follows from the transcript alone, and would only happen again.
		if a.last().GetRole() == agentloopv1.Role_ROLE_USER && !fault.Is(err, fault.ProgramError) && !fault.Is(err, fault.Validation) {
			entry.KeepSteps()
		}
		if value, ok := a.answer.GetKind().(*agentloopv1.Answer_ValueJson); ok {
			return &hostv1.Reply{Kind: &hostv1.Reply_ValueJson{ValueJson: value.ValueJson}}, nil
		}
		return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: a.answer.GetText()}}, err
	})
}

// confirmAfresh asks a person before an automatic retry or a fork starts an agent over that had written.
func (a *Agent) confirmAfresh(ctx context.Context) error {
	entry := a.log.Entry
	if entry.Past() != nil {
		return nil
	}
	write, wrote := entry.WroteInEarlierTry()
	if !wrote {
		return a.confirmReplacing(ctx)
	}
	if err := a.team.Doubts.Ask(ctx, doubt.StartsAfresh(a.label, write)); err != nil {
		return err
	}
	entry.ForgetWrites()
	return nil
}

// run drives the agent to its answer, from its last recorded step.
func (a *Agent) run(ctx context.Context) error {
	a.Calls.Caller, a.Calls.Errors = a.id, programErrors
	a.Calls.Validate, a.Calls.WantsApproval = a.validateInput, a.wantsApproval
	a.log.Watch = a.team.Files.Watch(a.Dirs...)
	var warned sync.Once
	a.log.FilesNotKept = func(problem string) {
		warned.Do(func() {
			a.team.Emit(report.Notice("FILES_NOT_KEPT", "The files of %s cannot be kept, so after a restart a person would be asked whether to start it afresh: %s.", a.id, problem))
		})
	}
	defer a.log.Flush()
	a.resume()
	a.Key = journal.Hash(a.log.Entry.Key(), a.log.Within)
	a.listen()
	a.announce()
	return a.Drive(ctx, a)
}

func (a *Agent) instructions() []string {
	in := prompt.Input{
		HasTools: len(a.tools) > 0, Package: a.team.Package, Workspace: a.env.Root, Cwd: a.env.Cwd,
		Skills: a.skills, Deferred: a.catalog(), Memory: a.memory.news(), Secrets: a.secrets, Now: time.Now(), Redactor: a.team.Mask.Redactor,
	}
	if len(a.builtins) > 0 {
		in.Dir, in.Entries = path.Join(a.env.Cell.Inside().Workspace, a.env.Cwd), files.TopLevel(a.env)
	}
	return prompt.Instructions(in)
}

// Step implements Kind. agentloop decides when the agent is done.
func (a *Agent) Step(ctx context.Context, _ int) (calls []*toolcall.Call, done bool, err error) {
	if a.advertise() {
		a.closeStream() // A spec is fixed for a stream.
	}
	response, err := a.Ask(ctx, func(ctx context.Context, record *journalv1.Record) journal.Stored {
		a.noteSearches(record.GetMessage())
		return a.log.AddStep(ctx, record)
	})
	for _, request := range response.GetToolRequest().GetCalls() {
		calls = append(calls, a.Calls.NewCall(request, a.tools))
	}
	a.log.Open(ctx, calls)
	a.answer = response.GetAnswer()
	if err == nil {
		err = a.validateAnswer(ctx)
	}
	return calls, a.answer != nil, err
}

// AfterCalls implements Kind. It ends the results with the memory's index, if anyone has
// changed the directory. The instructions stay as they are, and so stay cached.
func (a *Agent) AfterCalls(_ []*toolcall.Call, _ []*facts.Outcome, results []*agentloopv1.ToolResult) {
	if index := a.memory.news(); index != "" {
		reminder := "\n\nYour memory has changed. It now holds:\n" + index
		results[len(results)-1].Text += reminder
		a.log.Add(&journalv1.Record{Kind: &journalv1.Record_Value{Value: a.team.Mask.Text(reminder)}})
	}
}
