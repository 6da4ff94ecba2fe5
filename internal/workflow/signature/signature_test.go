package signature_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

// verdict is "" for an input that passes.
func verdict(s *signature.Signature, input string) string {
	err := s.CheckInput("w", input)
	if err == nil {
		return ""
	}
	return strings.TrimPrefix(fault.From(err).Message, `the input of "w" does not fit its schema: `)
}

func declared(schema string) *signature.Signature {
	return &signature.Signature{Input: &signature.Side{Schema: []byte(schema)}}
}

func TestSaysWhereAValueDoesNotFit(t *testing.T) {
	const payment = `{"oneOf": [
		{"type": "object", "required": ["kind", "last4"], "properties": {"kind": {"const": "card"}, "last4": {"type": "string"}}},
		{"type": "object", "required": ["kind", "iban", "bic"], "properties": {"kind": {"const": "bank"}}}]}`
	for _, c := range [][3]string{
		{`{"required": ["a/b", "c"], "additionalProperties": false}`, `{"~": 1}`, `/a~1b: is required; /c: is required; /~0: is not allowed`},
		{`{"items": {"properties": {"n": {"minimum": 0.5}}}}`, `[{"n": 1}, {"n": 0}]`, `/1/n: must be at least 0.5`},
		{`{"type": "object"}`, ``, `must be an object`},
		{`{"type": "string", "nullable": true}`, ``, ``},
		{`{"format": "email", "pattern": "@"}`, `"a secret"`, `must be in the format "email"`},
		{`{"anyOf": [{"type": "null"}, {"properties": {"a": {"enum": ["x", 2]}}}]}`, `{"a": 1}`, `/a: must be "x" or 2`},
		{`{"anyOf": [{"type": "null"}, {"type": "string"}]}`, `1`, `must be null or a string`},
		{payment, `{"kind": "bank"}`, `/bic: is required; /iban: is required`},
		{payment, `{"kind": "cash"}`, `/kind: must be "card" or "bank"`},
		{`{"properties": {"m": {"propertyNames": {"maxLength": 1}}, "z": {"type": "null"}}}`, `{"m": {"ab": 1}, "z": null}`, `/m/ab: is not an allowed name`},
		{`{"properties": {"next": {"$ref": "#"}}, "type": "object"}`, `{"next": {"next": 1}}`, `/next/next: must be an object`},
		{`{"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "string"}]}`, `[1]`, `/0: must be a string`},
		{`{"multipleOf": 0.01, "maximum": 9223372036854775807}`, `19.99`, ``},
		{`{"pattern": "^(?!admin)\\w+$"}`, `"admin1"`, "must match the pattern `^(?!admin)\\w+$`"},
		{`{"pattern": "^a$"}`, `"a\n"`, "must match the pattern `^a$`"},
		{`{"pattern": "^\\p{Script=Greek}\\p{Lu}\\u{1F600}\\s(?<x>.)\\k<x>[^]$"}`, `"αÉ😀\u00a0zz\n"`, ``},
		{`{"pattern": "^\\p{L}$"}`, `"1"`, "must match the pattern `^\\p{L}$`"},
		{`{"pattern": "^\\p{Emoji_Presentation}$"}`, `"😀"`, ``},
		{`{"not": {"pattern": "^\\p{Emoji_Presentation}$"}}`, `"a"`, ``},
		{`{"pattern": "^\\p{Emoji_Presentation}$", "maxLength": 1}`, `"😀😀"`, `must have at most 1 character`},
	} {
		if got := verdict(declared(c[0]), c[1]); got != c[2] {
			t.Errorf("%s of %s:\n got %s\nwant %s", c[1], c[0], got, c[2])
		}
	}
}

func TestARefusalIsBounded(t *testing.T) {
	s := declared(`{"items": {"type": "string"}, "additionalProperties": false}`)
	refusal := fault.From(s.CheckInput("w", "["+strings.Repeat("1,", 99_999)+"1]"))
	if v := refusal.Violations; len(v) != 20 || v[10].GetPath() != "/10" || !strings.HasSuffix(refusal.Message, "and 99980 more") {
		t.Errorf("got %d violations: %s", len(v), refusal.Message)
	}
	if got := verdict(s, fmt.Sprintf(`{%q: 1}`, strings.Repeat("k", 1<<20))); got != "/…: is not allowed" {
		t.Errorf("a long key: %.300s", got)
	}
}

func TestRefusesSchemasThatReachOutOrHaveNoBound(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a schema was fetched") }))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for schema, want := range map[string]string{
		fmt.Sprintf(`{"$ref": %q}`, server.URL):                          "not loaded",
		fmt.Sprintf(`{"$schema": %q}`, server.URL):                       "not loaded",
		fmt.Sprintf(`{"$ref": %q}`, "file://"+file):                      "not loaded",
		`{"$ref": "http://json-schema.org/draft-07/schema"}`:             "inside the schema",
		`{"anyOf": [{"$ref": "#"}, {"$ref": "#"}]}`:                      "refers to itself",
		`{"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}}`:        "use $ref",
		strings.Repeat(`{"not":`, 200) + "{}" + strings.Repeat("}", 200): "over 128 deep",
		fmt.Sprintf(`{"title": %q}`, strings.Repeat("x", 256<<10)):       "limit is 256 KiB",
		`{"allOf": [` + strings.Repeat("{},", 10_000) + "{}]}":           "over 20000 values",
		`{"type": "int"}`: "/type",
		`true`:            "not a JSON object",
	} {
		if _, err := signature.Compile([]byte(schema)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %q", schema, err, want)
		}
	}
}

func TestACheckHasABudget(t *testing.T) {
	doubling := `{"$ref": "#/$defs/0", "$defs": {"30": {}`
	for i := range 30 {
		doubling += fmt.Sprintf(`, "%d": {"allOf": [{"$ref": "#/$defs/%d"}, {"$ref": "#/$defs/%[2]d"}]}`, i, i+1)
	}
	for _, c := range [][3]string{
		{doubling + "}}", `1`, "takes too long"},
		{`{"pattern": "^(a+)+$"}`, `"` + strings.Repeat("a", 50) + `!"`, "takes too long"},
		{`{"items": {"$ref": "#"}}`, strings.Repeat("[", 129) + strings.Repeat("]", 129), "over 128 deep"},
		{`{"type": "array"}`, "[" + strings.Repeat("1,", 1_000_000) + "1]", "over 1000000 values"},
		{`{"minimum": 0}`, `1e999999999`, "too large"},
	} {
		if err := declared(c[0]).CheckInput("w", c[1]); !fault.Is(err, fault.LimitExceeded) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%.60s: got %v, want %q", c[0], err, c[2])
		}
		withValidator := &signature.Signature{Input: &signature.Side{Door: []byte(c[0])}}
		if got := verdict(withValidator, c[1]); got != "" {
			t.Errorf("%.60s: what a validator will judge was refused: %s", c[0], got)
		}
	}
}

func TestChecksOfOneVersionMayOverlap(t *testing.T) {
	s := declared(`{"items": {"required": ["id"], "properties": {"id": {"pattern": "^a"}}}}`)
	good := "[" + strings.Repeat(`{"id": "a"},`, 5000)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			if got := verdict(s, good+`{"id": "a"}]`) + verdict(s, good+`{}]`); got != "/5000/id: is required" {
				t.Errorf("got %s", got)
			}
		})
	}
	all.Wait()
}
