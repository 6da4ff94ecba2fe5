package signature

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// A refusal travels in a header, so it is kept short.
const (
	maxViolations = 20
	maxPartBytes  = 200
)

// violation is one place where a value does not fit. Its message never quotes the value, which may be a secret.
type violation struct {
	path    []string
	message string
	// types or values is what was wanted there, if the value is of another sort altogether.
	types  []string
	values []any
}

// misfit words a refusal, in which all but the first few violations are only counted.
func misfit(what string, all []violation) *fault.Error {
	slices.SortFunc(all, func(a, b violation) int {
		return cmp.Or(slices.CompareFunc(a.path, b.path, compareKeys), strings.Compare(a.message, b.message))
	})
	all = slices.CompactFunc(all, func(a, b violation) bool { return a.message == b.message && slices.Equal(a.path, b.path) })
	var shown []*apiv1.Violation
	var places []string
	for _, v := range all[:min(len(all), maxViolations)] {
		path, message := pointer(v.path), clip(v.message)
		shown = append(shown, &apiv1.Violation{Path: path, Message: message})
		if path != "" {
			message = path + ": " + message
		}
		places = append(places, message)
	}
	if len(all) > len(shown) {
		places = append(places, fmt.Sprintf("and %d more", len(all)-len(shown)))
	}
	refusal := fault.New(fault.Validation, "%s does not fit its schema: %s", what, strings.Join(places, "; "))
	refusal.Violations = shown
	return refusal
}

// compareKeys puts item 2 before item 10.
func compareKeys(a, b string) int {
	isIndex := func(key string) bool { return key != "" && key[0] >= '0' && key[0] <= '9' }
	if isIndex(a) && isIndex(b) {
		return cmp.Or(cmp.Compare(len(a), len(b)), strings.Compare(a, b))
	}
	return strings.Compare(a, b)
}

// A NUL is spelt out, as a message may be stored as text.
var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1", "\x00", `\u0000`)

// pointer leaves out whole keys if it is too long, since a cut could halve a secret.
func pointer(path []string) (text string) {
	for _, key := range path {
		if key = pointerEscapes.Replace(key); len(text)+len(key) >= maxPartBytes {
			return text + "/…"
		}
		text += "/" + key
	}
	return text
}

func clip(text string) string {
	if len(text) <= maxPartBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxPartBytes], "") + "…"
}

// violations flattens the library's tree of failures.
func violations(failure *jsonschema.ValidationError) (all []violation) {
	at := failure.InstanceLocation
	members := func(names []string, message string) []violation {
		for _, name := range names {
			all = append(all, violation{path: append(slices.Clip(at), name), message: message})
		}
		return all
	}
	switch k := failure.ErrorKind.(type) {
	case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
		for _, cause := range failure.Causes {
			all = append(all, violations(cause)...)
		}
		return all
	case *kind.AnyOf, *kind.OneOf:
		if len(failure.Causes) > 0 {
			return ofUnion(failure)
		}
	case *kind.Required:
		return members(k.Missing, "is required")
	case *kind.DependentRequired:
		return members(k.Missing, fmt.Sprintf("is required with %q", k.Prop))
	case *kind.Dependency:
		return members(k.Missing, fmt.Sprintf("is required with %q", k.Prop))
	case *kind.AdditionalProperties:
		return members(k.Properties, "is not allowed")
	case *kind.Format:
		if names, ok := errors.AsType[badNames](k.Err); ok {
			return members(names, names.Error())
		}
	case *kind.Type:
		return []violation{otherSort(at, k.Want, nil)}
	case *kind.Const:
		return []violation{otherSort(at, nil, []any{k.Want})}
	case *kind.Enum:
		return []violation{otherSort(at, nil, k.Want)}
	}
	return []violation{{path: at, message: describe(failure.ErrorKind)}}
}

// ofUnion reports on the branch that the value was meant for. A branch is ruled
// out if the value is of another sort, or has another tag, such as a "kind".
func ofUnion(failure *jsonschema.ValidationError) (best []violation) {
	depth := len(failure.InstanceLocation)
	var reasons []violation
	for _, branch := range failure.Causes {
		found := violations(branch)
		i := slices.IndexFunc(found, func(v violation) bool {
			return len(v.path) == depth && len(v.types)+len(v.values) > 0 || len(v.path) == depth+1 && len(v.values) == 1
		})
		if i >= 0 {
			reasons = append(reasons, found[i])
		} else if best == nil || len(found) < len(best) {
			best = found
		}
	}
	if best != nil {
		return best
	}
	path := slices.MaxFunc(reasons, func(a, b violation) int { return cmp.Compare(len(a.path), len(b.path)) }).path
	var types []string
	var values []any
	for _, reason := range reasons {
		if slices.Equal(reason.path, path) {
			types, values = append(types, reason.types...), append(values, reason.values[:min(len(reason.values), maxPartBytes)]...)
		}
	}
	return []violation{otherSort(path, types, values)}
}

var typeNames = map[string]string{
	"null": "null", "boolean": "true or false", "number": "a number", "integer": "a whole number",
	"string": "a string", "array": "an array", "object": "an object",
}

func otherSort(path, types []string, values []any) violation {
	const mostChoices = 12
	var choices []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(types))) {
		choices = append(choices, typeNames[name])
	}
	for _, value := range values[:min(len(values), mostChoices)] {
		text, _ := json.Marshal(value) // It came from JSON.
		choices = append(choices, clip(string(text)))
	}
	if len(values) > mostChoices {
		choices = append(choices, "another that the schema lists")
	}
	return violation{path: path, message: "must be " + strings.Join(choices, " or "), types: types, values: values}
}

func describe(failure jsonschema.ErrorKind) string {
	switch k := failure.(type) {
	case *kind.Format:
		if own, ok := errors.AsType[complaint](k.Err); ok {
			return string(own)
		}
		return notInFormat(k.Want)
	case *kind.Pattern:
		return unmatched(k.Want)
	case *kind.MinLength:
		return tooShort(k.Want)
	case *kind.MaxLength:
		return "must have at most " + count(k.Want, "character")
	case *kind.MinItems:
		return "must have at least " + count(k.Want, "item")
	case *kind.MaxItems:
		return "must have at most " + count(k.Want, "item")
	case *kind.MinProperties:
		return "must have at least " + count(k.Want, "field")
	case *kind.MaxProperties:
		return "must have at most " + count(k.Want, "field")
	case *kind.Minimum:
		return "must be at least " + number(k.Want)
	case *kind.Maximum:
		return "must be at most " + number(k.Want)
	case *kind.ExclusiveMinimum:
		return "must be over " + number(k.Want)
	case *kind.ExclusiveMaximum:
		return "must be under " + number(k.Want)
	case *kind.MultipleOf:
		return "must be a multiple of " + number(k.Want)
	case *kind.UniqueItems:
		return fmt.Sprintf("must not repeat an item, and items %d and %d are equal", k.Duplicates[0], k.Duplicates[1])
	case *kind.OneOf:
		return "must fit only one of the schema's oneOf"
	case *kind.FalseSchema, *kind.Not:
		return "is not allowed"
	}
	return "breaks the schema's " + strings.Join(failure.KeywordPath(), ".")
}

func tooShort(least int) string        { return "must have at least " + count(least, "character") }
func notInFormat(format string) string { return fmt.Sprintf("must be in the format %q", format) }
func unmatched(pattern string) string  { return fmt.Sprintf("must match the pattern %#q", pattern) }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func number(n *big.Rat) string {
	value, _ := n.Float64()
	return strconv.FormatFloat(value, 'f', -1, 64)
}
