package fakemodel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
)

// Reply is what the model says, or how it fails.
type Reply struct {
	Reasoning string
	Text      string
	ToolCalls []ToolCall
	// Usage defaults to 100 tokens in and 20 out, or to a true count if the server has a window.
	Usage *Usage
	// Stop defaults to a normal end.
	Stop Stop

	// Status, if set, fails the request with that HTTP status and Error.
	Status int
	// Error is the message of a Status or of BreakError.
	Error string
	// Code is the error's code, on OpenAI's wires.
	Code string
	// Header is added to the response.
	Header http.Header
	// Break ends the stream badly, after the content and before the finish.
	Break Break
	// Hold, if set, keeps the reply open after its content, until it is closed.
	Hold <-chan struct{}
	// Raw, if set, is sent as the whole event stream, or as a Status's body.
	Raw string
}

// ToolCall is the model's request for a tool.
type ToolCall struct {
	// ID is made up if empty.
	ID   string
	Name string
	// Input is JSON text, sent as it is.
	Input string
}

// Usage counts tokens. Input includes the cached ones. Only the Anthropic wire
// reports CacheWrite.
type Usage struct{ Input, Output, CacheRead, CacheWrite int }

// Stop is why a reply ended early.
type Stop int

// The reasons for an early end.
const (
	StopLength Stop = iota + 1
	StopRefusal
)

// Break is a way for a stream to fail after status 200.
type Break int

// The ways to fail.
const (
	// BreakClose ends the response.
	BreakClose Break = iota + 1
	// BreakError sends an overload error as an event.
	BreakError
	// BreakHang goes silent until the client hangs up.
	BreakHang
)

// Text is a reply of prose.
func Text(text string) Reply { return Reply{Text: text} }

// Call is a reply with one tool call.
func Call(name, inputJSON string) Reply {
	return Reply{ToolCalls: []ToolCall{{Name: name, Input: inputJSON}}}
}

type object = map[string]any

// events writes server-sent events, each flushed by itself.
type events struct {
	w    http.ResponseWriter
	wire Wire
}

func (e events) raw(text string) {
	_, _ = io.WriteString(e.w, text) // the client may hang up
	e.w.(http.Flusher).Flush()
}

func (e events) send(name string, data object) {
	if e.wire == Bedrock {
		data["type"] = name
		e.raw(frame(name, data))
		return
	}
	if name != "" {
		data["type"], name = name, "event: "+name+"\n"
	}
	encoded, _ := json.Marshal(data) // only strings and numbers
	e.raw(fmt.Sprintf("%sdata: %s\n\n", name, encoded))
}

func (r Reply) write(w http.ResponseWriter, req Request, serial int) {
	w.Header().Set("Content-Type", "text/event-stream")
	if r.Status != 0 {
		w.Header().Set("Content-Type", "application/json")
	} else if req.Wire == Bedrock {
		w.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
	}
	maps.Copy(w.Header(), r.Header)
	if r.Status != 0 {
		w.WriteHeader(r.Status)
		body, _ := json.Marshal(errorBody(req.Wire, r.Status, r.Code, r.Error)) // only strings
		if req.Wire == Google {
			body = fmt.Appendf(nil, "[%s]", body)
		}
		events{w: w}.raw(cmp.Or(r.Raw, string(body)))
		return
	}
	r.Usage = cmp.Or(r.Usage, &Usage{Input: 100, Output: 20})
	r.ToolCalls = slices.Clone(r.ToolCalls)
	for i := range r.ToolCalls {
		r.ToolCalls[i].ID = cmp.Or(r.ToolCalls[i].ID, fmt.Sprintf("fake_%d_%d", serial, i))
	}
	out, content, finish, errorEvent := events{w, req.Wire}, anthropicContent, anthropicFinish, "error"
	switch req.Wire {
	case Responses:
		content, finish = responsesContent, responsesFinish
	case OpenAI, Google, Azure:
		content, finish, errorEvent = openAIContent, openAIFinish, ""
	}
	if req.Wire == Azure { // Its content filter speaks first.
		out.send("", object{"id": "", "choices": []any{}, "prompt_filter_results": []object{{"prompt_index": 0}}})
	}
	if r.Raw != "" {
		out.raw(r.Raw)
	} else {
		content(out, req, r)
	}
	if r.Hold != nil {
		select {
		case <-r.Hold:
		case <-req.Context.Done():
		}
	}
	switch {
	case r.Break == BreakError:
		out.send(errorEvent, errorBody(req.Wire, 529, r.Code, r.Error))
	case r.Break == BreakHang:
		<-req.Context.Done()
	case r.Break == 0 && r.Raw == "":
		finish(out, req, r)
	}
}

func errorBody(wire Wire, status int, code, message string) object {
	if wire == Bedrock {
		return object{"message": cmp.Or(message, http.StatusText(status), "Overloaded")}
	}
	kind := "invalid_request_error"
	switch {
	case status == http.StatusUnauthorized:
		kind = "authentication_error"
	case status == http.StatusRequestEntityTooLarge:
		kind = "request_too_large"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status >= 500 && wire != Anthropic:
		kind = "server_error"
	case status == 529:
		kind = "overloaded_error"
	case status >= 500:
		kind = "api_error"
	}
	inner := object{"type": kind, "message": cmp.Or(message, http.StatusText(status), "Overloaded")}
	switch {
	case wire == Anthropic:
		return object{"type": "error", "error": inner}
	case wire == Google && status == http.StatusBadRequest:
		inner = object{"code": status, "message": inner["message"], "status": "INVALID_ARGUMENT"}
	case code != "":
		inner["code"] = code
	}
	return object{"error": inner}
}

// pieces cuts text into deltas of 7 characters, or into 64 if it is long.
func pieces(text string) []string {
	runes := []rune(text)
	var out []string
	for piece := range slices.Chunk(runes, max(7, len(runes)/64+1)) {
		out = append(out, string(piece))
	}
	return out
}

// reason picks a wire's word for why the reply ended.
func (r Reply) reason(end, tools, length, refusal string) string {
	switch {
	case r.Stop == StopLength:
		return length
	case r.Stop == StopRefusal:
		return refusal
	case len(r.ToolCalls) > 0:
		return tools
	}
	return end
}
