package agent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
)

// openEntry gives the agent its entry in the journal, and its ID.
func (a *Agent) openEntry(scope, line string) {
	t, call := a.team, a.call
	a.scope, a.label = scope, fmt.Sprintf("The agent with the prompt %.60q", a.Prompt)
	if a.Name != "" {
		a.label = fmt.Sprintf("The agent %q", a.Name)
	}
	entry := t.Journal.Open(journal.Call{Kind: journal.Agent, Name: a.Name, Label: a.label, Scope: scope, Line: line,
		Args:  identityOf(call, t.Tools.Cell.Inside().Package()),
		Blind: len(call.GetTools())+len(call.GetMcp()) > 0 && !t.Unrecorded})
	if t.Unrecorded {
		entry.Unrecorded()
	} else if a.session != nil {
		entry.Spoil(whyAfresh)
	}
	a.log.Entry, a.log.Files = entry, new(toolcall.AgentFiles)
	a.number = a.Identify(entry.Begin().GetAgentNumber())
}

// keyedPackageDir stands in a key for the package's directory, which without bubblewrap differs
// between attempts. It is the one under bubblewrap, so that those keys stay as they were.
const keyedPackageDir = "/opt/trestle/package"

// identityOf returns the arguments by which the journal knows a call: all but those that differ between attempts.
func identityOf(call *hostv1.AgentCall, packageDir string) *hostv1.AgentCall {
	identity := proto.CloneOf(call)
	if identity.GetSessionId() != "" {
		identity.SessionId = "any"
	}
	identity.Approval = nil // A version that asks about more or less keeps the work so far.
	identity.HasValidator = false
	for _, server := range identity.GetMcp() {
		server.Headers, server.Env = nil, nil
		server.Command = strings.ReplaceAll(server.GetCommand(), packageDir, keyedPackageDir)
		for i, arg := range server.GetArgs() {
			server.Args[i] = strings.ReplaceAll(arg, packageDir, keyedPackageDir)
		}
	}
	identity.SchemaJson, identity.IdentityJson = cmp.Or(call.GetIdentityJson(), call.GetSchemaJson()), ""
	for _, tool := range identity.GetTools() {
		tool.InputSchemaJson, tool.IdentityJson = cmp.Or(tool.GetIdentityJson(), tool.GetInputSchemaJson()), ""
		tool.HasValidator = false
	}
	return identity
}

// past returns what earlier attempts recorded of this agent, less its parent and its subagents, and how it began.
func (a *Agent) past() (records []journal.Recorded, begin *journalv1.Begin) {
	records = slices.DeleteFunc(slices.Clone(a.log.Entry.Past()), func(r journal.Recorded) bool { return r.GetWithin() != a.log.Within })
	if len(records) == 0 {
		return nil, nil
	}
	return records, cmp.Or(records[0].GetSubagent(), records[0].GetBegin())
}

// resume rebuilds the conversation from its records, or begins the record of a new one.
func (a *Agent) resume() {
	past, begin := a.past()
	if begin == nil {
		a.Spec.Instructions = a.instructions()
		if a.Parent == nil {
			a.log.Entry.Describe(a.number, a.Spec.GetInstructions())
			a.log.Entry.NoteWritingTools(a.writingTools())
			return
		}
		begin = &journalv1.Begin{AgentNumber: a.number, Instructions: slices.Clone(a.Spec.GetInstructions())}
		a.team.Mask.Pass(begin)
		a.log.Add(&journalv1.Record{Kind: &journalv1.Record_Subagent{Subagent: begin}})
		return
	}
	// The model saw the files as they were, and its provider has that cached.
	a.Spec.Instructions = begin.GetInstructions()
	for i, record := range past {
		a.Recall(record.Record)
		a.noteSearches(record.GetMessage())
		if record.GetMessage().GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
			a.recallResults(callsOf(record.GetMessage()), past[i+1:])
			a.holdForkedCalls(record, past[i+1:])
		}
	}
}

// recallResults adds a reply's results to the transcript, from the records that follow it.
// If some are missing, agentloop will ask for the calls again.
func (a *Agent) recallResults(calls []*agentloopv1.ToolCall, following []journal.Recorded) {
	recorded, reminder := map[string]*agentloopv1.ToolResult{}, ""
	for _, record := range following {
		if record.GetMessage() != nil {
			break
		}
		for _, result := range record.GetResults().GetResults() {
			recorded[result.GetCallId()] = result
		}
		reminder = cmp.Or(record.GetValue(), reminder)
	}
	a.log.Interrupted, a.log.Held = recorded, toolcall.HeldCalls(a.log.Within, following)
	if len(calls) == 0 || len(recorded) < len(calls) {
		return
	}
	var results []*agentloopv1.ToolResult
	for _, call := range calls {
		results = append(results, recorded[call.GetId()])
	}
	results[len(results)-1].Text += reminder
	a.Recall(&journalv1.Record{Kind: &journalv1.Record_Message{Message: resultsMessage(results)}})
	a.log.Interrupted, a.log.Held = nil, nil
}
