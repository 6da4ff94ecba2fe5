package openai

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/openai/openai-go/v3/packages/ssestream"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// itemEvent is an event of the Responses API.
type itemEvent struct {
	Type, Delta string
	Index       int `json:"output_index"`
	Item        outputItem
	Error       any
	Response    struct {
		Status     string
		Error      json.RawMessage
		Incomplete struct{ Reason string } `json:"incomplete_details"`
		Usage      *struct {
			Input   int64 `json:"input_tokens"`
			Output  int64 `json:"output_tokens"`
			Details struct {
				Cached  int64 `json:"cached_tokens"`
				Written int64 `json:"cache_write_tokens"`
			} `json:"input_tokens_details"`
		}
	}
}

type outputItem struct {
	itemFields
	Type, Name, Arguments string
	CallID                string `json:"call_id"`
	Content               []struct{ Text string }
}

type itemReader struct {
	draft   *provider.Draft
	open    map[int]*provider.Part
	refusal strings.Builder
	result  provider.Result
	// afterMove is as in keptItem.
	afterMove bool
}

func readItems(events ssestream.Decoder, draft *provider.Draft, afterMove bool) (provider.Result, error) {
	r := itemReader{draft: draft, afterMove: afterMove, open: map[int]*provider.Part{}}
	for r.result.Finish == "" && draft.Err() == nil && events.Next() {
		data := events.Event().Data
		if message.Blank(string(data)) {
			continue
		}
		var e itemEvent
		if err := json.Unmarshal(data, &e); err != nil {
			return r.result, cmp.Or[error](events.Err(), provider.Broken("an event cannot be read: %v", err))
		}
		switch e.Type = cmp.Or(e.Type, events.Event().Type); {
		case e.Type == "error" || e.Error != nil:
			return r.result, provider.EventFailure(data)
		case present(e.Response.Error):
			return r.result, provider.EventFailure(e.Response.Error)
		case e.Response.Status == "failed" || e.Response.Status == "cancelled":
			return r.result, gaveUp(e.Response.Status)
		}
		r.add(&e)
	}
	if draft.Err() == nil && (r.result.Finish == "" || (len(r.open) > 0 && r.result.Cut.Stop == "")) {
		return r.result, cmp.Or[error](events.Err(), provider.Broken("the stream ended before the reply did"))
	}
	return r.result, draft.Err()
}

func (r *itemReader) add(e *itemEvent) {
	part := r.open[e.Index]
	switch strings.TrimPrefix(e.Type, "response.") {
	case "output_item.added":
		r.open[e.Index] = r.begin(&e.Item)
	case "output_text.delta", "function_call_arguments.delta", "reasoning_summary_text.delta", "reasoning_text.delta":
		if part != nil {
			part.Write(e.Delta)
		} else {
			r.open[e.Index] = nil // the item's end must bring it whole
		}
	case "reasoning_summary_part.added":
		if part != nil && part.String() != "" {
			part.Write("\n\n")
		}
	case "refusal.delta":
		r.refusal.WriteString(e.Delta)
		r.draft.Count(len(e.Delta))
	case "output_item.done":
		if part == nil {
			part = r.begin(&e.Item)
		}
		delete(r.open, e.Index)
		r.endItem(part, &e.Item)
	case "completed", "incomplete":
		// vLLM announces a cut reply as completed.
		if strings.HasSuffix(e.Type, "completed") && e.Response.Status != "incomplete" {
			r.finish(e, "completed", "")
			return
		}
		reason := cmp.Or(e.Response.Incomplete.Reason, "incomplete")
		r.finish(e, reason, cmp.Or(stopOf(reason), message.StopLength))
	}
}

func (r *itemReader) begin(item *outputItem) *provider.Part {
	switch item.Type {
	case "message":
		return r.draft.Text()
	case "function_call":
		return r.draft.Call(item.CallID, item.Name)
	}
	return r.draft.Reasoning()
}

// endItem takes the finished item: only there is the encrypted reasoning whole.
func (r *itemReader) endItem(part *provider.Part, item *outputItem) {
	if part.String() == "" { // a proxy may send no deltas
		part.Write(item.Arguments)
		for _, content := range item.Content {
			part.Write(content.Text)
		}
	}
	if item.Encrypted != "" && !present(item.Summary) {
		item.Summary = json.RawMessage("[]")
	}
	part.Keep(keptItem{item.itemFields, r.afterMove})
}

func (r *itemReader) finish(e *itemEvent, reason string, stop message.Stop) {
	r.result.Finish, r.result.Cut.Stop = reason, stop
	if r.refusal.Len() > 0 {
		r.result.Cut = message.Cut{Stop: message.StopRefusal, Detail: r.refusal.String()}
	}
	if u := e.Response.Usage; u != nil {
		r.result.Usage = &apiv1.Usage{InputTokens: u.Input, OutputTokens: u.Output, CacheReadTokens: u.Details.Cached, CacheWriteTokens: u.Details.Written}
	}
}
