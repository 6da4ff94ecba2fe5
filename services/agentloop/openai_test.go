package agentloop_test

import (
	"errors"
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func chunks(data ...string) fakemodel.Reply {
	return fakemodel.Reply{Raw: "data: " + strings.Join(data, "\n\ndata: ") + "\n\n"}
}

func delta(fields string) string {
	return `{"choices":[{"delta":{` + fields + `},"finish_reason":""}]}`
}
func calls(list string) string { return delta(`"tool_calls":[` + list + `]`) }
func finish(why string) string { return `{"choices":[{"delta":{},"finish_reason":"` + why + `"}]}` }

const end = "[DONE]"

// resumed runs an agent on a new stream after each reply.
func resumed(t *testing.T, r *replica) *agent {
	t.Helper()
	return newAgent().resumed(t, r)
}

func (a *agent) resumed(t *testing.T, r *replica) *agent {
	t.Helper()
	seen := 0
	a.see = func(*pb.RunAgentResponse) bool { return len(a.replies) == seen }
	for ; ; seen++ {
		if err := a.run(r); !errors.Is(err, errCut) {
			equal(t, "error", err, nil)
			equal(t, "answer", a.answer, "done")
			return a
		}
	}
}

func TestOpenAIDialects(t *testing.T) {
	t.Parallel()
	const (
		whole     = `{"index":0,"id":"a","function":{"name":"echo","arguments":"{}"}}`
		signature = `"extra_content":{"google":{"thought_signature":"c2ln+/=="}}`
	)
	for name, c := range map[string]struct {
		stream    []string
		ran, back string
	}{
		"no index and no id": {[]string{
			calls(`{"id":"","function":{"name":"echo","arguments":"{\"a\""}}`), calls(`{"function":{"arguments":":1}"}}`),
			calls(`{"function":{"name":"echo","arguments":"{\"a\":2}"}}`), finish("tool_calls"),
		}, `echo{"a":1}echo{"a":2};`, `"id":"call_1_2"`},
		"one index for all calls": {[]string{
			calls(whole), calls(`{"index":0,"id":"b","function":{"name":"echo","arguments":"{\"a\":2}"}}`), finish("tool_calls"),
		}, `echo{}echo{"a":2};`, `"tool_call_id":"b"`},
		"interleaved calls": {[]string{
			calls(`{"index":0,"id":"a","function":{"name":"echo"}},{"index":1,"id":"b","function":{"name":"fail","arguments":"{"}}`),
			calls(`{"index":0,"function":{"arguments":"{\"a\":1}"}},{"index":1,"function":{"arguments":"}"}}`), finish("tool_calls"),
		}, `echo{"a":1}fail{};`, `"tool_call_id":"b"`},
		"empty arguments": {[]string{
			calls(`{"index":0,"id":"a","function":{"name":"echo","arguments":""}}`), finish("tool_calls"),
		}, `echo{};`, `"arguments":"{}"`},
		"arguments as an object": {[]string{
			calls(`{"index":0,"id":"a","function":{"name":"echo","arguments":{"z":1,"a":2}}}`), finish("tool_calls"),
		}, `echo{"z":1,"a":2};`, `"arguments":"{\"z\":1,\"a\":2}"`},
		"calls that finish with stop":    {[]string{calls(whole), finish("stop")}, `echo{};`, `"tool_call_id":"a"`},
		"calls with an unknown finish":   {[]string{calls(whole), finish("eos")}, `echo{};`, `"tool_call_id":"a"`},
		"empty finish reasons mid-reply": {[]string{delta(`"content":"a"`), delta(`"content":"b"`), calls(whole), finish("stop")}, `echo{};`, `"content":"ab"`},
		"reasoning goes back": {[]string{
			delta(`"reasoning_content":"h"`), delta(`"reasoning_content":"m"`), calls(whole), finish("tool_calls"),
		}, `echo{};`, `"reasoning_content":"hm"`},
		"Ollama's reasoning goes back": {[]string{delta(`"reasoning":"hm"`), calls(whole), finish("tool_calls")}, `echo{};`, `"reasoning":"hm"`},
		"Mistral's content is a list": {[]string{
			delta(`"content":[{"type":"thinking","thinking":[{"type":"text","text":"h"}]}]`),
			delta(`"content":[{"type":"thinking","thinking":[{"type":"text","text":"m"}],"signature":"s"},{"type":"text","text":"Let "}]`),
			delta(`"content":"me."`), calls(whole), finish("tool_calls"),
		}, `echo{};`, `"content":[{"signature":"s","thinking":[{"text":"hm","type":"text"}],"type":"thinking"},{"text":"Let me.","type":"text"}]`},
		"empty reasoning goes back": {[]string{delta(`"reasoning_content":""`), calls(whole), finish("tool_calls")}, `echo{};`, `"reasoning_content":""`},
		"signature on its call": {[]string{
			calls(`{"id":"a",` + signature + `,"function":{"name":"echo","arguments":"{}"}}`), finish("stop"),
		}, `echo{};`, `"arguments":"{}"},` + signature},
		"a call that is repeated whole": {[]string{calls(whole), calls(whole), finish("tool_calls")}, `echo{};`, `"tool_call_id":"a"`},
		"reasoning details go back joined": {[]string{
			delta(`"reasoning_details":[{"type":"reasoning.text","text":"h","index":0}]`),
			delta(`"reasoning_details":[{"type":"reasoning.text","text":"m","signature":null,"index":0}]`),
			delta(`"reasoning_details":[{"type":"reasoning.text","text":"","signature":"s","index":0},{"type":"reasoning.text","text":"next","index":0}]`),
			delta(`"reasoning_details":[{"type":"reasoning.encrypted","data":"a","index":0},{"type":"reasoning.encrypted","data":"b","index":0}]`),
			calls(whole), finish("tool_calls"),
		}, `echo{};`, `"reasoning_details":[{"index":0,"signature":"s","text":"hm","type":"reasoning.text"},{"index":0,"text":"next","type":"reasoning.text"},` +
			`{"data":"a","index":0,"type":"reasoning.encrypted"},{"data":"b","index":0,"type":"reasoning.encrypted"}]`},
		"signature before its call": {[]string{delta(signature), calls(whole), finish("stop")}, `echo{};`, `"arguments":"{}"},` + signature},
		"signature in a fragment":   {[]string{calls(whole), calls(`{` + signature + `}`), finish("stop")}, `echo{};`, `"arguments":"{}"},` + signature},
		"signature in a delta":      {[]string{calls(whole), delta(signature), finish("stop")}, `echo{};`, `"arguments":"{}"},` + signature},
	} {
		t.Run(name, func(t *testing.T) {
			r := serve(t, fakemodel.OpenAI, fakemodel.Sequence(chunks(append(c.stream, end)...), done))
			equal(t, "calls", resumed(t, r).ran(), c.ran)
			contains(t, r.Requests()[1].Body, c.back)
		})
	}
}

func TestReasoningFieldGoesBackOnAReplyThatWasCut(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.OpenAI, fakemodel.Steps(chunks(delta(`"reasoning_content":"hm"`), finish("length"), end), done))
	resumed(t, r)
	contains(t, r.Requests()[1].Body, `"reasoning_content":""`)
}

func TestOpenAIAnnouncesCallsAndHasNone(t *testing.T) {
	t.Parallel()
	newAgent().answers(t, serve(t, fakemodel.OpenAI, fakemodel.Sequence(chunks(delta(`"content":"done"`), finish("tool_calls"), end))), "done")
	r := serve(t, fakemodel.OpenAI, always(chunks(finish("tool_calls"), end)))
	newAgent().fails(t, r, fault.ProviderError, "empty 3 times")
	equal(t, "calls", len(r.Requests()), 3)
}

func TestOpenAIErrorAfterStatus200(t *testing.T) {
	t.Parallel()
	for body, retried := range map[string]bool{
		`{"error":{"code":502,"message":"upstream says no"}}`:                       true,
		`{"error":"upstream says no"}`:                                              true,
		`{"error":{"code":402,"message":"upstream says no"}}`:                       false,
		`{"error":{"code":"context_length_exceeded","message":"upstream says no"}}`: false,
	} {
		r := serve(t, fakemodel.OpenAI, always(chunks(delta(`"content":"so"`), body, end)), impatient)
		newAgent().fails(t, r, fault.ProviderError, "upstream says no")
		equal(t, "retried after "+body, len(r.Requests()) > 1, retried)
	}
}

func TestOpenAIUsageIsTheLatestTotal(t *testing.T) {
	t.Parallel()
	with := func(chunk, in, out string) string {
		return `{"usage":{"prompt_tokens":` + in + `,"completion_tokens":` + out + `},` + chunk[1:]
	}
	text, none := delta(`"content":"done"`), `{"choices":[]}`
	for name, stream := range map[string][]string{
		"last chunk":    {text, finish("stop"), with(none, "10", "3"), end},
		"finish chunk":  {text, with(finish("stop"), "10", "3")},
		"in the choice": {text, `{"choices":[{"finish_reason":"stop","usage":{"prompt_tokens":10,"completion_tokens":3}}]}`, end},
		"running total": {with(text, "10", "1"), with(finish("stop"), "10", "3"), with(none, "0", "0"), end},
	} {
		r := serve(t, fakemodel.OpenAI, always(chunks(stream...)))
		u := newAgent().answers(t, r, "done").replies[0].GetUsage()
		equal(t, name, [2]int64{u.GetInputTokens(), u.GetOutputTokens()}, [2]int64{10, 3})
		contains(t, r.Requests()[0].Body, `"include_usage":true`)
	}
	r := serve(t, fakemodel.OpenAI, always(chunks(text, finish("stop"), end)))
	equal(t, "unpriced without usage", newAgent().answers(t, r, "done").replies[0].GetUsage().GetUnpricedCalls(), 1)
}

func TestOpenAIFraming(t *testing.T) {
	t.Parallel()
	raw := ": keep-alive\r\n\r\ndata:" + delta(`"content":"done"`) + "\r\n\r\ndata: " + finish("stop")
	newAgent().answers(t, serve(t, fakemodel.OpenAI, fakemodel.Sequence(fakemodel.Reply{Raw: raw})), "done")
}
