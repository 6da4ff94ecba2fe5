package uimessage

import (
	"fmt"
	"maps"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// callKey names a call among those that are open. A model's own ID does so only within its agent.
func callKey(agentID, id string) string { return agentID + ":" + id }

func (r *Reply) addToolEvent(e *runnerv1.Event) {
	agentID := e.GetAgentId()
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_ToolCallStart:
		if start := kind.ToolCallStart; start.GetParentToolCallId() == "" {
			r.drafted[agentID] = append(r.drafted[agentID], &call{
				key: callKey(agentID, start.GetToolCallId()), id: fmt.Sprint("call-", r.cursor), name: start.GetToolName(), input: Object{},
			})
		}
	case *runnerv1.Event_ToolCallInputComplete:
		for _, c := range r.drafted[agentID] {
			if c.key == callKey(agentID, kind.ToolCallInputComplete.GetToolCallId()) {
				c.input = valueOf(kind.ToolCallInputComplete.GetInputJson())
			}
		}
	case *runnerv1.Event_ToolCallResult:
		chunk := Object{"type": "tool-output-available", "output": nil}
		if text := kind.ToolCallResult.GetText(); text != "" {
			chunk["output"] = valueOf(text)
		}
		r.endCall(callKey(agentID, kind.ToolCallResult.GetToolCallId()), chunk)
	case *runnerv1.Event_ToolCallError:
		failure := kind.ToolCallError.GetError()
		chunk := Object{"type": "tool-output-error", "errorText": failure.GetCode() + ": " + failure.GetMessage()}
		r.endCall(callKey(agentID, kind.ToolCallError.GetToolCallId()), chunk)
	}
}

// sendInput marks the call as the provider's, so that the page does not try to run it.
func (r *Reply) sendInput(c *call) {
	r.send(Object{"type": "tool-input-available", "toolCallId": c.id, "toolName": c.name, "input": c.input, "providerExecuted": true})
}

func (r *Reply) endCall(key string, chunk Object) {
	c := r.running[key]
	if c == nil {
		return
	}
	delete(r.running, key)
	maps.DeleteFunc(r.approvals, func(_ string, waiting *call) bool { return waiting == c })
	chunk["toolCallId"] = c.id
	r.send(chunk)
}
