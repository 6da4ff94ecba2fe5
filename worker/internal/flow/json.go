package flow

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/llm/structured"
)

// object is a JSON object that is only written.
type object = map[string]any

// encode leaves "<" as it is, since models read the text.
func encode(value any) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Only plain values and valid JSON come here.
	return bytes.TrimSpace(out.Bytes())
}

func orNull(value json.RawMessage) json.RawMessage {
	if len(value) == 0 {
		return json.RawMessage("null")
	}
	return value
}

// textOf is a string's own text, and any other value's JSON.
func textOf(value json.RawMessage) string {
	var text *string
	if json.Unmarshal(value, &text) != nil || text == nil {
		return string(value)
	}
	return *text
}

// parsed is the value of text if that is JSON, and else the text as a string.
func parsed(text string) json.RawMessage {
	if json.Valid([]byte(text)) {
		return json.RawMessage(strings.TrimSpace(text))
	}
	return encode(text)
}

func (in *Interpreter) mask(value json.RawMessage) json.RawMessage {
	return json.RawMessage(in.Team.Mask.JSON(string(value)))
}

// secretIn fails if a value that must be kept whole holds a secret.
func (in *Interpreter) secretIn(what string, value json.RawMessage, code string) *failure {
	masked := in.mask(value)
	if bytes.Equal(masked, value) {
		return nil
	}
	return fail(code, "%s holds the secret %s, and would be recorded", what, strings.Join(in.Team.Mask.Markers(string(masked)), ", ")).
		hint("leave it out, and call secrets.get() where it is needed")
}

func (in *Interpreter) schema(text json.RawMessage) (*structured.Schema, error) {
	return cached(&in.schemas, string(text), func() (*structured.Schema, error) { return structured.Compile(string(text)) })
}

// cached keeps what compute gives, unless that fails.
func cached[T any](known *sync.Map, key string, compute func() (T, error)) (T, error) {
	if value, ok := known.Load(key); ok {
		return value.(T), nil
	}
	value, err := compute()
	if err == nil {
		known.Store(key, value)
	}
	return value, err
}
