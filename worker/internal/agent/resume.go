package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// enlist gives the agent its entry in the journal, and its ID.
func (a *Agent) enlist(scope string) {
	t, call := a.team, a.call
	label := fmt.Sprintf("The agent with the prompt %.60q", a.prompt)
	if a.name != "" {
		label = fmt.Sprintf("The agent %q", a.name)
	}
	a.entry = t.Journal.Open(journal.Call{Kind: journal.Agent, Label: label, Scope: scope, Args: identityOf(call),
		Blind: len(call.GetTools())+len(call.GetMcp()) > 0 && !t.Unrecorded})
	if t.Unrecorded {
		a.entry.Unrecorded()
	} else if a.session != nil {
		a.entry.Spoil(whyAfresh)
	}
	a.family = new(family)
	a.identify(a.entry.Begin().GetAgentNumber())
}

// identityOf returns the arguments by which the journal knows a call.
func identityOf(call *hostv1.AgentCall) *hostv1.AgentCall {
	identity := proto.CloneOf(withoutCredentials(call))
	identity.SchemaJson, identity.IdentityJson = cmp.Or(call.GetIdentityJson(), call.GetSchemaJson()), ""
	for _, tool := range identity.GetTools() {
		tool.InputSchemaJson, tool.IdentityJson = cmp.Or(tool.GetIdentityJson(), tool.GetInputSchemaJson()), ""
	}
	return identity
}

// identify gives the agent the number that it had, or else the next.
func (a *Agent) identify(recorded uint32) {
	if a.number = recorded; recorded == 0 {
		a.number = a.team.Journal.Agents + a.team.hired.Add(1)
	}
	a.id = fmt.Sprintf("agent-%d", a.number)
}

// Answer brings the agent to where earlier attempts left it, and drives it from
// there. Its reply is as from journal.Entry.Do.
func (a *Agent) Answer(ctx context.Context) (*hostv1.Reply, error) {
	defer a.team.running.Add(-1)
	defer a.letGo()
	defer a.entry.Close()
	if err := a.rewind(ctx); err != nil {
		return nil, err
	}
	return a.entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
		disconnect, err := a.connect(ctx)
		if err != nil {
			a.entry.KeepSteps()
			return nil, err
		}
		defer disconnect()
		answer, err := a.Run(ctx)
		a.conclude(err)
		if value, ok := answer.GetKind().(*agentloopv1.Answer_ValueJson); ok {
			return &hostv1.Reply{Kind: &hostv1.Reply_ValueJson{ValueJson: value.ValueJson}}, nil
		}
		return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: answer.GetText()}}, err
	})
}

// resultsAfter collects what was recorded up to the next message.
func resultsAfter(records []journal.Recorded) (results map[string]*agentloopv1.ToolResult, note string) {
	results = map[string]*agentloopv1.ToolResult{}
	for _, record := range records {
		if record.GetMessage() != nil {
			break
		}
		for _, result := range record.GetResults().GetResults() {
			results[result.GetCallId()] = result
		}
		if record.GetValue() != "" {
			note = record.GetValue()
		}
	}
	return results, note
}

// own returns the records of one conversation: a subagent's, or for "" its parent's.
func own(records []journal.Recorded, within string) []journal.Recorded {
	return slices.DeleteFunc(slices.Clone(records), func(r journal.Recorded) bool { return r.GetWithin() != within })
}

// rebuild makes the agent's transcript from the records of its entry.
func (a *Agent) rebuild(records []journal.Recorded) {
	past := own(records, a.within)
	if len(past) > 0 {
		a.begin = cmp.Or(past[0].GetSubagent(), past[0].GetBegin())
	}
	for i, record := range past {
		message := record.GetMessage()
		if message == nil && record.GetCompaction() == nil {
			continue
		}
		a.history = append(a.history, record.Record)
		if message.GetRole() != agentloopv1.Role_ROLE_ASSISTANT {
			continue
		}
		a.replies++
		calls := callsOf(message)
		results, note := resultsAfter(past[i+1:])
		// If results are missing, agentloop asks for the calls again.
		if a.interrupted = results; len(calls) == 0 || len(results) < len(calls) {
			continue
		}
		answer := &agentloopv1.Message{Role: agentloopv1.Role_ROLE_USER}
		for _, call := range calls {
			answer.Blocks = append(answer.Blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_ToolResult{ToolResult: results[call.GetId()]}})
		}
		results[calls[len(calls)-1].GetId()].Text += note
		a.history, a.interrupted = append(a.history, &journalv1.Record{Kind: &journalv1.Record_Message{Message: answer}}), nil
	}
}

// takeUp goes on from the recorded conversation, or begins the record of a new one.
func (a *Agent) takeUp() {
	dirs := []string{a.env.Cwd}
	if a.memory.Memory != nil {
		dirs = append(dirs, a.memory.Dir())
	}
	a.watch = a.team.Files.Watch(dirs...)
	switch {
	case a.begin == nil && a.within == "":
		a.entry.Describe(a.number, a.spec.GetInstructions())
		return
	case a.begin == nil:
		begin := &journalv1.Begin{AgentNumber: a.number, Instructions: slices.Clone(a.spec.GetInstructions())}
		a.team.Mask.Pass(begin)
		a.add(&journalv1.Record{Kind: &journalv1.Record_Subagent{Subagent: begin}})
		return
	}
	// The model saw the files as they were, and its provider has that cached.
	a.spec.Instructions, a.memory.shown = a.begin.GetInstructions(), ""
	for _, record := range a.history {
		a.recall(record)
	}
}

// recall brings a recorded message or compaction into the transcript.
func (a *Agent) recall(record *journalv1.Record) {
	if message := record.GetMessage(); message != nil {
		a.extend(message)
		a.draft.named += len(message.GetBlocks()) + 1
	} else if edit := record.GetCompaction(); edit != nil {
		a.transcript = compaction.Apply(a.transcript, edit)
	}
}

// conclude tells the journal what the agent's end means for others.
func (a *Agent) conclude(failure error) {
	a.committing.Wait()
	if a.changed.Load() {
		a.entry.ChangedFiles()
	}
	// What follows from the transcript alone would only happen again.
	last := a.transcript[len(a.transcript)-1]
	if last.GetRole() == agentloopv1.Role_ROLE_USER && !fault.Is(failure, fault.ProgramError) && !fault.Is(failure, fault.Validation) {
		a.entry.KeepSteps()
	}
}

func callsOf(message *agentloopv1.Message) (calls []*agentloopv1.ToolCall) {
	for _, block := range message.GetBlocks() {
		if call := block.GetToolCall(); call != nil {
			calls = append(calls, call)
		}
	}
	return calls
}
