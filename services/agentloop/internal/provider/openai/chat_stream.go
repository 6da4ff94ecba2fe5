package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"

	"github.com/openai/openai-go/v3/packages/ssestream"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

type chunk struct {
	Error   any
	Object  string
	Choices []struct {
		Delta        delta
		FinishReason string `json:"finish_reason"`
		Error        json.RawMessage
		Usage        usage
	}
	Usage usage
}

type usage struct {
	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	Total      int64 `json:"total_tokens"`
	Details    struct {
		Cached  int64 `json:"cached_tokens"`
		Written int64 `json:"cache_write_tokens"`
	} `json:"prompt_tokens_details"`
}

type delta struct {
	Content            content
	Refusal, Reasoning string
	ReasoningContent   *string         `json:"reasoning_content"`
	ReasoningDetails   json.RawMessage `json:"reasoning_details"`
	ToolCalls          []callDelta     `json:"tool_calls"`
	ExtraContent       json.RawMessage `json:"extra_content"`
}

// content is a string or, from Mistral, a list of parts that may hold reasoning.
type content struct {
	text, thinking, signature string
}

func (c *content) UnmarshalJSON(raw []byte) error {
	if raw[0] != '[' {
		return json.Unmarshal(raw, &c.text)
	}
	var parts []struct {
		Text, Signature string
		Thinking        []struct{ Text string }
	}
	err := json.Unmarshal(raw, &parts)
	var text, thinking strings.Builder
	for _, part := range parts {
		text.WriteString(part.Text)
		c.signature = cmp.Or(part.Signature, c.signature)
		for _, thought := range part.Thinking {
			thinking.WriteString(thought.Text)
		}
	}
	c.text, c.thinking = text.String(), thinking.String()
	return err
}

type reader struct {
	draft           *provider.Draft
	text, reasoning *provider.Part
	thinks          bool
	// thinksInParts and signature are as in content.
	thinksInParts bool
	signature     string
	details       details
	refusal       strings.Builder
	extra         json.RawMessage
	calls         []*call
	result        provider.Result
}

func read(events ssestream.Decoder, draft *provider.Draft) (provider.Result, error) {
	r := reader{draft: draft}
	done := false
	// Usage may follow the finish reason.
	for !done && draft.Err() == nil && events.Next() {
		data := bytes.TrimSpace(events.Event().Data)
		if done = string(data) == "[DONE]"; done || len(data) == 0 {
			continue
		}
		var c chunk
		err := json.Unmarshal(data, &c)
		if c.Error != nil || c.Object == "error" || events.Event().Type == "error" {
			return r.result, provider.EventFailure(data)
		}
		if len(c.Choices) > 0 && present(c.Choices[0].Error) {
			return r.result, provider.EventFailure(c.Choices[0].Error)
		}
		if err != nil {
			return r.result, cmp.Or[error](events.Err(), provider.Broken("an event cannot be read: %v", err))
		}
		if r.add(&c); len(r.calls) > provider.MaxBlocks {
			return r.result, provider.TooLarge("the reply has more than %d tool calls", provider.MaxBlocks)
		}
	}
	if draft.Err() == nil && !done && r.result.Finish == "" {
		return r.result, cmp.Or[error](events.Err(), provider.Broken("the stream ended before the reply did"))
	}
	err := r.finish()
	return r.result, cmp.Or(draft.Err(), err)
}

func (r *reader) count(u usage) {
	if u.Prompt > 0 || u.Completion > 0 {
		r.result.Usage = &apiv1.Usage{
			// Some servers count reasoning only in the total.
			InputTokens: u.Prompt, OutputTokens: max(u.Completion, u.Total-u.Prompt),
			CacheReadTokens: u.Details.Cached, CacheWriteTokens: u.Details.Written,
		}
	}
}

func (r *reader) add(c *chunk) {
	if r.count(c.Usage); len(c.Choices) == 0 {
		return
	}
	r.count(c.Choices[0].Usage)
	d := c.Choices[0].Delta
	// A later "stop" must not hide that the reply was cut.
	if reason := c.Choices[0].FinishReason; reason != "" && stopOf(r.result.Finish) == "" {
		r.result.Finish = reason
	}
	if d.ReasoningContent != nil {
		r.thinks, d.Reasoning = true, cmp.Or(*d.ReasoningContent, d.Reasoning)
	}
	if d.Content.thinking != "" {
		r.thinksInParts, d.Reasoning = true, d.Content.thinking
	}
	r.signature = cmp.Or(d.Content.signature, r.signature)
	if r.reasoning == nil && (r.thinks || d.Reasoning != "") {
		r.reasoning = r.draft.Reasoning()
	}
	if d.Reasoning != "" {
		r.reasoning.Write(d.Reasoning)
	}
	if d.Content.text != "" {
		if r.text == nil {
			r.text = r.draft.Text()
		}
		r.text.Write(d.Content.text)
	}
	r.refusal.WriteString(d.Refusal)
	r.draft.Count(len(d.Refusal))
	var fragments []object
	_ = json.Unmarshal(d.ReasoningDetails, &fragments) // most servers send none
	for _, fragment := range fragments {
		r.draft.Count(r.details.add(fragment))
	}
	for _, fragment := range d.ToolCalls {
		r.addCall(fragment)
	}
	if present(d.ExtraContent) && len(r.calls) > 0 && r.calls[len(r.calls)-1].extra == nil {
		r.calls[len(r.calls)-1].extra = d.ExtraContent
	} else if present(d.ExtraContent) {
		r.extra = d.ExtraContent
	}
}

func (r *reader) finish() error {
	r.result.Cut = message.Cut{Stop: stopOf(r.result.Finish), Detail: r.result.Finish, Reasoned: r.thinks}
	if r.refusal.Len() > 0 {
		r.result.Cut.Stop, r.result.Cut.Detail = message.StopRefusal, r.refusal.String()
	}
	if r.result.Cut.Stop == abandoned {
		return gaveUp(r.result.Finish)
	}
	if len(r.calls) > 0 && r.calls[0].extra == nil { // a signature that came ahead of its call
		r.calls[0].extra, r.extra = r.extra, nil
	}
	for _, c := range r.calls {
		if c.part == nil && r.result.Cut.Stop == "" {
			return provider.Broken("a tool call has no name")
		}
		keep := keptFields{ExtraContent: c.extra}
		if len(c.id) > provider.MaxIDBytes || (len(c.id) > maxChatID && c.part != nil && c.part.ID() == c.id) {
			keep.ID = c.id
		}
		if c.part != nil && (keep.ExtraContent != nil || keep.ID != "") {
			c.part.Keep(kept{keep})
		}
	}
	if r.reasoning != nil || r.extra != nil || r.details != nil {
		if r.reasoning == nil {
			r.reasoning = r.draft.Reasoning()
		}
		r.reasoning.Keep(kept{keptFields{
			ReasoningContent: r.thinks, ThinkingPart: r.thinksInParts, Signature: r.signature,
			// OpenRouter's details hold the same reasoning once more.
			Reasoning:        !r.thinks && !r.thinksInParts && r.details == nil,
			ReasoningDetails: r.details.encode(), ExtraContent: r.extra,
		}})
	}
	return nil
}

func present(raw json.RawMessage) bool { return len(raw) > 0 && string(raw) != "null" }
