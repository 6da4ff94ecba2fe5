package descriptor

import (
	_ "embed" // for the schema
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// Schema is the descriptor's JSON Schema, which editors can use too. It picks
// between forms with if/then rather than oneOf, so that a mistake is reported
// against the form that the author chose.
//
//go:embed workflow.schema.json
var Schema string

var loadSchema = sync.OnceValues(func() (*jsonschema.Schema, map[string]any) {
	const url = "trestle:///workflow.schema.json"
	var doc map[string]any
	compiler := jsonschema.NewCompiler()
	err := json.Unmarshal([]byte(Schema), &doc)
	if err == nil {
		err = compiler.AddResource(url, doc)
	}
	if err != nil {
		panic("descriptor: embedded schema: " + err.Error())
	}
	return compiler.MustCompile(url), doc
})

// retired explains keys that authors bring from elsewhere, by path.
var retired = map[string]string{
	"input_schema":                "is not a descriptor field; remove it and check the input in the program",
	"output_schema":               "is not a descriptor field; remove it",
	"name":                        `unknown field; the identity is "slug" and the display name is "title"`,
	"secrets":                     `unknown field; grant secrets under "permissions": {"secrets": [{"name": "NAME"}]}`,
	"budget.max_duration_seconds": `unknown field; it is now called "max_compute_seconds"`,
}

func (r *report) checkSchema(root *node) {
	schema, _ := loadSchema()
	if err := schema.Validate(root.value()); err != nil {
		r.explain(root, err.(*jsonschema.ValidationError)) //nolint:errorlint // Validate returns no other type
	}
}

// explain reports the leaves of a validation error in an author's terms.
func (r *report) explain(root *node, err *jsonschema.ValidationError) {
	for _, cause := range err.Causes {
		r.explain(root, cause)
	}
	if len(err.Causes) > 0 {
		return
	}
	n, rule := root.get(err.InstanceLocation...), ruleAt(err.SchemaURL)
	if n.invalid {
		return
	}
	switch k := err.ErrorKind.(type) {
	case *kind.AdditionalProperties:
		properties, _ := rule["properties"].(map[string]any)
		for _, key := range k.Properties {
			r.unknownKey(n.get(key), slices.Sorted(maps.Keys(properties)))
		}
	case *kind.Required:
		for _, key := range k.Missing {
			if !n.partial {
				r.atValue(&node{offset: n.offset, parent: n, key: key}, "is required")
			}
		}
	case *kind.Enum:
		r.atValue(n, "%s", notOneOf(n, k.Want))
	default:
		r.atValue(n, "%s", describe(n, k, rule))
	}
}

// ruleAt returns the part of the schema that a location points to.
func ruleAt(location string) map[string]any {
	_, doc := loadSchema()
	_, pointer, _ := strings.Cut(location, "#/")
	var at any = doc
	for step := range strings.SplitSeq(pointer, "/") {
		switch v := at.(type) {
		case map[string]any:
			if step != "" {
				at = v[step]
			}
		case []any:
			var i int
			_, _ = fmt.Sscan(step, &i)
			at = v[i]
		}
	}
	rule, _ := at.(map[string]any)
	return rule
}

func describe(n *node, k jsonschema.ErrorKind, rule map[string]any) string {
	switch k := k.(type) {
	case *kind.Type:
		want := make([]string, len(k.Want))
		for i, name := range k.Want {
			want[i] = typeNames[name]
		}
		message := fmt.Sprintf("must be %s, not %s", strings.Join(want, " or "), show(n))
		if examples, ok := rule["examples"].([]any); ok {
			message += fmt.Sprintf("; for example %s", marshal(examples[0]))
		}
		return message
	case *kind.Pattern:
		return fmt.Sprint(rule["patternErrorMessage"])
	case *kind.MinLength, *kind.MinItems:
		return "must not be empty"
	case *kind.MaxLength:
		return fmt.Sprintf("has %d characters; the limit is %d", k.Got, k.Want)
	case *kind.MaxItems:
		return fmt.Sprintf("has %d items; the limit is %d", k.Got, k.Want)
	case *kind.ExclusiveMinimum:
		return "must be above 0"
	case *kind.Minimum:
		return "must be at least " + k.Want.RatString()
	case *kind.Maximum:
		return "must be at most " + k.Want.RatString()
	case *kind.MaxProperties:
		if rule["errorMessage"] == nil {
			return fmt.Sprintf("has %d entries; the limit is %d", k.Got, k.Want)
		}
	}
	return fmt.Sprint(rule["errorMessage"])
}

var typeNames = map[string]string{
	"string": "a string", "number": "a number", "integer": "a whole number",
	"boolean": "a boolean", "array": "a list", "object": "an object",
}

func show(n *node) string {
	switch text, ok := n.text(); {
	case n.kind == '{':
		return "an object"
	case n.kind == '[':
		return "a list"
	case ok:
		return quote(text)
	}
	return string(marshal(n.scalar))
}

func (r *report) unknownKey(n *node, known []string) {
	known = slices.DeleteFunc(known, func(key string) bool { return key == "$schema" })
	if message, ok := retired[n.path()]; ok {
		r.atKey(n, "%s", message)
	} else if guess := Nearest(n.key, known); guess != "" {
		r.atKey(n, "unknown field; did you mean %q?", guess)
	} else {
		r.atKey(n, "unknown field; allowed here: %s", strings.Join(known, ", "))
	}
}

func notOneOf(n *node, want []any) string {
	if n.path() == "concurrency.mode" && n.is("serial_by_key") {
		return `"serial_by_key" is now written "serial", with the same "key" beside it`
	}
	names := make([]string, len(want))
	for i, name := range want {
		names[i] = fmt.Sprint(name)
	}
	message := fmt.Sprintf("%s is not one of %s", show(n), strings.Join(names, ", "))
	if len(names) == 1 {
		message = fmt.Sprintf("must be %q, not %s", names[0], show(n))
	} else if text, ok := n.text(); ok {
		if guess := Nearest(text, names); guess != "" {
			message += fmt.Sprintf("; did you mean %q?", guess)
		}
	}
	return message
}

// Nearest returns the candidate that word is most likely a slip for, or "".
func Nearest(word string, candidates []string) string {
	if len(word) > 64 {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", 3
	for _, candidate := range candidates {
		distance := levenshtein.ComputeDistance(word, candidate)
		if len(word) >= 4 && (strings.HasPrefix(candidate, word) || strings.HasPrefix(word, candidate)) {
			distance = min(distance, 2)
		}
		if distance < least && distance*2 <= len(candidate) {
			best, least = candidate, distance
		}
	}
	return best
}
