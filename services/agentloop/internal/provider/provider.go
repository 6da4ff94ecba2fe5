// Package provider is what every model provider implements, and what they
// share. A provider makes one attempt at a call and says how it ended; retries,
// prices and telemetry are the caller's.
package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/services/agentloop/internal/message"
)

// Provider is an endpoint with its credentials. It is safe for concurrent use.
type Provider interface {
	// Open starts an empty conversation.
	Open(Agent) Conversation
}

// Agent is what stays the same in all calls of a conversation.
type Agent struct {
	Model        string
	Instructions []string
	// Tools have valid JSON as their schemas.
	Tools []*agentloopv1.ToolSpec
	// Schema, valid JSON or empty, describes the answer.
	Schema string
	// MaxOutput limits a reply's tokens; 0 leaves the choice to the provider.
	MaxOutput int
	// Reasoning is nil for the provider's default.
	Reasoning *agentloopv1.Reasoning
}

// Conversation is a transcript in a provider's format. Each message is encoded
// once, so a step costs little and earlier messages keep their bytes.
type Conversation interface {
	// Append adds a message. Every call is answered first thing in the next one.
	Append(*agentloopv1.Message)
	// Call writes the model's next reply to draft, and does not append it. When
	// the provider is at fault, the error is a *Failure.
	Call(ctx context.Context, draft *Draft) (Result, error)
}

// Result is how a call ended.
type Result struct {
	// Usage has the token counts, or is nil if the provider gave none.
	Usage *apiv1.Usage
	// Finish is the provider's own word for why the reply ended.
	Finish string
	Cut    message.Cut
}

// NoContent stands for a message with nothing to send. APIs refuse an empty
// one, and leaving it out would break the alternation of roles.
const NoContent = "(no content)"

// Marshal encodes v, leaving <, > and & as they are. Any json.RawMessage in v
// must be valid.
func Marshal(v any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		panic(err)
	}
	return mendSurrogates(out.Bytes()[:out.Len()-1])
}

// OpenObject encodes the non-empty object v less its closing brace.
func OpenObject(v any) []byte {
	object := Marshal(v)
	return object[:len(object)-1]
}

// Arguments returns a call's input as the JSON object that APIs insist on in
// history, whatever the model wrote.
func Arguments(call *agentloopv1.ToolCall) json.RawMessage {
	input := call.GetInputJson()
	if isObject(input) {
		return mendSurrogates([]byte(input))
	}
	return Marshal(map[string]string{"invalid_arguments": input})
}

func isObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// NativeSchema returns the agent's schema as it goes into a request.
func (a Agent) NativeSchema() string { return string(mendSurrogates([]byte(a.Schema))) }

var illegalInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

// Name returns a call's tool as APIs insist on it in history, whatever the
// model made up. A real tool's name stays as it is.
func Name(call *agentloopv1.ToolCall) string {
	return fmt.Sprintf("%.64s", cmp.Or(illegalInName.ReplaceAllString(call.GetName(), "_"), "unnamed"))
}

// Segment keeps a model's name, in a URL's path, from being "." or "..".
func Segment(model string) string {
	if strings.Trim(model, ".") == "" {
		return "_" + model
	}
	return model
}

// SchemaRoot reports whether schema describes an object, and one that forbids
// properties which it does not name.
func SchemaRoot(schema string) (object, closed bool) {
	var root struct{ Type, AdditionalProperties any }
	object = json.Unmarshal([]byte(schema), &root) == nil && root.Type == "object"
	return object, object && root.AdditionalProperties == false
}
