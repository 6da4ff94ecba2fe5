package jsonvalue

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// absent stands for a field or an item that only the other value has.
type absent struct{}

// FirstDifference finds where two JSON texts first differ as values, as a path such as ".items[2]", with what each has there.
// The order of an object's fields does not count, and an empty text is null.
func FirstDifference(a, b string) (path, inA, inB string, differs bool) {
	path, x, y, differs := firstDifference(decode(a), decode(b))
	return path, shown(x), shown(y), differs
}

func decode(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(cmp.Or(text, "null")))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return text
	}
	return value
}

func shown(value any) string {
	if _, missing := value.(absent); missing {
		return "nothing"
	}
	return string(Encode(value))
}

func firstDifference(a, b any) (path string, inA, inB any, differs bool) {
	partsA, partsB := partsOf(a), partsOf(b)
	if partsA == nil || reflect.TypeOf(a) != reflect.TypeOf(b) {
		return "", a, b, partsA != nil || partsB != nil || a != b
	}
	steps := slices.Concat(slices.Collect(maps.Keys(partsA)), slices.Collect(maps.Keys(partsB)))
	_, isList := a.([]any)
	slices.SortFunc(steps, func(x, y string) int {
		if isList && len(x) != len(y) {
			return len(x) - len(y)
		}
		return strings.Compare(x, y)
	})
	for _, step := range slices.Compact(steps) {
		if rest, x, y, differs := firstDifference(part(partsA, step), part(partsB, step)); differs {
			return step + rest, x, y, true
		}
	}
	return "", nil, nil, false
}

// partsOf returns the fields or items of a value by their steps in a path, or nil if it can have none.
func partsOf(value any) map[string]any {
	var parts map[string]any
	switch value := value.(type) {
	case map[string]any:
		parts = make(map[string]any, len(value))
		for name, field := range value {
			parts["."+name] = field
		}
	case []any:
		parts = make(map[string]any, len(value))
		for i, item := range value {
			parts[fmt.Sprintf("[%d]", i)] = item
		}
	}
	return parts
}

func part(parts map[string]any, step string) any {
	if value, ok := parts[step]; ok {
		return value
	}
	return absent{}
}
