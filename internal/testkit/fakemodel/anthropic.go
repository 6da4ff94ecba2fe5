package fakemodel

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

type anthropicBlock struct {
	mediaFields
	Type, Text, ID, Name string
	Signature            string
	Thinking             blocks
	Input                json.RawMessage
	ToolUseID            string `json:"tool_use_id"`
	IsError              bool   `json:"is_error"`
	Content              blocks
	CacheControl         *struct{} `json:"cache_control"`
}

// blocks is content, for which a string is short for one text block.
type blocks []anthropicBlock

func (b *blocks) UnmarshalJSON(raw []byte) error {
	if raw[0] == '"' {
		*b = blocks{{Type: "text"}}
		return json.Unmarshal(raw, &(*b)[0].Text)
	}
	return json.Unmarshal(raw, (*[]anthropicBlock)(b))
}

func (b blocks) marks() (n int) {
	for _, block := range b {
		if block.CacheControl != nil {
			n++
		}
		n += block.Content.marks()
	}
	return n
}

func (b blocks) text() (text string) {
	for _, block := range b {
		text = join(text, block.Text)
	}
	return text
}

func parseAnthropic(r *Request) error {
	var body struct {
		Model     string
		Stream    bool
		MaxTokens int `json:"max_tokens"`
		System    blocks
		Messages  []struct {
			Role    string
			Content blocks
		}
		Tools []struct {
			Name, Description string
			InputSchema       json.RawMessage `json:"input_schema"`
			CacheControl      *struct{}       `json:"cache_control"`
		}
		ToolChoice   *struct{ Type string } `json:"tool_choice"`
		OutputConfig struct {
			Format struct{ Schema json.RawMessage }
		} `json:"output_config"`
	}
	if err := json.Unmarshal(r.Body, &body); err != nil {
		return err
	}
	if r.Header.Get("Anthropic-Version") == "" || body.MaxTokens < 1 {
		return errors.New("the anthropic-version header and max_tokens are required")
	}
	r.Model, r.System, r.Schema = body.Model, body.System.text(), string(body.OutputConfig.Format.Schema)
	marks := body.System.marks()
	for _, block := range body.System {
		if strings.TrimSpace(block.Text) == "" {
			return errors.New("system: text content blocks must contain non-whitespace text")
		}
	}
	for _, tool := range body.Tools {
		if tool.CacheControl != nil {
			marks++
		}
		if err := r.addTool(tool.Name, tool.Description, tool.InputSchema); err != nil {
			return err
		}
	}
	for i, m := range body.Messages {
		if len(m.Content) == 0 || (m.Role != "user" && m.Role != "assistant") {
			return fmt.Errorf("messages.%d: needs content and the role user or assistant", i)
		}
		marks += m.Content.marks()
		turn := r.turn(m.Role)
		turn.Media = append(turn.Media, m.Content.media()...)
		for _, block := range m.Content {
			if err := turn.addAnthropic(block); err != nil {
				return fmt.Errorf("messages.%d: %w", i, err)
			}
		}
		if len(turn.ToolCalls) > 0 && len(body.Tools) == 0 {
			return errors.New("tools: required when messages hold tool_use blocks")
		}
	}
	if marks > 4 {
		return fmt.Errorf("at most 4 blocks may have cache_control; found %d", marks)
	}
	if body.ToolChoice != nil && len(body.Tools) == 0 {
		return errors.New("tool_choice: only allowed with tools")
	}
	if body.ToolChoice != nil && body.ToolChoice.Type == "none" {
		r.Tools = nil
	}
	return r.check(body.Stream)
}

var toolUseID = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func (m *Message) addAnthropic(b anthropicBlock) error {
	switch b.Type {
	case "text":
		if strings.TrimSpace(b.Text) == "" {
			return errors.New("text content blocks must contain non-whitespace text")
		}
		m.Text = join(m.Text, b.Text)
	case "thinking", "redacted_thinking":
		if b.CacheControl != nil || (b.Type == "thinking" && b.Signature != Signature(b.Thinking.text())) {
			return errors.New("thinking blocks cannot be modified")
		}
	case "image", "document":
	case "tool_use":
		if !toolUseID.MatchString(b.ID) {
			return fmt.Errorf("tool_use.id: %q must match %s", b.ID, toolUseID)
		}
		m.ToolCalls = append(m.ToolCalls, ToolCall{ID: b.ID, Name: b.Name, Input: string(b.Input)})
	case "tool_result":
		if b.IsError && b.Content.text() == "" {
			return errors.New("tool_result: content cannot be empty if is_error is true")
		}
		return m.addResult(ToolResult{CallID: b.ToolUseID, Text: b.Content.text(), IsError: b.IsError})
	default:
		return fmt.Errorf("unknown block type %q", b.Type)
	}
	return nil
}

// Signature is what a thinking block must carry to be accepted.
func Signature(thinking string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(thinking)))
}

func anthropicContent(out events, req Request, r Reply) {
	out.send("message_start", object{"message": object{
		"id": "msg_fake", "type": "message", "role": "assistant", "model": req.Model, "content": []any{},
		"usage": object{
			"input_tokens": r.Usage.Input - r.Usage.CacheRead - r.Usage.CacheWrite, "output_tokens": 1,
			"cache_read_input_tokens": r.Usage.CacheRead, "cache_creation_input_tokens": r.Usage.CacheWrite,
		},
	}})
	out.send("ping", object{})
	index := 0
	block := func(start object, deltaType, field, text string) {
		out.send("content_block_start", object{"index": index, "content_block": start})
		for _, piece := range pieces(text) {
			out.send("content_block_delta", object{"index": index, "delta": object{"type": deltaType, field: piece}})
		}
		if field == "thinking" {
			out.send("content_block_delta", object{"index": index, "delta": object{"type": "signature_delta", "signature": Signature(text)}})
		}
		out.send("content_block_stop", object{"index": index})
		index++
	}
	if r.Reasoning != "" {
		block(object{"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", r.Reasoning)
	}
	if r.Text != "" {
		block(object{"type": "text", "text": ""}, "text_delta", "text", r.Text)
	}
	for _, call := range r.ToolCalls {
		block(object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": object{}}, "input_json_delta", "partial_json", call.Input)
	}
}

func anthropicFinish(out events, _ Request, r Reply) {
	reason := r.reason("end_turn", "tool_use", "max_tokens", "refusal")
	out.send("message_delta", object{"delta": object{"stop_reason": reason}, "usage": object{"output_tokens": r.Usage.Output}})
	out.send("message_stop", object{})
}
