package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
)

// modelEnv routes agents to a model on loopback. Its window leaves room for the longest agent.
func modelEnv(url string) map[string]string {
	return map[string]string{
		"TRESTLE_MODEL": "anthropic/instant", "ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none-needed", "TRESTLE_MODEL_CONTEXT_WINDOW": "2000000",
	}
}

// reply writes Anthropic's wire. The tests' model parses and checks each
// request, and would so raise the floor that it is part of.
type reply struct{ http.ResponseWriter }

func (r reply) event(kind, members string) {
	_, _ = fmt.Fprintf(r, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, members)
}

func (r reply) begin(block string) {
	r.Header().Set("Content-Type", "text/event-stream")
	r.event("message_start", `,"message":{"id":"m","role":"assistant","content":[],"usage":{"input_tokens":100,"output_tokens":1}}`)
	r.event("content_block_start", `,"index":0,"content_block":`+block)
}

func (r reply) beginText() { r.begin(`{"type":"text","text":""}`) }

func (r reply) text(piece string) {
	r.event("content_block_delta", fmt.Sprintf(`,"index":0,"delta":{"type":"text_delta","text":%q}`, piece))
}

func (r reply) end(reason string) {
	r.event("content_block_stop", `,"index":0`)
	r.event("message_delta", fmt.Sprintf(`,"delta":{"stop_reason":%q},"usage":{"output_tokens":20}`, reason))
	r.event("message_stop", "")
}

func (r reply) answer() {
	r.beginText()
	r.text("done")
	r.end("end_turn")
}

func (r reply) read(file int) {
	r.begin(fmt.Sprintf(`{"type":"tool_use","id":"call_%d","name":"read","input":{}}`, file))
	r.event("content_block_delta", fmt.Sprintf(`,"index":0,"delta":{"type":"input_json_delta","partial_json":"{\"path\":\"file-%d\"}"}`, file))
	r.end("tool_use")
}

// body reads a request with one allocation.
func body(req *http.Request) []byte {
	data := make([]byte, max(req.ContentLength, 0))
	n, _ := io.ReadFull(req.Body, data) // What is missing fails the benchmark's own checks.
	return data[:n]
}

func stepOf(request []byte) int { return bytes.Count(request, []byte(`"tool_result"`)) }
