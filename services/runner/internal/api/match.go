package api

import (
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// matches reports whether a payload has each field that a gate asks of it.
func matches(g *runnerv1.Gate, payloadJSON string) bool {
	want, got := fieldsOf(g.GetMatchJson()), fieldsOf(payloadJSON)
	for name, value := range want {
		if other, has := got[name]; !has || !sameJSON(value, other) {
			return false
		}
	}
	return true
}

// fieldsOf decodes a JSON object without rounding its numbers. What is no object has no fields.
func fieldsOf(text string) (fields map[string]any) {
	if json.Valid([]byte(text)) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&fields)
	}
	return fields
}

// sameJSON compares a wanted value with a payload's, both from fieldsOf. 1 and 1.0
// are the same, and two long IDs that differ are not.
func sameJSON(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameJSON)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameJSON)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && sameNumber(a, b)
	}
	return a == b
}

func sameNumber(a, b json.Number) bool {
	// A longer number is slow to parse, and is compared as text.
	const maxLength, bits = 100, 512
	if a == b || max(len(a), len(b)) > maxLength {
		return a == b
	}
	// A long ID that a program has copied is rounded as JavaScript prints it, and
	// must still match the ID that it came from.
	if wanted, _ := a.Float64(); strconv.FormatFloat(wanted, 'f', -1, 64) == string(a) {
		got, _ := b.Float64()
		return got == wanted
	}
	x, _, errA := big.ParseFloat(string(a), 10, bits, big.ToNearestEven)
	y, _, errB := big.ParseFloat(string(b), 10, bits, big.ToNearestEven)
	return errA == nil && errB == nil && x.Cmp(y) == 0
}
