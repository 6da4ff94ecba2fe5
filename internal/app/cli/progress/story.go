package progress

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// story turns events into lines, and knows what is going on now.
type story struct {
	Options
	status runnerv1.RunStatus
	// resumed is set from the end of a wait to the next status.
	resumed bool
	phase   string
	agents  []*agent // Those at work, oldest first.
	// cutOff holds the calls that earlier attempts left open. A later one ends them, and does not name them again.
	cutOff []*call
	usage  apiv1.Usage
	// effects counts the program's requests and commands.
	effects map[effectGroup]int
	// periods counts, by kind, the lines that many agents may have at once.
	periods        map[string]period
	failedBranches int
	sleepsUntil    time.Time
	// printing is the command whose output the last line was, if any.
	printing outputSource
}

type agent struct {
	id, label string
	text      strings.Builder
	calls     []*call
	// wait says what it waits for, if anything, and model is the last that answered it.
	wait, model string
}

type call struct{ id, tool, subject string }

func (c *call) String() string { return strings.TrimSpace(c.tool + " " + c.subject) }

// tell returns what to print for e, which may be nothing or several lines.
func (s *story) tell(e *runnerv1.Event) string {
	if output := e.GetCommandOutput(); output != nil {
		return s.commandOutput(e.GetAttempt(), output)
	}
	if output, a := e.GetToolOutputDelta(), s.agentOf(e); output != nil && a != nil {
		return s.toolOutput(a, e.GetAttempt(), output)
	}
	text := s.describe(e)
	if text != "" {
		s.printing = outputSource{}
	}
	return text
}

func (s *story) agentOf(e *runnerv1.Event) *agent {
	if i := slices.IndexFunc(s.agents, func(a *agent) bool { return a.id == e.GetAgentId() }); i >= 0 {
		return s.agents[i]
	}
	return nil
}

func (s *story) describe(e *runnerv1.Event) string {
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_RunStatus:
		return s.changed(kind.RunStatus, e.GetAttempt())
	case *runnerv1.Event_Notice:
		return "Note: " + kind.Notice.GetText()
	case *runnerv1.Event_Suspended:
		if wake := kind.Suspended.GetWakeAt(); wake != nil && kind.Suspended.GetReason() == "sleep" && !wake.AsTime().Equal(s.sleepsUntil) {
			s.sleepsUntil = wake.AsTime() // A parked program is woken early, and sleeps the rest.
			return "Sleeping until " + show.Time(wake)
		}
	case *runnerv1.Event_Resumed:
		s.resumed = true
	case *runnerv1.Event_HumanInputRequested:
		if s.Statuses { // Otherwise the command asks it.
			return fmt.Sprintf("Question %s: %s", kind.HumanInputRequested.GetKey(), kind.HumanInputRequested.GetPrompt())
		}
	case *runnerv1.Event_HumanInputResolved:
		if kind.HumanInputResolved.GetAnsweredBy() == "" {
			return "Question " + kind.HumanInputResolved.GetKey() + " timed out"
		}
		if name := kind.HumanInputResolved.GetAnsweredByName(); name != "" {
			return "Question " + kind.HumanInputResolved.GetKey() + " was answered by " + show.Line(name)
		}
		return "Question " + kind.HumanInputResolved.GetKey() + " was answered"
	case *runnerv1.Event_Tagged:
		return "Tagged " + show.Line(kind.Tagged.GetName()+"="+kind.Tagged.GetValue())
	case *runnerv1.Event_ChildStarted:
		return "Started run " + kind.ChildStarted.GetRunId() + " of " + kind.ChildStarted.GetWorkflow()
	case *runnerv1.Event_WorkspacePersistSkipped:
		skipped := kind.WorkspacePersistSkipped
		return "Warning: the workspace was not saved (" + skipped.GetReason() + "): " + fault.FromProto(skipped.GetError()).Error()
	case *runnerv1.Event_Phase:
		s.phase = show.Line(kind.Phase.GetName())
		return "== " + s.phase
	case *runnerv1.Event_BranchFailed:
		return s.branchFailed(kind.BranchFailed)
	case *runnerv1.Event_NodeStarted:
		s.phase = show.Line(kind.NodeStarted.GetPath())
	case *runnerv1.Event_NodeEnded:
		// A failure is told once, by the run's end.
		if kind.NodeEnded.GetError() == nil {
			return "== " + show.Line(kind.NodeEnded.GetPath()) + " is done"
		}
	case *runnerv1.Event_LoopVerified:
		verdict := "passed"
		if !kind.LoopVerified.GetPass() {
			verdict = "failed: " + brief(kind.LoopVerified.GetFeedback())
		}
		return fmt.Sprintf("== %s: iteration %d %s", show.Line(kind.LoopVerified.GetPath()), kind.LoopVerified.GetIteration(), verdict)
	case *runnerv1.Event_ToolProgress:
		return show.Line(kind.ToolProgress.GetPath()) + ": " + brief(kind.ToolProgress.GetMessage())
	case *runnerv1.Event_Output:
		if s.Statuses {
			return "Output: " + kind.Output.GetValueJson()
		}
	case *runnerv1.Event_ArtifactWritten:
		return fmt.Sprintf("Published %s: trestle artifacts get %s", kind.ArtifactWritten.GetName(), kind.ArtifactWritten.GetId())
	case *runnerv1.Event_ProgramOutput:
		if kind.ProgramOutput.GetStream() == "stderr" {
			return "! " + kind.ProgramOutput.GetText()
		}
		return "| " + kind.ProgramOutput.GetText()
	case *runnerv1.Event_Request:
		return s.request(e.GetAttempt(), kind.Request)
	case *runnerv1.Event_Command:
		return s.command(e.GetAttempt(), kind.Command)
	case *runnerv1.Event_EgressDenied:
		denied := kind.EgressDenied
		return show.Line("Refused " + cmp.Or(denied.GetMethod(), "a connection") + " to " + denied.GetHost() + ": " + denied.GetReason())
	case *runnerv1.Event_MessageSent:
		return aboutMessage(e, "has a message from %s, to read before its next model call", kind.MessageSent)
	case *runnerv1.Event_MessageRead:
		return aboutMessage(e, "reads a message from %s: ", kind.MessageRead) + s.messageText(kind.MessageRead.GetText())
	case *runnerv1.Event_MessageDropped:
		return "Warning: " + aboutMessage(e, "never read a message from %s", kind.MessageDropped)
	case *runnerv1.Event_TurnStarted:
		a := &agent{id: e.GetAgentId(), label: show.Line(cmp.Or(e.GetAgentName(), e.GetAgentId()))}
		s.agents = append(s.agents, a)
		if n := kind.TurnStarted.GetRecordedReplies(); n > 0 {
			return fmt.Sprintf("%s: resumed after model call %d", a.label, n)
		}
		return a.label + ": started: " + brief(kind.TurnStarted.GetPrompt())
	}
	if a := s.agentOf(e); a != nil {
		if text := s.tellOf(a, e); text != "" {
			return a.label + ": " + text
		}
	}
	return ""
}

// aboutMessage names the agent by the event, since a parked run's agents are not among those at work.
func aboutMessage(e *runnerv1.Event, format string, m *runnerv1.AgentMessage) string {
	return show.Line(cmp.Or(e.GetAgentName(), e.GetAgentId()) + ": " + fmt.Sprintf(format, m.GetSenderName()))
}

func (s *story) messageText(text string) string {
	if s.Verbose {
		return "\n" + indent(text)
	}
	return brief(text)
}

func (s *story) changed(change *runnerv1.StatusChanged, attempt uint32) string {
	woken := s.resumed
	s.status, s.resumed = change.GetStatus(), false
	var out strings.Builder
	switch why := change.GetError(); {
	case s.status == runnerv1.RunStatus_RUN_STATUS_QUEUED && woken:
		s.endAttempt()
	case s.status == runnerv1.RunStatus_RUN_STATUS_QUEUED && attempt > 0:
		s.endAttempt()
		s.phase = ""
		return fmt.Sprintf("Attempt %d ended, and the run is queued again: %s", attempt, cmp.Or(why.GetMessage(), "its worker handed it back"))
	case s.Statuses && why != nil:
		show.Error(&out, "Run "+show.Enum(s.status)+": "+why.GetCode(), why)
	case s.Statuses:
		return "Run " + show.Enum(s.status)
	}
	return strings.TrimSpace(out.String())
}

func (s *story) endAttempt() {
	for _, a := range s.agents {
		s.cutOff = slices.Concat(a.calls, s.cutOff)
	}
	s.agents = nil
}

func (s *story) tellOf(a *agent, e *runnerv1.Event) string {
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_TextDelta:
		a.text.WriteString(kind.TextDelta.GetText())
	case *runnerv1.Event_TextEnd:
		text := strings.TrimSpace(a.text.String())
		if a.text.Reset(); s.Verbose && text != "" {
			return "says:\n" + indent(text)
		}
	case *runnerv1.Event_TurnReset:
		a.text.Reset()
		a.calls = nil
		return s.sparingly("reset", e, "asks the model again: "+kind.TurnReset.GetReason())
	case *runnerv1.Event_ModelWaitStarted:
		return s.beginWait(a, e, kind.ModelWaitStarted)
	case *runnerv1.Event_ModelWaitEnded:
		a.wait = ""
	case *runnerv1.Event_CompactionEnded:
		if ended := kind.CompactionEnded; ended.GetReclaimed() > 0 {
			return fmt.Sprintf("shortens its conversation from about %d tokens to %d", ended.GetTokens()+ended.GetReclaimed(), ended.GetTokens())
		}
	case *runnerv1.Event_ModelCallEnded:
		used := kind.ModelCallEnded.GetUsage()
		s.usage.ModelCalls += used.GetModelCalls()
		s.usage.UnpricedCalls += used.GetUnpricedCalls()
		s.usage.InputTokens += used.GetInputTokens()
		s.usage.OutputTokens += used.GetOutputTokens()
		s.usage.CostUsd += used.GetCostUsd()
		return s.answered(a, e, kind.ModelCallEnded)
	case *runnerv1.Event_ToolCallStart:
		a.call(kind.ToolCallStart.GetToolCallId()).tool = show.Line(kind.ToolCallStart.GetToolName())
	case *runnerv1.Event_ToolCallInputComplete:
		a.call(kind.ToolCallInputComplete.GetToolCallId()).subject = subject(kind.ToolCallInputComplete.GetInputJson())
	case *runnerv1.Event_ToolCallResult:
		return s.toolResult(s.finish(a, kind.ToolCallResult.GetToolCallId()), kind.ToolCallResult)
	case *runnerv1.Event_ToolCallError:
		return fmt.Sprintf("%s failed: %s", s.finish(a, kind.ToolCallError.GetToolCallId()), brief(kind.ToolCallError.GetError().GetMessage()))
	case *runnerv1.Event_TurnEnded:
		s.agents = slices.DeleteFunc(s.agents, func(other *agent) bool { return other == a })
		end := kind.TurnEnded
		if end.GetReason() != "complete" {
			return "stopped: " + brief(cmp.Or(end.GetError().GetMessage(), end.GetReason()))
		}
		return "done (" + show.Usage(end.GetUsage()) + ")"
	}
	return ""
}

func (s *story) toolResult(c *call, result *runnerv1.ToolCallResult) string {
	line := c.String()
	switch summary := brief(result.GetHumanSummary()); {
	case c.subject != "" && strings.Contains(summary, c.subject):
		line = c.tool + " " + summary
	case summary != "":
		line += ": " + summary
	}
	if s.Verbose && result.GetText() != "" {
		line += "\n" + indent(result.GetText())
	}
	return line
}

func (a *agent) call(id string) *call {
	i := slices.IndexFunc(a.calls, func(c *call) bool { return c.id == id })
	if i < 0 {
		i, a.calls = len(a.calls), append(a.calls, &call{id: id})
	}
	return a.calls[i]
}

func (s *story) finish(a *agent, id string) *call {
	c := a.call(id)
	a.calls = slices.DeleteFunc(a.calls, func(other *call) bool { return other == c })
	if c.tool != "" {
		return c
	}
	if i := slices.IndexFunc(s.cutOff, func(earlier *call) bool { return earlier.id == id }); i >= 0 {
		return s.cutOff[i]
	}
	return c
}

// subject picks the argument that says most about a call.
func subject(inputJSON string) string {
	var input map[string]any
	if json.Unmarshal([]byte(inputJSON), &input) == nil {
		for _, key := range []string{"command", "pattern", "path", "name"} {
			if value, ok := input[key].(string); ok {
				return brief(value)
			}
		}
		if len(input) == 0 {
			return ""
		}
	}
	return brief(inputJSON)
}

func brief(text string) string { return show.Line(show.Clip(strings.TrimSpace(text), 100)) }

func indent(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n    ")
}

const maxAgentsShown = 6

// now lists what is going on, with the totals last.
func (s *story) now() (lines []string) {
	for _, a := range s.agents[:min(len(s.agents), maxAgentsShown)] {
		doing := "thinking"
		if text := strings.TrimSpace(a.text.String()); text != "" {
			doing = brief(text[strings.LastIndexByte(text, '\n')+1:])
		}
		if len(a.calls) > 0 {
			doing = a.calls[0].String()
		}
		if len(a.calls) > 1 {
			doing += fmt.Sprintf(" and %d more", len(a.calls)-1)
		}
		lines = append(lines, a.label+": "+cmp.Or(a.wait, doing))
	}
	if hidden := len(s.agents) - maxAgentsShown; hidden > 0 {
		lines = append(lines, fmt.Sprintf("and %d more agents", hidden))
	}
	waiting := ""
	if n := len(slices.DeleteFunc(slices.Clone(s.agents), func(a *agent) bool { return a.wait == "" })); n > 1 {
		waiting = fmt.Sprintf("%d agents wait for a model", n)
	}
	totals := slices.DeleteFunc([]string{show.Enum(s.status), s.phase, waiting, show.Usage(&s.usage)}, func(part string) bool { return part == "" })
	return append(lines, strings.Join(totals, " · "))
}
