package anthropic

import (
	"cmp"
	"encoding/json"

	"github.com/openai/openai-go/v3/packages/ssestream"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

type usage struct {
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`
}

type event struct {
	Type    string
	Index   int
	Error   any
	Message struct{ Usage usage }
	Usage   usage
	Block   json.RawMessage `json:"content_block"`
	Delta   struct {
		Text, Thinking, Signature string
		PartialJSON               string                       `json:"partial_json"`
		StopReason                string                       `json:"stop_reason"`
		StopDetails               struct{ Explanation string } `json:"stop_details"`
	}
}

var stops = map[string]message.Stop{
	"max_tokens":                    message.StopLength,
	"model_context_window_exceeded": message.StopContext,
	"refusal":                       message.StopRefusal,
	"schema_enforcement_failed":     message.StopSchema,
}

type openBlock struct {
	block
	part *provider.Part
}

type reader struct {
	draft  *provider.Draft
	open   map[int]*openBlock
	begun  bool // a block has begun
	usage  usage
	result provider.Result
}

func read(events ssestream.Decoder, draft *provider.Draft) (provider.Result, error) {
	r := reader{draft: draft, open: map[int]*openBlock{}}
	done := false
	for !done && draft.Err() == nil && events.Next() {
		data := events.Event().Data
		if message.Blank(string(data)) {
			continue
		}
		var e event
		err := json.Unmarshal(data, &e)
		switch e.Type = cmp.Or(e.Type, events.Event().Type); {
		case e.Type == "error" || e.Error != nil:
			return r.result, provider.EventFailure(data)
		case err != nil:
			return r.result, cmp.Or[error](events.Err(), provider.Broken("an event cannot be read: %v", err))
		case e.Type == "message_start" && r.begun, e.Type == "content_block_delta" && r.open[e.Index] == nil:
			return r.result, provider.Broken("the stream's %s is out of order", e.Type)
		}
		r.add(&e)
		done = e.Type == "message_stop"
	}
	switch {
	case draft.Err() != nil:
		return r.result, draft.Err()
	case r.result.Finish == "" || (len(r.open) > 0 && r.result.Cut.Stop == ""):
		return r.result, cmp.Or[error](events.Err(), provider.Broken("the stream ended before the reply did"))
	}
	if u := r.usage; u != (usage{}) {
		r.result.Usage = &apiv1.Usage{
			InputTokens: u.Input + u.CacheRead + u.CacheWrite, OutputTokens: u.Output,
			CacheReadTokens: u.CacheRead, CacheWriteTokens: u.CacheWrite,
		}
	}
	return r.result, nil
}

func (r *reader) add(e *event) {
	b := r.open[e.Index]
	switch {
	case e.Type == "message_start":
		r.usage = e.Message.Usage
	case e.Type == "content_block_start":
		r.open[e.Index], r.begun = r.begin(e.Block), true
	case e.Type == "content_block_delta":
		b.part.Write(e.Delta.Text + e.Delta.Thinking + e.Delta.PartialJSON)
		if r.draft.Count(len(e.Delta.Signature)) {
			b.Signature += e.Delta.Signature
		}
	case e.Type == "content_block_stop" && b != nil:
		delete(r.open, e.Index)
		if b.Signature != "" {
			var k kept
			k.Anthropic.Signature = b.Signature
			b.part.Keep(k)
		}
		if b.part.String() == "" { // a proxy may send the input whole
			b.part.Write(string(b.Input))
		}
	case e.Type == "message_delta":
		// Counts are running totals, and absent ones are unchanged.
		old, u := r.usage, e.Usage
		r.usage = usage{cmp.Or(u.Input, old.Input), cmp.Or(u.Output, old.Output), cmp.Or(u.CacheRead, old.CacheRead), cmp.Or(u.CacheWrite, old.CacheWrite)}
		if reason := e.Delta.StopReason; reason != "" {
			r.result.Finish, r.result.Cut = reason, message.Cut{Stop: stops[reason], Detail: e.Delta.StopDetails.Explanation}
		}
	}
}

func (r *reader) begin(raw json.RawMessage) *openBlock {
	b := &openBlock{}
	_ = json.Unmarshal(raw, &b.block) // a block of an unknown shape is kept whole
	switch b.Type {
	case "text":
		b.part = r.draft.Text()
		b.part.Write(b.Text)
	case "tool_use":
		b.part = r.draft.Call(b.ID, b.Name)
	case "thinking":
		b.part = r.draft.Reasoning()
		if b.Thinking != nil {
			b.part.Write(*b.Thinking)
		}
	default:
		var k kept
		k.Anthropic.Block = raw
		b = &openBlock{part: r.draft.Reasoning()}
		b.part.Keep(k)
	}
	return b
}
