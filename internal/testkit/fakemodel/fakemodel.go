// Package fakemodel is the scripted model of Trestle's tests: a loopback HTTP
// server that speaks Anthropic Messages, OpenAI's Responses API and Chat
// Completions, and their forms at Google, Azure and Bedrock, all streaming.
//
// One function answers on every wire. A request that the real API would refuse
// is refused here too, and never reaches that function.
package fakemodel

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Wire is a provider's format.
type Wire string

// The formats that the server speaks.
const (
	Anthropic Wire = "anthropic"
	OpenAI    Wire = "openai"
	Responses Wire = "responses"
	Google    Wire = "google"
	// Azure is Chat Completions at a dated version. Its v1 API comes in as Responses.
	Azure   Wire = "azure_openai"
	Bedrock Wire = "bedrock"
)

// Claude reports whether the wire carries Anthropic's messages.
func (w Wire) Claude() bool { return w == Anthropic || w == Bedrock }

// Wires lists the two main formats, for slow tests that run once on each.
var Wires = []Wire{Anthropic, OpenAI}

// AllWires lists every format.
var AllWires = []Wire{Anthropic, OpenAI, Responses, Google, Azure, Bedrock}

// Provider is the wire's name in TRESTLE_MODEL.
func (w Wire) Provider() string {
	if w == Responses {
		return string(OpenAI)
	}
	return string(w)
}

// Key is the only API key that the server accepts.
const Key = "fake-model-key-7f3a9c1e"

// Model is the model that Env names. It is in the default price table, so that
// calls have a cost. The server accepts any model.
func (w Wire) Model() string {
	if w.Claude() {
		return "claude-sonnet-4-6"
	}
	return "gpt-4.1"
}

// Handler answers a valid request. It is called concurrently, and may block.
type Handler func(Request) Reply

// Server is a running fake model.
type Server struct {
	// URL is the server's origin, without a path.
	URL string

	handler Handler

	mu        sync.Mutex
	requests  []Request
	rejected  []string
	keyless   bool
	window    int
	workspace string
}

// New starts a server that stops when the test ends.
func New(t testing.TB, handler Handler) *Server {
	s := &Server{handler: handler}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", func(w http.ResponseWriter, r *http.Request) { s.serve(Anthropic, w, r) })
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) { s.serve(OpenAI, w, r) })
	mux.HandleFunc("POST /v1/responses", func(w http.ResponseWriter, r *http.Request) { s.serve(Responses, w, r) })
	mux.HandleFunc("POST /v1beta/openai/chat/completions", func(w http.ResponseWriter, r *http.Request) { s.serve(Google, w, r) })
	mux.HandleFunc("POST /openai/v1/responses", func(w http.ResponseWriter, r *http.Request) { s.serve(Responses, w, r) })
	mux.HandleFunc("POST /openai/deployments/{model}/chat/completions", func(w http.ResponseWriter, r *http.Request) { s.serve(Azure, w, r) })
	mux.HandleFunc("POST /model/{model}/invoke-with-response-stream", func(w http.ResponseWriter, r *http.Request) { s.serve(Bedrock, w, r) })
	server := httptest.NewServer(mux)
	s.URL = server.URL
	t.Cleanup(func() {
		server.CloseClientConnections() // releases handlers that hang
		server.Close()
		for _, reason := range s.Rejected() {
			t.Logf("the fake model refused a request: %s", reason)
		}
	})
	return s
}

// Env returns the NAME=value pairs that route a process to this server: the
// route, the key, the address, and any others.
func (s *Server) Env(wire Wire) []string {
	model := fmt.Sprintf("TRESTLE_MODEL=%s/%s", wire.Provider(), wire.Model())
	switch wire {
	case Azure:
		return []string{model, "AZURE_OPENAI_API_KEY=" + Key, "AZURE_OPENAI_ENDPOINT=" + s.URL, "OPENAI_API_VERSION=2024-10-21"}
	case Bedrock:
		return []string{model, "AWS_BEARER_TOKEN_BEDROCK=" + Key, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME=" + s.URL, "AWS_REGION=" + Region, "AWS_EC2_METADATA_DISABLED=true"}
	case Google:
		return []string{model, "GEMINI_API_KEY=" + Key, "GEMINI_BASE_URL=" + s.URL + "/v1beta/openai"}
	case Responses:
		return append(s.Env(OpenAI), "TRESTLE_OPENAI_API=responses")
	case Anthropic:
		return []string{model, "ANTHROPIC_API_KEY=" + Key, "ANTHROPIC_BASE_URL=" + s.URL}
	}
	return []string{model, "OPENAI_API_KEY=" + Key, "OPENAI_BASE_URL=" + s.URL + "/v1"}
}

// AllowNoKey makes the server accept requests without a key, as a local one does.
func (s *Server) AllowNoKey() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keyless = true
}

// NeedWorkspace makes the key one of those for which Anthropic wants the workspace named.
func (s *Server) NeedWorkspace(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workspace = id
}

// Requests returns the requests that reached the handler, oldest first.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Rejected returns why each invalid request was refused.
func (s *Server) Rejected() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.rejected)
}

func (s *Server) serve(wire Wire, w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	req := Request{Wire: wire, Body: body, Header: r.Header, Context: r.Context()}
	parse, key := parseOpenAI, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if strings.HasPrefix(r.URL.Path, "/openai/") {
		key = r.Header.Get("Api-Key")
	}
	switch wire {
	case Responses:
		parse = parseResponses
	case Azure:
		parse = func(req *Request) error { return parseAzure(req, r) }
	case Bedrock:
		if parse = func(req *Request) error { return parseBedrock(req, r) }; signed(r, body) {
			key = Key
		}
	case Anthropic:
		parse, key = parseAnthropic, cmp.Or(r.Header.Get("X-Api-Key"), key)
	}
	err = parse(&req)
	if err == nil {
		err = cmp.Or(req.checkVendor(), req.checkMedia())
	}

	s.mu.Lock()
	window := s.window
	if err == nil {
		err = req.checkWindow(window)
	}
	if err == nil && wire == Anthropic && s.workspace != "" && r.Header.Get("Anthropic-Workspace-Id") != s.workspace {
		err = errors.New("anthropic-workspace-id is required when authenticating with an identity-linked API key")
	}
	if key != Key && (key != "" || !s.keyless) {
		// Real servers quote the key, which is why it must be scrubbed.
		err = refusal{Reply{Status: http.StatusUnauthorized, Error: "incorrect API key provided: " + key}}
	}
	if err != nil {
		s.rejected = append(s.rejected, err.Error())
	} else {
		s.requests = append(s.requests, req)
	}
	serial := len(s.requests)
	s.mu.Unlock()

	if err != nil {
		refused, ok := errors.AsType[refusal](err)
		if !ok {
			refused = refuse("", "%v", err)
		}
		refused.write(w, req, serial)
		return
	}
	reply := s.handler(req)
	if window > 0 && reply.Usage == nil {
		reply.Usage = &Usage{Input: req.Tokens(), Output: reply.tokens()}
	}
	reply.write(w, req, serial)
}

// Sequence answers the nth request with the nth reply, and any more with a 400.
func Sequence(replies ...Reply) Handler {
	var mu sync.Mutex
	next := 0
	return func(Request) Reply {
		mu.Lock()
		defer mu.Unlock()
		next++
		return nth(replies, next-1)
	}
}

// Steps answers by Request.Step, so every agent gets the replies from the
// first, and a request that is repeated gets the same reply.
func Steps(replies ...Reply) Handler {
	return func(r Request) Reply { return nth(replies, r.Step()) }
}

func nth(replies []Reply, n int) Reply {
	if n >= len(replies) {
		return Reply{Status: http.StatusBadRequest, Error: fmt.Sprintf("the fake model has no reply %d", n+1)}
	}
	return replies[n]
}

func isObject(raw []byte) bool {
	var object map[string]json.RawMessage
	return json.Unmarshal(raw, &object) == nil && object != nil
}
