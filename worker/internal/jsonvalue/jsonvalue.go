// Package jsonvalue handles users' values as JSON text, which keeps the order of their keys.
package jsonvalue

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
)

// Object is a JSON object that is only written.
type Object = map[string]any

// Encode leaves "<" as it is, since models read the text.
func Encode(value any) json.RawMessage {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // Only plain values and valid JSON come here.
	return bytes.TrimSpace(out.Bytes())
}

// RawBytes adds up the JSON text within a value, which is nearly all of it if it is large.
func RawBytes(value any) (bytes int) {
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return v.Len()
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Map:
		for _, member := range v.Seq2() {
			bytes += RawBytes(member.Interface())
		}
	}
	return bytes
}

// OrNull returns null for a missing value.
func OrNull(value json.RawMessage) json.RawMessage {
	if len(value) == 0 {
		return json.RawMessage("null")
	}
	return value
}

// Text returns a string's own text, and any other value's JSON.
func Text(value json.RawMessage) string {
	var text *string
	if json.Unmarshal(value, &text) != nil || text == nil {
		return string(value)
	}
	return *text
}

// Parse returns the value of text if that is JSON, and else the text as a string.
func Parse(text string) json.RawMessage {
	if json.Valid([]byte(text)) {
		return json.RawMessage(strings.TrimSpace(text))
	}
	return Encode(text)
}

// IsObject reports whether text is a JSON object.
func IsObject(text string) bool {
	return json.Valid([]byte(text)) && strings.HasPrefix(strings.TrimSpace(text), "{")
}
