package structured_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/llm/structured"
)

// An answer is JSON, and an object or list is found whatever plain prose surrounds it.
func FuzzParse(f *testing.F) {
	anything, err := structured.Compile(`{}`)
	if err != nil {
		f.Fatal(err)
	}
	f.Add("Here it is: ", `{"z": 1.50, "a": ["}\"", {}]}`)
	f.Add("```json\n", "[1]\n```")
	f.Fuzz(func(t *testing.T, prose, value string) {
		got, err := anything.Parse(prose + value + ". That is all.")
		if err == nil && !json.Valid([]byte(got)) {
			t.Fatalf("got %q", got)
		}
		var want bytes.Buffer
		if strings.ContainsAny(prose, "{[`") || strings.Contains(value, "```") || json.Compact(&want, []byte(value)) != nil ||
			!strings.ContainsAny(want.String()[:1], "{[") || strings.Count(value, "[")+strings.Count(value, "{") > 128 {
			return
		}
		if got != want.String() {
			t.Fatalf("got %q, %v; want %q", got, err, &want)
		}
	})
}
