package uimessage

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Request is what useChat posts. Only one message counts, since the server has the history: the last, or the one with approvals.
type Request struct {
	ConversationID string
	// MessageID is the user's message, with Text, or the assistant's, with Approvals.
	MessageID, Text string
	// Regenerate asks for a reply again. Replaced is that reply's ID, if the page names it.
	Regenerate bool
	Replaced   string
	// Approvals holds the answers by their questions' IDs, and Cursor how much of the reply the page has.
	Approvals map[string]bool
	Cursor    int64
}

type postedMessage struct {
	ID, Role string
	Metadata json.RawMessage
	Parts    []struct {
		Type, Text, State string
		Approval          struct {
			ID       string
			Approved bool
		}
	}
}

// ParseRequest refuses by name what a conversation cannot do.
func ParseRequest(body []byte) (*Request, error) {
	var posted struct {
		ID, Trigger, MessageID string
		Messages               []json.RawMessage
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&posted); err != nil {
		return nil, fault.New(fault.Validation, "the request is not one of useChat's: %.200s", err.Error()).
			WithHint("send id, messages, trigger and messageId, and put facts about the user in the conversation's info")
	}
	var last postedMessage
	if len(posted.Messages) == 0 || json.Unmarshal(posted.Messages[len(posted.Messages)-1], &last) != nil {
		return nil, fault.New(fault.Validation, "the request's messages do not end with a UI message")
	}
	// The user may have tried to send another message before they answered.
	for i := len(posted.Messages) - 2; i >= 0 && posted.Trigger == "submit-message" && posted.MessageID != "" && last.ID != posted.MessageID; i-- {
		last = postedMessage{}
		_ = json.Unmarshal(posted.Messages[i], &last) // One that cannot be read is not the one.
	}
	r := &Request{ConversationID: posted.ID, MessageID: last.ID, Regenerate: posted.Trigger == "regenerate-message", Replaced: posted.MessageID}
	switch {
	case !r.Regenerate && posted.Trigger != "submit-message" && posted.Trigger != "":
		return nil, fault.New(fault.Unsupported, "the trigger %.50q is not supported", posted.Trigger)
	case last.Role == "assistant" && !r.Regenerate:
		return r, r.readApprovals(last)
	case last.Role != "user":
		return nil, fault.New(fault.Validation, "the last message has the role %.50q, and must be the user's", last.Role)
	case !r.Regenerate && posted.MessageID != "":
		return nil, fault.New(fault.Unsupported, "a message that has been sent cannot be edited").WithHint("send a new one")
	}
	return r, r.readText(last)
}

func (r *Request) readText(m postedMessage) error {
	var texts []string
	for _, part := range m.Parts {
		if part.Type != "text" {
			return fault.New(fault.Unsupported, "a message's part of the type %.50q is not supported", part.Type).WithHint("send text alone")
		}
		texts = append(texts, part.Text)
	}
	r.Text = strings.Join(texts, "\n\n")
	if strings.TrimSpace(r.Text) == "" {
		return fault.New(fault.Validation, "the message has no text")
	}
	return nil
}

const maxApprovals = 100

func (r *Request) readApprovals(m postedMessage) error {
	r.Approvals = map[string]bool{}
	for _, part := range m.Parts {
		if part.State == "approval-responded" {
			r.Approvals[part.Approval.ID] = part.Approval.Approved
		}
	}
	var metadata struct{ Cursor int64 }
	switch err := json.Unmarshal(m.Metadata, &metadata); {
	case len(r.Approvals) == 0:
		return fault.New(fault.Validation, "the last message is the assistant's, and answers no approval").
			WithHint("send a message of the user's; tools run on the server, so the page adds no output")
	case len(r.Approvals) > maxApprovals:
		return fault.New(fault.LimitExceeded, "a request may answer %d approvals", maxApprovals)
	case err != nil || metadata.Cursor < 1:
		return fault.New(fault.Validation, "the assistant's message has lost its metadata.cursor").WithHint("send it back as it came")
	}
	r.Cursor = metadata.Cursor
	return nil
}
