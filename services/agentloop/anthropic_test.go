package agentloop_test

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

const cacheMark = `,"cache_control":{"type":"ephemeral"}`

// blocks is a Messages stream whose blocks each come whole.
func blocks(stop string, content ...string) fakemodel.Reply {
	events := []string{`{"type":"message_start","message":{"usage":{"input_tokens":5}}}`}
	for i, block := range content {
		events = append(events,
			fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, i, block),
			fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, i))
	}
	return chunks(append(events, `{"type":"message_delta","delta":{"stop_reason":"`+stop+`"}}`, `{"type":"message_stop"}`)...)
}

func TestThinkingGoesBackAsItCame(t *testing.T) {
	t.Parallel()
	thinking := func(text string) string {
		return fmt.Sprintf(`{"type":"thinking","thinking":%q,"signature":%q}`, text, fakemodel.Signature(text))
	}
	content := []string{
		thinking(" first <a>\n"), `{"type":"text","text":"so"}`, `{"type":"redacted_thinking","data":"b3BhcXVl"}`,
		`{"type":"tool_use","id":"a","name":"echo","input":{}}`, thinking(""), `{"type":"tool_use","id":"b","name":"echo","input":{"a":1}}`,
	}
	r := serve(t, fakemodel.Anthropic, fakemodel.Sequence(blocks("tool_use", content...), done))
	resumed(t, r)
	contains(t, r.Requests()[1].Body, `{"role":"assistant","content":[`+strings.Join(content, ",")+`]}`)
}

func TestInterruptedCallsAreAnsweredBeforeText(t *testing.T) {
	eachWire(t, func(t *testing.T, wire fakemodel.Wire) {
		call := func(id string) *pb.Block {
			return &pb.Block{Kind: &pb.Block_ToolCall{ToolCall: &pb.ToolCall{Id: id, Name: "echo", InputJson: "{}"}}}
		}
		next := message.User("go on")
		next.Blocks = append(next.Blocks, message.ResultBlock(&pb.ToolResult{CallId: "functions.echo:1", Text: "ok"}))
		r, a := serve(t, wire, always(done)), newAgent()
		a.transcript = append(a.transcript, &pb.Message{Role: pb.Role_ROLE_ASSISTANT, Blocks: []*pb.Block{call("a"), call("functions.echo:1")}}, next)
		a.answers(t, r, "done")
		last := r.Requests()[0].Last()
		contains(t, fmt.Sprint(last.ToolResults), "outcome is unknown. true}", "ok false}")
		equal(t, "text", last.Text, "go on")
	})
}

func TestBlankTextIsNeverSent(t *testing.T) {
	t.Parallel()
	r, a := serve(t, fakemodel.Anthropic, fakemodel.Steps(
		blocks("tool_use", `{"type":"text","text":"\n\n"}`, `{"type":"tool_use","id":"a","name":"echo","input":{}}`),
		blocks("end_turn", `{"type":"text","text":""}`), done)), newAgent()
	a.spec.Instructions = append(a.spec.Instructions, " ")
	a.transcript[0].Blocks = append(a.transcript[0].Blocks, message.TextBlock("\t"))
	a.answers(t, r, "done") // the fake model refuses blank blocks
	contains(t, r.Requests()[0].Body, `"Use <tools>."`+cacheMark, `"Do it."`+cacheMark)
}

func TestCacheMarks(t *testing.T) {
	t.Parallel()
	batch := func(step int) (reply fakemodel.Reply) {
		for i := range 30 {
			reply.ToolCalls = append(reply.ToolCalls, fakemodel.ToolCall{Name: "echo", Input: fmt.Sprintf(`{"n":%d}`, step*100+i)})
		}
		return reply
	}
	r := serve(t, fakemodel.Anthropic, fakemodel.Steps(batch(0), batch(1), batch(2), done))
	newAgent().answers(t, r, "done")
	for i, request := range r.Requests() {
		equal(t, "marks", strings.Count(string(request.Body), cacheMark), min(3+i, 4))
	}
	// The end of the request before, and of this one.
	contains(t, r.Requests()[3].Body, `129}"`+cacheMark, `229}"`+cacheMark)
}

func TestFailedSchemaEnforcementIsDiscardedAndCorrected(t *testing.T) {
	t.Parallel()
	failed := blocks("schema_enforcement_failed", `{"type":"tool_use","id":"a","name":"echo","input":{}}`)
	r := serve(t, fakemodel.Anthropic, fakemodel.Steps(failed, fakemodel.Text(`{"n":1}`)))
	equal(t, "calls run", withSchema().answers(t, r, `{"n":1}`).ran(), "")
	contains(t, r.Requests()[1].Last().Text, "does not fit the schema")
}

func TestAnthropicKeyIsInBothHeaders(t *testing.T) {
	t.Parallel()
	r := serve(t, fakemodel.Anthropic, always(done))
	newAgent().answers(t, r, "done")
	equal(t, "Anthropic-Version", r.Requests()[0].Header.Get("Anthropic-Version"), "2026-10-21")
	equal(t, "X-Api-Key", r.Requests()[0].Header.Get("X-Api-Key"), fakemodel.Key)
	equal(t, "Authorization", r.Requests()[0].Header.Get("Authorization"), "Bearer "+fakemodel.Key)
}
