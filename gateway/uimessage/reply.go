// Package uimessage turns a conversation's turns into the AI SDK's UI messages, which useChat shows.
//
// It reads only the events that a client token is given, and hides nothing itself.
// A reply follows from its turn's events alone, so any replica can go on from any cursor.
package uimessage

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// Object is a chunk of the stream, or a part of a message.
type Object = map[string]any

// Reply is the assistant's message of one turn.
type Reply struct {
	runID string
	emit  func(Object)
	// The client already has the chunks of the events up to known. cursor is that of the event at hand.
	known, cursor int64
	attempt       uint32
	status        runnerv1.RunStatus
	failure       *apiv1.Error

	// A step is one model call. It is sealed once that call is recorded, and can be reset until then.
	steps           int
	sealed, hasText bool
	// speaker is the agent that wrote the step's text, and openTexts the blocks that the client has open.
	speaker   string
	openTexts []string
	// drafted holds, by agent, the calls of a reply that is not recorded yet. running holds the others until they end.
	drafted map[string][]*call
	running map[string]*call
	// approvals holds the calls that wait for the client, and questions its other open questions, by their questions' IDs.
	approvals map[string]*call
	questions map[string]Object
}

type call struct {
	// key is as in the events. id is the page's, and differs even if a model uses its own again.
	key, id, name string
	input         any
	step          int
}

// NewReply returns a reply that emits its start, and then the chunks of the events after the cursor known.
func NewReply(runID string, known int64, emit func(Object)) *Reply {
	emit(Object{"type": "start", "messageId": runID})
	return &Reply{
		runID: runID, emit: emit, known: known, sealed: true,
		drafted: map[string][]*call{}, running: map[string]*call{}, approvals: map[string]*call{}, questions: map[string]Object{},
	}
}

func (r *Reply) send(chunk Object) {
	if r.cursor > r.known {
		r.emit(chunk)
	}
}

// Add takes the turn's next event.
func (r *Reply) Add(e *runnerv1.Event) {
	r.cursor = e.GetCursor()
	if e.GetAttempt() > r.attempt {
		r.attempt = e.GetAttempt()
		r.resetText()
		clear(r.drafted)
	}
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_RunStatus:
		r.setStatus(kind.RunStatus)
	case *runnerv1.Event_Output:
		r.addOutput(kind.Output.GetValueJson())
	case *runnerv1.Event_HumanInputRequested:
		r.ask(e.GetAgentId(), kind.HumanInputRequested)
	case *runnerv1.Event_HumanInputResolved:
		r.resolve(kind.HumanInputResolved)
	case *runnerv1.Event_TextDelta:
		r.speaker = e.GetAgentId()
		r.addText(e.GetAgentId()+":"+kind.TextDelta.GetBlockId(), kind.TextDelta.GetText())
	case *runnerv1.Event_TurnReset:
		if e.GetAgentId() == r.speaker {
			r.resetText()
		}
		delete(r.drafted, e.GetAgentId())
	case *runnerv1.Event_ModelCallEnded:
		if !kind.ModelCallEnded.GetSummary() {
			r.seal(e.GetAgentId())
		}
	default:
		r.addToolEvent(e)
	}
}

// Cursor is that of the last event.
func (r *Reply) Cursor() int64 { return r.cursor }

// Ended reports whether the turn has.
func (r *Reply) Ended() bool {
	return r.status == runnerv1.RunStatus_RUN_STATUS_COMPLETED || r.status == runnerv1.RunStatus_RUN_STATUS_FAILED ||
		r.status == runnerv1.RunStatus_RUN_STATUS_CANCELLED
}

// NeedsApproval reports whether the turn only waits, and an approval of the client's other than those given is due.
// The stream must end then, since useChat sends an approval only between streams.
func (r *Reply) NeedsApproval(given map[string]bool) bool {
	if r.status != runnerv1.RunStatus_RUN_STATUS_AWAITING_INPUT {
		return false
	}
	for id := range r.approvals {
		if _, answered := given[id]; !answered {
			return true
		}
	}
	return false
}

// Finish emits the stream's last chunks.
func (r *Reply) Finish() {
	switch r.status {
	case runnerv1.RunStatus_RUN_STATUS_FAILED:
		r.emit(Object{"type": "error", "errorText": fmt.Sprintf("%s: the turn %s failed", r.failure.GetCode(), r.runID)})
	case runnerv1.RunStatus_RUN_STATUS_CANCELLED:
		r.emit(Object{"type": "abort", "reason": "the turn was cancelled"})
	case runnerv1.RunStatus_RUN_STATUS_COMPLETED:
		r.emit(Object{"type": "finish", "finishReason": "stop"})
	default:
		r.emit(Object{"type": "finish", "finishReason": "tool-calls"})
	}
}

// sendMetadata tells the client how far it is. It comes back with an approval.
func (r *Reply) sendMetadata() {
	metadata := Object{"cursor": r.cursor, "status": strings.ToLower(strings.TrimPrefix(r.status.String(), "RUN_STATUS_"))}
	if r.Ended() && r.failure != nil {
		metadata["errorCode"] = r.failure.GetCode()
	}
	r.send(Object{"type": "message-metadata", "messageMetadata": metadata})
}

func (r *Reply) setStatus(changed *runnerv1.StatusChanged) {
	r.status, r.failure = changed.GetStatus(), changed.GetError()
	if r.Ended() {
		r.endTexts()
		for _, id := range slices.Sorted(maps.Keys(r.running)) {
			r.endCall(id, Object{"type": "tool-output-error", "errorText": "the turn ended before the call did"})
		}
		for _, id := range slices.Sorted(maps.Keys(r.questions)) {
			r.resolve(&runnerv1.HumanInputResolved{RequestId: id})
		}
		if r.steps > 0 {
			r.send(Object{"type": "finish-step"})
		}
	}
	r.sendMetadata()
}

func (r *Reply) openStep() {
	if !r.sealed {
		return
	}
	if r.steps > 0 {
		r.send(Object{"type": "finish-step"})
	}
	r.send(Object{"type": "start-step"})
	r.steps, r.sealed, r.hasText = r.steps+1, false, false
}

func (r *Reply) addText(id, text string) {
	r.openStep()
	r.hasText = true
	if r.cursor > r.known && !slices.Contains(r.openTexts, id) {
		r.openTexts = append(r.openTexts, id)
		r.send(Object{"type": "text-start", "id": id})
	}
	r.send(Object{"type": "text-delta", "id": id, "delta": text})
}

func (r *Reply) endTexts() {
	for _, id := range r.openTexts {
		r.send(Object{"type": "text-end", "id": id})
	}
	r.openTexts = nil
}

// resetText takes back a reply that was cut off, which the model writes again.
func (r *Reply) resetText() {
	if !r.sealed && r.hasText {
		r.openTexts, r.hasText = nil, false
		r.send(Object{"type": "reset-step"})
	}
}

// seal ends the step with the calls of an agent's reply, which is now recorded.
func (r *Reply) seal(agentID string) {
	r.endTexts()
	for _, c := range r.drafted[agentID] {
		if len(r.running) == 0 { // Agents that work side by side share a step, as useChat looks for open calls only in the last.
			r.openStep()
		}
		r.running[c.key], c.step = c, r.steps
		r.sendInput(c)
	}
	delete(r.drafted, agentID)
	r.sealed, r.hasText = true, r.hasText && len(r.running) == 0 // Words before a call are not the answer.
}

// addOutput shows the turn's reply, unless it has been streamed.
func (r *Reply) addOutput(valueJSON string) {
	var text *string
	switch err := json.Unmarshal([]byte(valueJSON), &text); {
	case r.hasText:
	case err != nil:
		r.send(Object{"type": "data-output", "data": json.RawMessage(valueJSON)})
	case text != nil && *text != "":
		r.addText("output", *text)
		r.endTexts()
	}
}

func (r *Reply) ask(agentID string, asked *runnerv1.HumanInputRequested) {
	id := asked.GetRequestId()
	if c := r.running[callKey(agentID, asked.GetToolCallId())]; c != nil {
		r.approvals[id] = c
		r.send(Object{"type": "tool-approval-request", "approvalId": id, "toolCallId": c.id, "reason": asked.GetPrompt()})
		r.sendMetadata()
		return
	}
	r.questions[id] = Object{"runId": r.runID, "key": asked.GetKey(), "prompt": asked.GetPrompt(), "input": valueOf(asked.GetInputJson()), "open": true}
	r.send(Object{"type": "data-question", "id": id, "data": r.questions[id]})
}

func (r *Reply) resolve(resolved *runnerv1.HumanInputResolved) {
	id, answer := resolved.GetRequestId(), resolved.GetAnswerJson()
	if asked := maps.Clone(r.questions[id]); asked != nil {
		delete(r.questions, id)
		asked["open"] = false
		if answer != "" {
			asked["answer"] = valueOf(answer)
		}
		r.send(Object{"type": "data-question", "id": id, "data": asked})
	}
	c := r.approvals[id]
	if c == nil {
		return
	}
	delete(r.approvals, id)
	r.send(Object{"type": "tool-approval-response", "approvalId": id, "approved": question.Approved(answer)})
	if !question.Approved(answer) {
		r.endCall(c.key, Object{"type": "tool-output-denied"})
	} else if c.step == r.steps {
		r.sendInput(c) // Or the part would still read as an answer that has to be sent.
	}
}

// valueOf gives JSON text as its value, and any other text as a string.
func valueOf(text string) any {
	if json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	return text
}
