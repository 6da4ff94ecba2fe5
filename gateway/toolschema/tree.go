package toolschema

import (
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
)

// place is where a schema lies in its document, and the URL that its references start from.
type place struct {
	pointer string
	base    *url.URL
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func (p place) below(name string) place {
	return place{p.pointer + "/" + pointerEscapes.Replace(name), p.base}
}

// walk visits a schema and then those within it, which start from the place that visit returns.
func walk(value hujson.ValueTrimmed, at place, visit func(*hujson.Object, place) place) {
	switch value := value.(type) {
	case *hujson.Array:
		for i, element := range value.Elements {
			walk(element.Value, at.below(strconv.Itoa(i)), visit)
		}
	case *hujson.Object:
		at = visit(value, at)
		for _, m := range value.Members {
			walkKeyword(textOf(&m.Name), m.Value, at, visit)
		}
	}
}

func walkKeyword(keyword string, value hujson.Value, at place, visit func(*hujson.Object, place) place) {
	switch at = at.below(keyword); keyword {
	case "const", "default", "enum", "examples": // These hold data.
	case "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties": // Their keys are names.
		if schemas := objectOf(&value); schemas != nil {
			for _, m := range schemas.Members {
				walk(m.Value.Value, at.below(textOf(&m.Name)), visit)
			}
		}
	default: // Even an unknown keyword may hold what a $ref leads to.
		walk(value.Value, at, visit)
	}
}

// parse returns nil for text that is no JSON object.
func parse(text string) *hujson.Object {
	value, err := hujson.Parse([]byte(text))
	if err != nil {
		return nil
	}
	return objectOf(&value)
}

func pack(schema *hujson.Object) json.RawMessage {
	value := hujson.Value{Value: schema}
	value.Minimize()
	return value.Pack()
}

// member is nil if the object has no such key.
func member(object *hujson.Object, key string) *hujson.Value {
	for i := range object.Members {
		if textOf(&object.Members[i].Name) == key {
			return &object.Members[i].Value
		}
	}
	return nil
}

func remove(object *hujson.Object, key string) {
	object.Members = slices.DeleteFunc(object.Members, func(m hujson.ObjectMember) bool { return textOf(&m.Name) == key })
}

// objectOf is nil for any other kind of value.
func objectOf(value *hujson.Value) *hujson.Object {
	if value == nil {
		return nil
	}
	object, _ := value.Value.(*hujson.Object)
	return object
}

// textOf is empty for any value but a string.
func textOf(value *hujson.Value) string {
	if value == nil || value.Value.Kind() != '"' {
		return ""
	}
	return value.Value.(hujson.Literal).String()
}
