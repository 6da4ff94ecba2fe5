package declarative

import (
	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// messagesOf is a transcript as hooks see it.
func messagesOf(transcript []*agentloopv1.Message) (messages []jsonvalue.Object) {
	for _, m := range transcript {
		var text string
		var calls []*agentloopv1.ToolCall
		for _, block := range m.GetBlocks() {
			if text += block.GetText(); block.GetToolCall() != nil {
				calls = append(calls, block.GetToolCall())
			} else if result := block.GetToolResult(); result != nil {
				messages = append(messages, jsonvalue.Object{"role": "tool", "toolCallId": result.GetCallId(), "content": result.GetText(), "isError": result.GetIsError()})
			}
		}
		if m.GetRole() == agentloopv1.Role_ROLE_ASSISTANT {
			messages = append(messages, jsonvalue.Object{"role": "assistant", "content": text, "toolCalls": callsFor(calls)})
		} else if text != "" {
			messages = append(messages, jsonvalue.Object{"role": "user", "content": text})
		}
	}
	return messages
}

func callsFor(calls []*agentloopv1.ToolCall) []jsonvalue.Object {
	list := []jsonvalue.Object{}
	for _, call := range calls {
		list = append(list, jsonvalue.Object{"id": call.GetId(), "name": call.GetName(), "args": jsonvalue.Parse(call.GetInputJson())})
	}
	return list
}
