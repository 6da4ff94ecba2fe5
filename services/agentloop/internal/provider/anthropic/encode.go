package anthropic

import (
	"encoding/json"
	"fmt"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// block is a content block, in requests and in the stream.
type block struct {
	Type         string          `json:"type"`
	Text         string          `json:"text,omitempty"`
	Thinking     *string         `json:"thinking,omitempty"`
	Signature    string          `json:"signature,omitempty"`
	ID           string          `json:"id,omitempty"`
	Name         string          `json:"name,omitempty"`
	Input        json.RawMessage `json:"input,omitempty"`
	ToolUseID    string          `json:"tool_use_id,omitempty"`
	Content      any             `json:"content,omitempty"`
	Source       any             `json:"source,omitempty"`
	Title        string          `json:"title,omitempty"`
	IsError      bool            `json:"is_error,omitempty"`
	CacheControl *cacheControl   `json:"cache_control,omitempty"`
}

// kept is a transcript block's provider_json.
type kept struct {
	Anthropic struct {
		// Signature belongs to a thinking block.
		Signature string `json:"signature,omitempty"`
		// Block is all of one that we cannot read, such as redacted thinking.
		Block json.RawMessage `json:"block,omitempty"`
	} `json:"anthropic"`
}

func (c *conversation) Append(m *agentloopv1.Message) {
	var content []any
	said := false
	for _, b := range m.GetBlocks() {
		if _, ok := b.GetKind().(*agentloopv1.Block_Reasoning); ok {
			if thought := encodeReasoning(b); thought != nil {
				content = append(content, thought)
			}
		} else if encoded := c.encode(b); encoded != nil {
			content, said = append(content, encoded), true
		}
	}
	if !said {
		content = append(content, block{Type: "text", Text: provider.NoContent})
	}
	role := "user"
	if message.FromModel(m) {
		role, c.refusal = "assistant", nil
	}
	if c.newMark > 0 {
		c.prefix = append(c.prefix, ',')
	}
	c.prefix = fmt.Appendf(c.prefix, `{"role":%q,"content":%s}`, role, provider.Marshal(content))
	if message.FromModel(m) {
		c.oldMark = c.newMark
	} else {
		c.newMark = len(c.prefix) - len("}]}")
	}
}

// encodeReasoning returns nil for reasoning that this API did not write.
func encodeReasoning(b *agentloopv1.Block) any {
	var k kept
	switch err := json.Unmarshal([]byte(b.GetProviderJson()), &k); {
	case err == nil && k.Anthropic.Block != nil:
		return k.Anthropic.Block
	case err == nil && k.Anthropic.Signature != "":
		return block{Type: "thinking", Thinking: new(b.GetReasoning()), Signature: k.Anthropic.Signature}
	}
	return nil
}

func (c *conversation) encode(b *agentloopv1.Block) *block {
	if call := b.GetToolCall(); call != nil {
		return &block{Type: "tool_use", ID: legalID(call.GetId()), Name: provider.Name(call), Input: provider.Arguments(call)}
	}
	if result := b.GetToolResult(); result != nil {
		return &block{Type: "tool_result", ToolUseID: legalID(result.GetCallId()), Content: resultContent(result), IsError: result.GetIsError()}
	}
	if file := b.GetMedia(); file != nil {
		if file.GetUrl() != "" && c.version != "" {
			note := &block{Type: "text"}
			note.Text, c.refusal = provider.Unfetched(file)
			return note
		}
		return encodeMedia(file)
	}
	if message.Blank(b.GetText()) {
		return nil
	}
	return &block{Type: "text", Text: b.GetText()}
}

func resultContent(result *agentloopv1.ToolResult) any {
	text := result.GetText()
	if message.Blank(text) {
		if !result.GetIsError() && len(result.GetMedia()) == 0 {
			return nil
		}
		text = provider.NoContent
	}
	if len(result.GetMedia()) == 0 {
		return text
	}
	content := []*block{{Type: "text", Text: text}}
	for _, file := range result.GetMedia() {
		content = append(content, encodeMedia(file))
	}
	return content
}

func encodeMedia(file *agentloopv1.Media) *block {
	source := map[string]any{"type": "base64", "media_type": file.GetMimeType(), "data": file.GetData()}
	if file.GetUrl() != "" {
		source = map[string]any{"type": "url", "url": file.GetUrl()}
	}
	if file.GetMimeType() == media.PDF {
		return &block{Type: "document", Source: source, Title: file.GetFilename()}
	}
	return &block{Type: "image", Source: source}
}

// legalID respells an ID that another provider made.
func legalID(id string) string {
	if len(id) <= 64 && strings.Trim(id, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-") == "" {
		return id
	}
	return provider.ShortID(id)
}
