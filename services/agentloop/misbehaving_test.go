package agentloop_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestHalfAReplyIsNeverTheAnswer(t *testing.T) {
	t.Parallel()
	const (
		start    = `{"type":"message_start"}`
		text     = `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":"half"}}`
		closed   = `{"type":"content_block_stop","index":0}`
		stop     = `{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`
		item     = `{"type":"response.output_item.done","item":{"type":"message","content":[{"text":"half"}]}}`
		gateway  = `{"error":{"message":"upstream died"}}`
		complete = `{"type":"response.completed","response":{%s}}`
	)
	half := delta(`"content":"half"`)
	for name, c := range map[string]struct {
		wire   fakemodel.Wire
		stream []string
		want   string
	}{
		"a filter with its cause":   {fakemodel.Google, []string{half, finish("content_filter: RECITATION"), end}, "refused to answer: content_filter: RECITATION"},
		"a filter by its own name":  {fakemodel.Google, []string{half, finish("SAFETY"), end}, "refused to answer: SAFETY"},
		"a limit in capitals":       {fakemodel.Google, []string{half, finish("MAX_TOKENS"), end}, "output limit"},
		"a malformed call":          {fakemodel.Google, []string{half, finish("function_call_filter: MALFORMED_FUNCTION_CALL"), end}, "malformed 3 times"},
		"a full window":             {fakemodel.OpenAI, []string{half, finish("model_context_window_exceeded"), end}, "context window"},
		"an error, then a stop":     {fakemodel.OpenAI, []string{half, finish("error"), finish("stop"), end}, "gave up"},
		"an error in the choice":    {fakemodel.OpenAI, []string{half, `{"choices":[{"error":{"message":"upstream died"}}]}`, end}, "upstream died"},
		"an error as the chunk":     {fakemodel.OpenAI, []string{half, `{"object":"error","message":"out of memory","code":500}`, end}, "out of memory"},
		"completed, but incomplete": {fakemodel.Responses, []string{item, fmt.Sprintf(complete, `"status":"incomplete"`)}, "output limit"},
		"completed, but failed":     {fakemodel.Responses, []string{item, fmt.Sprintf(complete, `"status":"failed","error":{"message":"no GPU"}`)}, "no GPU"},
		"completed, but cancelled":  {fakemodel.Responses, []string{item, fmt.Sprintf(complete, `"status":"cancelled"`)}, "gave up"},
		"an untyped error in items": {fakemodel.Responses, []string{item, gateway, fmt.Sprintf(complete, "")}, "upstream died"},
		"a delta without its item": {fakemodel.Responses, []string{
			item, `{"type":"response.output_text.delta","output_index":1,"delta":"rest"}`, fmt.Sprintf(complete, ""),
		}, "ended before"},
		"an untyped error in blocks": {fakemodel.Anthropic, []string{start, text, closed, gateway, stop}, "upstream died"},
		"a reply that starts over":   {fakemodel.Anthropic, []string{start, text, start, text, closed, stop}, "out of order"},
		"a delta without its block": {fakemodel.Anthropic, []string{
			start, text, closed, `{"type":"content_block_delta","index":1,"delta":{"text":"rest"}}`, stop,
		}, "out of order"},
	} {
		t.Run(name, func(t *testing.T) {
			newAgent().fails(t, serve(t, c.wire, always(chunks(c.stream...)), impatient), fault.ProviderError, c.want)
		})
	}
}

func TestTheModelHearsOfItsMalformedCall(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Google, fakemodel.Steps(chunks(delta(`"content":"I will look."`), finish("MALFORMED_FUNCTION_CALL"), end), done))
	resumed(t, r)
	requests := r.Requests()
	contains(t, requests[len(requests)-1].Last().Text, "malformed tool call")
}

// The fake model, like the real APIs, refuses a history with such names.
func TestMadeUpToolNamesLeaveAValidHistory(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		for _, name := range []string{"functions.echo", "echo<|channel|>é", strings.Repeat("x", 300)} {
			r := serve(t, wire, fakemodel.Steps(fakemodel.Call(name, "{}"), done))
			equal(t, "what the worker is asked for", newAgent().answers(t, r, "done").ran(), name+"{};")
		}
	})
}

func TestCallIDsFitTheWorker(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		long := "call_1__thought__" + strings.Repeat("c2ln", 100)
		r := serve(t, wire, fakemodel.Steps(fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{
			{ID: long, Name: "echo", Input: "{}"}, {ID: "a\nb", Name: "echo", Input: "{}"}, {ID: "call_1_2", Name: "echo", Input: "{}"},
		}}, done))
		calls := resumed(t, r).batches[0]
		equal(t, "IDs", calls[0].GetId()+" "+calls[1].GetId()+" "+calls[2].GetId(), "call_1_1 call_1_2 call_1_3")
		if wire == fakemodel.OpenAI { // A gateway may carry a signature in the ID.
			equal(t, "the ID that goes back", r.Requests()[1].Last().ToolResults[0].CallID, long)
		}
	})
}

func TestEndlessOutputEndsAtALimit(t *testing.T) {
	t.Parallel()
	piece := strings.Repeat("x", 1<<20)
	var nameless []string
	for i := range 1100 {
		nameless = append(nameless, calls(fmt.Sprintf(`{"index":%d,"id":"a%d"}`, i, i)))
	}
	thrice := func(event string) []string { return slices.Repeat([]string{event}, 3) }
	for name, c := range map[string]struct {
		wire   fakemodel.Wire
		stream []string
	}{
		"calls without names":      {fakemodel.OpenAI, nameless},
		"arguments without a name": {fakemodel.OpenAI, thrice(calls(`{"function":{"arguments":"` + piece + `"}}`))},
		"a refusal":                {fakemodel.OpenAI, thrice(delta(`"refusal":"` + piece + `"`))},
		"reasoning details":        {fakemodel.OpenAI, thrice(delta(`"reasoning_details":[{"data":"` + piece + `"}]`))},
		"a refusal in items":       {fakemodel.Responses, thrice(`{"type":"response.refusal.delta","delta":"` + piece + `"}`)},
		"a signature": {fakemodel.Anthropic, append([]string{`{"type":"content_block_start","content_block":{"type":"thinking"}}`},
			thrice(`{"type":"content_block_delta","delta":{"signature":"`+piece+`"}}`)...)},
		"a call that is forbidden": {fakemodel.OpenAI, append([]string{calls(`{"function":{"name":"echo"}}`)},
			thrice(calls(`{"function":{"arguments":"`+piece+`"}}`))...)},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgent()
			a.spec.MaxIterations = 1
			a.fails(t, serve(t, c.wire, fakemodel.Steps(fakemodel.Call("echo", "{}"), chunks(c.stream...))), fault.ProviderError, "ask for less")
		})
	}
}

// Counted, they would lower a run's total, or overflow it, and so lift its budget.
func TestImpossibleUsageIsUnknown(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		usages := []fakemodel.Usage{{Input: -500, Output: 20}, {Input: math.MaxInt / 2, Output: 1}}
		if !wire.Claude() { // whose stream begins by counting one token
			usages = append(usages, fakemodel.Usage{})
		}
		for _, usage := range usages {
			u := newAgent().answers(t, serve(t, wire, always(fakemodel.Reply{Text: "done", Usage: &usage})), "done").replies[0].GetUsage()
			equal(t, fmt.Sprint("tokens, cost and unpriced calls of ", usage), fmt.Sprint(u.GetInputTokens(), u.GetCostUsd(), u.GetUnpricedCalls()), "0 0 1")
		}
	})
}
