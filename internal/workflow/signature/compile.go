package signature

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/trestle-run/trestle/internal/llm/structured"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
)

// MaxSchemaBytes bounds one schema.
const MaxSchemaBytes = 256 << 10

const (
	maxDepth = 128
	// maxSchemaValues bounds the time to compile, which grows with its square.
	maxSchemaValues = 20_000
	// maxHops bounds the schemas that lead to each other without going into the value, and with maxDepth the stack.
	maxHops  = 64
	location = "trestle:///schema"
)

// Schema is a compiled JSON Schema. It is safe for concurrent use.
type Schema struct {
	root *jsonschema.Schema
	// lenient means that a validator has the last word, so whatever is in doubt passes.
	lenient bool
	// Unchecked lists the patterns that cannot be compiled here, and so refuse nothing.
	Unchecked []string

	// The library gives its hooks no argument for the check that is under way, so checks take turns.
	mu      sync.Mutex
	current attempt
}

// Compile reads a schema, as draft 2020-12 unless it names another.
func Compile(text []byte) (*Schema, error) { return compile(text, false) }

func compile(text []byte, lenient bool) (*Schema, error) {
	if len(text) > MaxSchemaBytes {
		return nil, fmt.Errorf("it is %d bytes of JSON, and the limit is %d KiB", len(text), MaxSchemaBytes>>10)
	}
	switch size := jsonsize.Of(text); {
	case size.Depth > maxDepth:
		return nil, fmt.Errorf("it is nested over %d deep", maxDepth)
	case size.Values > maxSchemaValues:
		return nil, fmt.Errorf("it has over %d values", maxSchemaValues)
	}
	var document map[string]any
	if !bytes.HasPrefix(text, []byte("{")) {
		return nil, errors.New("it is not a JSON object")
	}
	if err := json.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	s := &Schema{lenient: lenient}
	compiler := structured.NewCompiler()
	compiler.UseRegexpEngine(s.compilePattern)
	structured.AdmitNulls(document)
	err := compiler.AddResource(location, document)
	if err == nil {
		s.root, err = compiler.Compile(location)
	}
	if err == nil {
		err = s.instrument()
	}
	if err != nil {
		return nil, errors.New(strings.NewReplacer(location, "schema", "trestle:///", "").Replace(err.Error()))
	}
	return s, nil
}

// instrument puts the budget's hook on every part of the schema, and refuses what the budget could not bound.
func (s *Schema) instrument() error {
	seen, hops := map[*jsonschema.Schema]bool{s.root: true}, map[*jsonschema.Schema]int{}
	for queue := []*jsonschema.Schema{s.root}; len(queue) > 0; queue = queue[1:] {
		part := queue[0]
		if part.DynamicRef != nil || part.RecursiveRef != nil {
			return errors.New("$dynamicRef and $recursiveRef are not supported; use $ref")
		}
		if !strings.HasPrefix(part.Location, location) { // The drafts' own schemas are built in, and may be shared.
			return fmt.Errorf("a $ref must point inside the schema, and one points to %s", part.Location)
		}
		if countHops(part, hops, 0) > maxHops {
			return fmt.Errorf("%s refers to itself, or through over %d schemas, without going into the value", part.Location, maxHops)
		}
		for _, expression := range slices.AppendSeq([]jsonschema.Regexp{part.Pattern}, maps.Keys(part.PatternProperties)) {
			if p, ok := expression.(*pattern); ok && p.compiled == nil && !slices.Contains(s.Unchecked, p.text) {
				s.Unchecked = append(s.Unchecked, p.text)
			}
		}
		for _, next := range append(beside(part), below(part)...) {
			if !seen[next] {
				seen[next], queue = true, append(queue, next)
			}
		}
		s.hook(part)
	}
	return nil
}

// countHops returns the length of the longest chain of schemas that starts at part and stays on one value.
func countHops(part *jsonschema.Schema, known map[*jsonschema.Schema]int, taken int) int {
	if taken > maxHops {
		return taken
	}
	if count, ok := known[part]; ok {
		return count
	}
	count := 0
	for _, next := range beside(part) {
		if count = max(count, 1+countHops(next, known, taken+1)); count > maxHops {
			break
		}
	}
	known[part] = count
	return count
}

// beside returns the schemas that part applies to its own value.
func beside(part *jsonschema.Schema) []*jsonschema.Schema {
	all := schemasIn(part.Ref, part.Not, part.If, part.Then, part.Else, part.AllOf, part.AnyOf, part.OneOf)
	all = append(all, schemasIn(slices.Collect(maps.Values(part.Dependencies))...)...)
	return slices.AppendSeq(all, maps.Values(part.DependentSchemas))
}

// below returns the schemas that part applies to the members of its value.
func below(part *jsonschema.Schema) []*jsonschema.Schema {
	all := schemasIn(part.PropertyNames, part.AdditionalProperties, part.UnevaluatedProperties,
		part.Contains, part.Items, part.AdditionalItems, part.PrefixItems, part.Items2020, part.UnevaluatedItems)
	all = slices.AppendSeq(all, maps.Values(part.Properties))
	return slices.AppendSeq(all, maps.Values(part.PatternProperties))
}

func schemasIn(fields ...any) (all []*jsonschema.Schema) {
	for _, field := range fields {
		switch field := field.(type) {
		case *jsonschema.Schema:
			if field != nil {
				all = append(all, field)
			}
		case []*jsonschema.Schema:
			all = append(all, field...)
		}
	}
	return all
}
