package fakemodel

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Request is a model call, in the same shape on every wire.
type Request struct {
	Wire   Wire
	Body   []byte
	Header http.Header
	// Context ends when the client hangs up.
	Context context.Context

	Model string
	// System is the system prompt's parts, joined by blank lines.
	System string
	// Messages alternate between "user" and "assistant": tool results and the
	// text that follows them are one user message.
	Messages []Message
	// Tools names the tools that the model may call; none if tool_choice is none.
	Tools []string
	// Schema is the JSON Schema of native structured output, if asked for.
	Schema string

	toolBytes int
}

// Message is one turn of the conversation.
type Message struct {
	Role string
	// Text is the turn's text blocks, joined by blank lines.
	Text        string
	ToolCalls   []ToolCall
	ToolResults []ToolResult
	// Media holds attachments, and the files of the results.
	Media []Media
}

// ToolResult answers a ToolCall.
type ToolResult struct {
	CallID string
	// Name is the tool that was called.
	Name string
	Text string
	// IsError is read, on all wires but Anthropic's, from Trestle's "Error: " before the
	// text, which is removed.
	IsError bool
}

// Prompt is the text of the first message.
func (r Request) Prompt() string { return r.Messages[0].Text }

// Last is the newest message, which is always the user's.
func (r Request) Last() Message { return r.Messages[len(r.Messages)-1] }

// Step counts the model's earlier replies in this conversation.
func (r Request) Step() int { return len(r.Messages) / 2 }

// turn returns the message to which content of that role belongs.
func (r *Request) turn(role string) *Message {
	if len(r.Messages) == 0 || r.Last().Role != role {
		r.Messages = append(r.Messages, Message{Role: role})
	}
	return &r.Messages[len(r.Messages)-1]
}

func join(text, more string) string {
	if text == "" || more == "" {
		return text + more
	}
	return text + "\n\n" + more
}

func (m *Message) addResult(result ToolResult) error {
	if m.Text != "" {
		return fmt.Errorf("the result of %s must come before any text", result.CallID)
	}
	m.ToolResults = append(m.ToolResults, result)
	return nil
}

var toolName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (r *Request) addTool(name, description string, schema json.RawMessage) error {
	if !toolName.MatchString(name) || slices.Contains(r.Tools, name) {
		return fmt.Errorf("tools: the name %q is invalid or repeated", name)
	}
	var root struct {
		Type                string
		Properties          map[string]json.RawMessage
		OneOf, AnyOf, AllOf json.RawMessage
	}
	if json.Unmarshal(schema, &root) != nil || root.Type != "object" {
		return fmt.Errorf("tools: the schema of %s must have type object", name)
	}
	if root.OneOf != nil || root.AnyOf != nil || root.AllOf != nil {
		return fmt.Errorf("tools: the schema of %s cannot have oneOf, allOf or anyOf at the top level", name)
	}
	for property := range root.Properties {
		if (r.Wire.Claude() || strings.Contains(r.Model, "claude")) && !claudeProperty.MatchString(property) {
			return fmt.Errorf("tools.%d.custom.input_schema.properties: Property keys should match pattern '%s'", len(r.Tools), claudeProperty)
		}
	}
	r.Tools = append(r.Tools, name)
	r.toolBytes += len(name) + len(description) + len(schema)
	return nil
}

// check applies the rules that all APIs share.
func (r *Request) check(stream bool) error {
	switch {
	case !stream:
		return errors.New("stream: the fake model only streams")
	case r.Model == "":
		return errors.New("model: field required")
	case len(r.Messages) == 0 || r.Messages[0].Role != "user" || r.Last().Role != "user":
		return errors.New("messages: must begin and end with a user message")
	}
	seen := map[string]bool{}
	var open []ToolCall
	for _, m := range r.Messages {
		for i, result := range m.ToolResults {
			at := slices.IndexFunc(open, func(c ToolCall) bool { return c.ID == result.CallID })
			if at < 0 {
				return fmt.Errorf("messages: the result of %q answers no call of the message before", result.CallID)
			}
			m.ToolResults[i].Name = open[at].Name
			open = slices.Delete(open, at, at+1)
		}
		if len(open) > 0 {
			return fmt.Errorf("messages: the call %q has no result in the next message", open[0].ID)
		}
		for _, call := range m.ToolCalls {
			legal := toolName.MatchString(call.Name) || r.Wire == Google && call.Name != ""
			if call.ID == "" || seen[call.ID] || !legal || !isObject([]byte(call.Input)) {
				return fmt.Errorf("messages: the call %q needs a unique id, a legal name and an object as input", call.ID)
			}
			seen[call.ID] = true
		}
		open = slices.Clone(m.ToolCalls)
	}
	if len(open) > 0 {
		return errors.New("messages: only the assistant calls tools")
	}
	return nil
}
