// Package signature holds what a version takes and gives, and checks values against that.
//
// Any member can upload a schema and any caller can send a value, so neither is
// trusted: a schema refers only to itself, and a check has a budget.
package signature

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// MaxBytes bounds a Signature as JSON: three schemas, and a few words.
const MaxBytes = 3*MaxSchemaBytes + 1<<10

// Signature is stored in a package's manifest and with its version. A nil one says nothing, and admits all.
type Signature struct {
	Input  *Side `json:"input,omitempty"`
	Output *Side `json:"output,omitempty"`

	compileOnce sync.Once
	door        *Schema
	unusable    error
}

// Side describes the input or the output.
type Side struct {
	// Schema is the JSON Schema that people, forms and clients are shown.
	Schema json.RawMessage `json:"schema"`
	// Derived means that it comes from TypeScript's types, and refuses nothing.
	Derived bool `json:"derived,omitempty"`
	// Door is set for an input that a validator such as Zod judges in the run. It
	// is checked in place of Schema, and admits all that the validator might.
	Door json.RawMessage `json:"door,omitempty"`
	// Absent is what a run with no input gets, if null would not fit.
	Absent Absent `json:"absent,omitempty"`
	// Revives means that the program gets a Date, a Set or a bigint for some part of the JSON.
	Revives bool `json:"revives,omitempty"`
}

// Absent names what stands for a missing input.
type Absent string

// With AbsentUndefined the validator supplies a default, or does without.
const (
	AbsentObject    Absent = "object"
	AbsentUndefined Absent = "undefined"
)

// Parse reads a Signature without compiling it. Empty text gives nil.
func Parse(text []byte) (*Signature, error) {
	if len(text) == 0 {
		return nil, nil
	}
	s := new(Signature)
	if err := json.Unmarshal(text, s); err != nil {
		return nil, fault.New(fault.Validation, "the package's signature cannot be read: %v", err).WithHint("build the package again")
	}
	return s, nil
}

// JSON returns s as it is stored, which for nil is empty.
func (s *Signature) JSON() []byte {
	if s == nil {
		return nil
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // Escaping could take a schema past its limit.
	_ = encoder.Encode(s)        // Its raw parts have been parsed.
	return bytes.TrimSpace(text.Bytes())
}

// ShapesRuns reports whether a run would go differently on a Trestle that ignored s.
func (s *Signature) ShapesRuns() bool {
	return s != nil && (s.Input != nil && (!s.Input.Derived || s.Input.Revives) || s.Output != nil && !s.Output.Derived)
}

// Verify refuses a signature that has an unusable schema, or that a cron trigger's input could never pass.
func (s *Signature) Verify(d *descriptor.Descriptor) error {
	if s == nil {
		return nil
	}
	for i, side := range []*Side{s.Input, s.Output} {
		if side == nil {
			continue
		}
		_, err := Compile(side.Schema)
		if err == nil && side.Door != nil {
			_, err = side.Compile()
		}
		if err != nil {
			return Unusable([]string{"inputSchema", "outputSchema"}[i], err)
		}
	}
	for i, t := range d.Triggers {
		if t.Kind != "cron" {
			continue
		}
		if err := s.CheckInput(d.Slug, string(t.Input)); err != nil {
			return fault.New(fault.Validation, "triggers[%d] could never start a run, as %s", i, fault.From(err).Message).
				WithHint(`give the trigger an "input" that fits, or change the inputSchema`)
		}
	}
	return nil
}

// Unusable words the failure of Compile for an author. name is inputSchema or outputSchema.
func Unusable(name string, err error) error {
	return fault.New(fault.Validation, "the %s cannot be used: %.2000s", name, err.Error()).WithHint("correct the schema, or make it simpler")
}

// Compile returns what the runner checks an input with.
func (side *Side) Compile() (*Schema, error) {
	if side.Door != nil {
		return compile(side.Door, true)
	}
	return Compile(side.Schema)
}

// CheckInput refuses JSON text that does not fit a declared input schema. Empty text is no input.
func (s *Signature) CheckInput(slug, input string) error {
	if s == nil || s.Input == nil || s.Input.Derived {
		return nil
	}
	s.compileOnce.Do(func() { s.door, s.unusable = s.Input.Compile() })
	if s.unusable != nil {
		return Unusable("inputSchema", s.unusable)
	}
	if trimmed := strings.TrimSpace(input); trimmed == "" || trimmed == "null" {
		switch s.Input.Absent {
		case AbsentUndefined:
			return nil
		case AbsentObject:
			input = "{}"
		default:
			input = "null"
		}
	}
	refusal := s.door.Check(fmt.Sprintf("the input of %q", slug), input)
	if refusal == nil {
		return nil
	}
	if refusal.Hint == "" {
		refusal.Hint = fmt.Sprintf("`trestle workflows show %s` prints the schema", slug)
	}
	return refusal
}
