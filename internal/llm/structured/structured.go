// Package structured turns a model's prose into a value that fits a JSON
// Schema, keeping the order of its keys and the digits of its numbers. A schema
// can refer only to itself: no file or address is ever loaded.
package structured

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"weak"

	"github.com/dlclark/regexp2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	maxDepth     = 128
	maxComplaint = 2000
	location     = "trestle:///schema"
)

// Schema is a compiled JSON Schema.
type Schema struct {
	text     string
	compiled *jsonschema.Schema
}

// NewCompiler returns one that asserts formats and loads no other document.
func NewCompiler() *jsonschema.Compiler {
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(noLoader{})
	compiler.UseRegexpEngine(compilePattern)
	compiler.AssertFormat()
	return compiler
}

// Compile reads a schema, as draft 2020-12 unless it names another.
func Compile(text string) (*Schema, error) {
	compiler := NewCompiler()
	s := &Schema{text: text}
	document, err := decode(text)
	if err == nil {
		AdmitNulls(document)
		err = compiler.AddResource(location, document)
	}
	if err == nil {
		s.compiled, err = compiler.Compile(location)
	}
	if err != nil {
		return nil, fault.New(fault.Validation, "the schema is not a usable JSON Schema: %.*s", maxComplaint, strings.ReplaceAll(err.Error(), location, "schema")).
			WithHint("fix the schema option; a $ref must point inside the schema")
	}
	return s, nil
}

// Described returns a schema that is only shown to a model, and that any JSON fits.
func Described(text string) *Schema { return &Schema{text: text} }

// AdmitNulls honours OpenAPI's "nullable", which many tools' schemas come with.
func AdmitNulls(schema any) {
	switch schema := schema.(type) {
	case []any:
		for _, part := range schema {
			AdmitNulls(part)
		}
	case map[string]any:
		for _, part := range schema {
			AdmitNulls(part)
		}
		if kind, ok := schema["type"].(string); ok && kind != "null" && schema["nullable"] == true {
			schema["type"] = []any{kind, "null"}
			if values, ok := schema["enum"].([]any); ok && !slices.Contains(values, nil) {
				schema["enum"] = append(values, nil)
			}
		}
	}
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) { return nil, errors.New("other documents are not loaded") }

// Text returns the schema as it was given; empty for nil.
func (s *Schema) Text() string {
	if s == nil {
		return ""
	}
	return s.text
}

// Instruction asks for an answer that fits a schema.
func Instruction(schemaJSON string) string {
	return "Give your final answer as one JSON value that fits this JSON Schema, with no other text:\n" + schemaJSON
}

const rejected = "Your answer was rejected: "

// Rejection tells a model what was wrong with its answer, and asks for another.
func Rejection(schemaJSON, problem string) string {
	return rejected + problem + "\n\n" + Instruction(schemaJSON)
}

// IsRejection reports whether Rejection wrote the text.
func IsRejection(text string) bool { return strings.HasPrefix(text, rejected) }

// Parse returns the compact JSON of the value in a reply. An error is worded
// for the model as well as for people.
func (s *Schema) Parse(reply string) (string, error) {
	text := extract(reply)
	if err := s.Check(text); err != nil {
		return "", err
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, []byte(text))
	return compact.String(), err
}

// Check says how JSON text does not fit.
func (s *Schema) Check(text string) error {
	value, err := decode(text)
	if err != nil {
		return fmt.Errorf("it is not valid JSON: %w", err)
	}
	if s.compiled == nil {
		return nil
	}
	if err := s.compiled.Validate(value); err != nil {
		// The first line only names the schema.
		_, problems, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("it does not fit the schema:\n%.*s", maxComplaint, problems)
	}
	return nil
}

func decode(text string) (any, error) {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	if _, depth := balanced(strings.TrimSpace(text)); depth > maxDepth {
		return nil, fmt.Errorf("nested more than %d deep", maxDepth)
	}
	return value, nil
}

// extract finds the JSON in a reply: all of it, a fenced block, or the first
// balanced object or array. Failing that, it returns the likeliest attempt.
func extract(reply string) string {
	reply = strings.TrimSpace(reply)
	if json.Valid([]byte(reply)) {
		return reply
	}
	if _, rest, ok := strings.Cut(reply, "```"); ok {
		_, rest, _ = strings.Cut(rest, "\n")
		if fenced, _, _ := strings.Cut(rest, "\n```"); json.Valid([]byte(fenced)) {
			return fenced
		}
	}
	attempt := reply
	for {
		start := strings.IndexAny(reply, "{[")
		if start < 0 {
			return attempt
		}
		// Never look inside a broken value: a part of it could pass for the whole.
		length, _ := balanced(reply[start:])
		attempt, reply = reply[start:start+length], reply[start+length:]
		if json.Valid([]byte(attempt)) {
			return attempt
		}
	}
}

// balanced returns the length of text up to where its first bracket closes,
// or all of it, and how deep that part nests.
func balanced(text string) (length, deepest int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			if depth--; depth == 0 {
				return i + 1, deepest
			}
		}
	}
	return len(text), deepest
}

// compilePattern prefers Go's linear-time engine. Patterns are JavaScript's,
// though, and those from Zod use lookahead, which it lacks.
func compilePattern(pattern string) (jsonschema.Regexp, error) {
	if _, err := syntax.Parse(pattern, syntax.Perl); err == nil {
		return &linear{pattern: pattern}, nil
	}
	re, err := regexp2.Compile(pattern, regexp2.ECMAScript)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = 250 * time.Millisecond
	return backtracking{re}, nil
}

// linear keeps its program only until the next collection, since that can be a thousand times the size of its text.
type linear struct {
	pattern  string
	compiled atomic.Pointer[weak.Pointer[regexp.Regexp]]
}

func (l *linear) String() string { return l.pattern }

func (l *linear) MatchString(s string) bool {
	re := cmp.Or(l.compiled.Load(), new(weak.Pointer[regexp.Regexp])).Value()
	if re == nil {
		re = regexp.MustCompile(l.pattern) // It has been parsed.
		l.compiled.Store(new(weak.Make(re)))
	}
	return re.MatchString(s)
}

type backtracking struct{ *regexp2.Regexp }

func (b backtracking) MatchString(s string) bool {
	matched, err := b.Regexp.MatchString(s)
	return matched && err == nil
}
