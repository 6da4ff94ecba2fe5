// Package clientview decides what a client token is shown.
//
// Each function builds its answer from nothing, and copies what it names. So a
// field or a kind of event that is added later stays hidden until it is added here.
// Each takes a nil client for any other caller, who is shown everything.
package clientview

import (
	"slices"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// Run has a run's input only if that is a message of the client's own conversation.
func Run(client *authv1.ClientHolder, r *runnerv1.Run) *runnerv1.Run {
	if client == nil {
		return r
	}
	shown := &runnerv1.Run{
		Id: r.GetId(), Status: r.GetStatus(), Workflow: r.GetWorkflow(), OutputJson: r.GetOutputJson(), Error: codeOnly(r.GetError()),
		CreateTime: r.GetCreateTime(), StartTime: r.GetStartTime(), EndTime: r.GetEndTime(),
	}
	if r.GetSessionId() == client.GetScopeId() {
		shown.SessionId, shown.InputJson = r.GetSessionId(), r.GetInputJson()
	}
	return shown
}

// Session leaves out its info and its tools.
func Session(client *authv1.ClientHolder, s *runnerv1.Session) *runnerv1.Session {
	if client == nil {
		return s
	}
	return &runnerv1.Session{Id: s.GetId(), Workflow: s.GetWorkflow(), Turns: s.GetTurns(), LastRunId: s.GetLastRunId(), CreateTime: s.GetCreateTime()}
}

// Gates keeps the questions that a run itself puts to its client.
func Gates(client *authv1.ClientHolder, runID string, gates []*runnerv1.Gate) (shown []*runnerv1.Gate) {
	if client == nil {
		return gates
	}
	for _, g := range gates {
		if g.GetRunId() == runID && question.ForClient(g) {
			shown = append(shown, &runnerv1.Gate{
				Id: g.GetId(), RunId: runID, Workflow: g.GetWorkflow(), Key: g.GetKey(), Prompt: g.GetPrompt(), InputJson: g.GetInputJson(),
				Assignees: []string{question.Client}, CreateTime: g.GetCreateTime(), ExpireTime: g.GetExpireTime(),
				AgentId: g.GetAgentId(), ToolCallId: g.GetToolCallId(),
			})
		}
	}
	return shown
}

// Events may reuse its argument's memory.
func Events(client *authv1.ClientHolder, events []*runnerv1.Event) []*runnerv1.Event {
	if client == nil {
		return events
	}
	for i, e := range events {
		events[i] = &runnerv1.Event{
			RunId: e.GetRunId(), Cursor: e.GetCursor(), Time: e.GetTime(), Channel: e.GetChannel(), Attempt: e.GetAttempt(),
			AgentId: e.GetAgentId(), AgentName: e.GetAgentName(), ForClient: e.GetForClient(),
		}
		copyRunKind(events[i], e)
		if e.GetForClient() {
			copyMarkedKind(events[i], e, client.GetShowTools())
		}
	}
	return slices.DeleteFunc(events, func(e *runnerv1.Event) bool { return e.GetKind() == nil })
}

// copyRunKind copies what a client sees of every run.
func copyRunKind(to, from *runnerv1.Event) {
	switch kind := from.GetKind().(type) {
	case *runnerv1.Event_RunStatus:
		to.Kind = &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{
			Status: kind.RunStatus.GetStatus(), Error: codeOnly(kind.RunStatus.GetError()),
		}}
	case *runnerv1.Event_Phase, *runnerv1.Event_Output:
		to.Kind = kind
	}
}

// copyMarkedKind copies what a client sees of an agent or a question that is for it.
func copyMarkedKind(to, from *runnerv1.Event, showTools bool) {
	switch kind := from.GetKind().(type) {
	case *runnerv1.Event_HumanInputRequested, *runnerv1.Event_TextStart, *runnerv1.Event_TextDelta, *runnerv1.Event_TextEnd,
		*runnerv1.Event_ToolCallStart, *runnerv1.Event_ToolCallExecuting:
		to.Kind = kind
	case *runnerv1.Event_HumanInputResolved:
		resolved := kind.HumanInputResolved
		to.Kind = &runnerv1.Event_HumanInputResolved{HumanInputResolved: &runnerv1.HumanInputResolved{
			RequestId: resolved.GetRequestId(), Key: resolved.GetKey(), AnswerJson: resolved.GetAnswerJson(),
		}}
	case *runnerv1.Event_TurnStarted:
		to.Kind = &runnerv1.Event_TurnStarted{TurnStarted: &runnerv1.TurnStarted{}}
	case *runnerv1.Event_TurnEnded:
		to.Kind = &runnerv1.Event_TurnEnded{TurnEnded: &runnerv1.TurnEnded{Reason: kind.TurnEnded.GetReason()}}
	case *runnerv1.Event_TurnReset:
		to.Kind = &runnerv1.Event_TurnReset{TurnReset: &runnerv1.TurnReset{}}
	case *runnerv1.Event_ModelCallEnded:
		to.Kind = &runnerv1.Event_ModelCallEnded{ModelCallEnded: &runnerv1.ModelCallEnded{Summary: kind.ModelCallEnded.GetSummary()}}
	case *runnerv1.Event_ToolCallInputComplete, *runnerv1.Event_ToolCallInputDelta, *runnerv1.Event_ToolOutputDelta:
		if showTools {
			to.Kind = kind
		}
	case *runnerv1.Event_ToolCallResult:
		to.Kind = &runnerv1.Event_ToolCallResult{ToolCallResult: &runnerv1.ToolCallResult{ToolCallId: kind.ToolCallResult.GetToolCallId()}}
		if showTools {
			to.Kind = kind
		}
	case *runnerv1.Event_ToolCallError:
		failed := &runnerv1.ToolCallError{ToolCallId: kind.ToolCallError.GetToolCallId(), Error: codeOnly(kind.ToolCallError.GetError())}
		if showTools && failed.GetError() != nil {
			failed.Error.Message = kind.ToolCallError.GetError().GetMessage()
		}
		to.Kind = &runnerv1.Event_ToolCallError{ToolCallError: failed}
	}
}

// codeOnly drops an error's text, which may quote a prompt, a response or a stack.
func codeOnly(e *apiv1.Error) *apiv1.Error {
	if e == nil {
		return nil
	}
	return &apiv1.Error{Code: e.GetCode(), Message: "it did not succeed, and a client token is not told why"}
}
