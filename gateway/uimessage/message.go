package uimessage

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Message is a whole UI message.
type Message struct {
	ID       string   `json:"id"`
	Role     string   `json:"role"`
	Metadata Object   `json:"metadata,omitempty"`
	Parts    []Object `json:"parts"`
	// named holds the parts that later chunks change, by the ID that those give.
	named map[any]Object
}

// UserMessage is what a turn answers.
func UserMessage(turn *runnerv1.Run) *Message {
	var text string
	if json.Unmarshal([]byte(turn.GetInputJson()), &text) != nil {
		text = turn.GetInputJson()
	}
	return &Message{ID: turn.GetId() + "-message", Role: "user", Parts: []Object{{"type": "text", "text": text}}}
}

// History builds the assistant's message of a turn that has ended. follow gives it the turn's events.
func History(turn *runnerv1.Run, follow func(*Reply) error) (*Message, error) {
	m := &Message{ID: turn.GetId(), Role: "assistant", Metadata: Object{}, Parts: []Object{}, named: map[any]Object{}}
	r := NewReply(turn.GetId(), 0, m.apply)
	if err := follow(r); err != nil {
		return nil, err
	}
	r.EndAs(turn)
	for _, part := range m.Parts {
		if text, ok := part["text"].(*strings.Builder); ok {
			part["text"] = text.String()
		}
	}
	return m, nil
}

// EndAs ends the reply as its run says, if its events have not, since they may be kept for less long.
func (r *Reply) EndAs(turn *runnerv1.Run) {
	if r.Ended() {
		return
	}
	r.cursor = max(r.cursor, r.known) + 1
	if turn.GetOutputJson() != "" {
		r.addOutput(turn.GetOutputJson())
	}
	r.setStatus(&runnerv1.StatusChanged{Status: turn.GetStatus(), Error: turn.GetError()})
}

// apply does with a chunk what useChat does.
func (m *Message) apply(chunk Object) {
	switch kind := chunk["type"]; kind {
	case "message-metadata":
		maps.Copy(m.Metadata, chunk["messageMetadata"].(Object))
	case "start-step":
		m.Parts = append(m.Parts, Object{"type": "step-start"})
	case "reset-step":
		for _, part := range slices.Backward(m.Parts) {
			if part["type"] == "step-start" {
				break
			}
			m.Parts = m.Parts[:len(m.Parts)-1]
		}
	case "text-start":
		m.add(chunk["id"], Object{"type": "text", "text": new(strings.Builder), "state": "done"})
	case "text-delta":
		m.named[chunk["id"]]["text"].(*strings.Builder).WriteString(chunk["delta"].(string))
	case "data-output":
		m.Parts = append(m.Parts, chunk)
	case "data-question":
		if part := m.named[chunk["id"]]; part != nil {
			part["data"] = chunk["data"]
		} else {
			m.add(chunk["id"], chunk)
		}
	default:
		m.applyToTool(chunk)
	}
}

func (m *Message) applyToTool(chunk Object) {
	id := chunk["toolCallId"]
	part := m.named[id]
	switch chunk["type"] {
	case "tool-input-available":
		if part == nil {
			part = Object{"type": fmt.Sprint("tool-", chunk["toolName"]), "toolCallId": id, "input": chunk["input"], "providerExecuted": true}
			m.add(id, part)
		}
		part["state"] = "input-available"
	case "tool-approval-request":
		part["state"], part["approval"] = "approval-requested", Object{"id": chunk["approvalId"], "requestReason": chunk["reason"]}
		m.named[chunk["approvalId"]] = part
	case "tool-approval-response":
		part = m.named[chunk["approvalId"]]
		part["state"], part["approval"].(Object)["approved"] = "approval-responded", chunk["approved"]
	case "tool-output-available":
		part["state"], part["output"] = "output-available", chunk["output"]
	case "tool-output-error":
		if part["state"] == "approval-requested" { // The AI SDK's own check refuses a failed call whose approval is open.
			delete(part, "approval")
		}
		part["state"], part["errorText"] = "output-error", chunk["errorText"]
	case "tool-output-denied":
		part["state"] = "output-denied"
	}
}

func (m *Message) add(id any, part Object) {
	m.Parts, m.named[id] = append(m.Parts, part), part
}
