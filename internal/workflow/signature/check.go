package signature

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf16"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
)

// Limits on one check. A step is one schema applied to one value, or one member looked at.
const (
	maxValues     = 1_000_000
	baseSteps     = 200_000
	stepsPerValue = 200
	maxSteps      = 5_000_000
	baseTime      = 2 * time.Second
	timePerByte   = 500 * time.Nanosecond
	// largeValues is from where a check may take so much memory that it waits for its turn.
	largeValues = 5_000
)

var largeChecks = make(chan struct{}, 2)

// attempt is the state of one pass over a value.
type attempt struct {
	steps    int
	deadline time.Time
	// guess is what a pattern that could not be compiled answers, and guessed says that one was asked.
	guess, guessed bool
}

var errTooCostly = errors.New("takes too long to check")

// Check returns nil if JSON text fits. what names the value in a refusal.
func (s *Schema) Check(what, text string) *fault.Error {
	failure, err := s.validate([]byte(text))
	switch {
	case err != nil && !s.lenient:
		return fault.New(fault.LimitExceeded, "%s cannot be held to its schema, as it %v", what, err).WithHint("make the value smaller, or the schema simpler")
	case failure != nil:
		return misfit(what, violations(failure))
	}
	return nil
}

// validate returns how text does not fit, or else why that is not known.
func (s *Schema) validate(text []byte) (*jsonschema.ValidationError, error) {
	size := jsonsize.Of(text)
	switch {
	case size.Values > maxValues:
		return nil, fmt.Errorf("has over %d values", maxValues)
	case size.Depth > maxDepth:
		return nil, fmt.Errorf("is nested over %d deep", maxDepth)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if size.Values > largeValues {
		largeChecks <- struct{}{}
		defer func() { <-largeChecks }()
	}
	// Numbers become doubles, as they do for the program. Exact ones would let 1e999999 cost a megabyte.
	var value any
	if json.Unmarshal(text, &value) != nil {
		return nil, errors.New("has a number that is too large")
	}
	// A failure holds its whole path, so steps cost more in a deep value.
	steps := min(baseSteps+stepsPerValue*size.Values, maxSteps) / (1 + size.Depth/16)
	s.current = attempt{steps: steps, deadline: time.Now().Add(baseTime + time.Duration(len(text))*timePerByte), guess: true}
	failure, err := s.pass(value)
	if failure != nil && s.current.guessed { // Under "not" or "oneOf", it may be the guess that failed.
		s.current.guess = false
		if other, err := s.pass(value); other == nil {
			return nil, err
		}
	}
	return failure, err
}

// pass runs the library, which only a panic from a hook can stop.
func (s *Schema) pass(value any) (failure *jsonschema.ValidationError, err error) {
	defer func() {
		switch cause := recover(); cause {
		case nil:
		case errTooCostly: //nolint:errorlint // It is the very value that spend panics with.
			failure, err = nil, errTooCostly
		default:
			panic(cause)
		}
	}()
	failure, _ = errors.AsType[*jsonschema.ValidationError](s.root.Validate(value))
	return failure, nil
}

func (s *Schema) spend(steps int) {
	if s.current.steps -= steps; s.current.steps < 0 || time.Now().After(s.current.deadline) {
		panic(errTooCostly)
	}
}

// hook has a part of the schema pay for each value. It takes the place of the part's
// format, which is the one thing that the library calls before it goes deeper.
func (s *Schema) hook(part *jsonschema.Schema) {
	own, name := func(any) error { return nil }, ""
	if part.Format != nil {
		own, name = part.Format.Validate, part.Format.Name
	}
	if s.lenient {
		own = likeJavaScript(part, name)
	}
	cost := 1 + len(beside(part)) + len(part.Required)
	for _, names := range part.DependentRequired {
		cost += len(names)
	}
	for _, dependency := range part.Dependencies {
		names, _ := dependency.([]string)
		cost += len(names)
	}
	if part.Enum != nil {
		cost += len(part.Enum.Values) / 32
	}
	perMember, names := 1+len(part.PatternProperties), part.PropertyNames
	part.PropertyNames = nil // The library reports a bad name at the wrong path.
	part.Format = &jsonschema.Format{Name: name, Validate: func(value any) error {
		switch value := value.(type) {
		case []any:
			s.spend(cost + len(value))
		case map[string]any:
			s.spend(cost + len(value)*perMember)
			return checkNames(names, value)
		default:
			s.spend(cost)
		}
		return own(value)
	}}
}

// badNames are the keys of an object that its propertyNames refuses.
type badNames []string

func (badNames) Error() string { return "is not an allowed name" }

func checkNames(schema *jsonschema.Schema, object map[string]any) error {
	if schema == nil {
		return nil
	}
	var bad badNames
	for name := range object {
		if schema.Validate(name) != nil {
			bad = append(bad, name)
		}
	}
	if bad == nil {
		return nil
	}
	return bad
}

// complaint is a hook's own wording of a violation.
type complaint string

func (c complaint) Error() string { return string(c) }

// likeJavaScript takes over a part's rules for strings, so that none refuses what a validator
// accepts. A format then only names the pattern, since the validator has its own idea of it.
func likeJavaScript(part *jsonschema.Schema, format string) func(any) error {
	shortest, expected := part.MinLength, part.Pattern
	part.MinLength, part.Pattern = nil, nil
	return func(value any) error {
		text, isText := value.(string)
		if !isText {
			return nil
		}
		units, isPlain := 0, true
		for _, r := range text {
			units += utf16.RuneLen(r)
			isPlain = isPlain && r >= ' ' && r <= '~'
		}
		switch {
		case shortest != nil && units < *shortest:
			return complaint(tooShort(*shortest))
		case expected == nil || !isPlain || expected.MatchString(text): // Engines differ over all but plain ASCII.
			return nil
		case format != "":
			return complaint(notInFormat(format))
		}
		return complaint(unmatched(expected.String()))
	}
}
