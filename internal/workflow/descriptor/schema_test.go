package descriptor_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// The parser validates by the schema, so they agree on what is valid. But a field
// of the schema alone would be accepted and dropped, and one of Descriptor alone
// could never be set.
func TestTheSchemaHasTheParsersFieldsAndDescribesEach(t *testing.T) {
	var schema map[string]any
	if err := json.Unmarshal([]byte(descriptor.Schema), &schema); err != nil {
		t.Fatal(err)
	}
	described := map[string]bool{}
	schemaFields(schema, schema, "", described)
	delete(described, ".$schema")
	parsed := map[string]bool{}
	structFields(reflect.TypeFor[descriptor.Descriptor](), "", parsed)
	for field, ok := range described {
		if !parsed[field] {
			t.Errorf("the schema has %s, and Descriptor does not", field)
		} else if !ok {
			t.Errorf("%s has no description for editors to show", field)
		}
	}
	for field := range parsed {
		if _, ok := described[field]; !ok {
			t.Errorf("Descriptor has %s, and the schema does not", field)
		}
	}
}

// schemaFields notes each field under rule, and whether any of its forms is described.
func schemaFields(root map[string]any, rule any, at string, found map[string]bool) {
	object, _ := rule.(map[string]any)
	if object == nil {
		return
	}
	if at != "" {
		found[at] = found[at] || object["description"] != nil
	}
	if ref, ok := object["$ref"].(string); ok {
		schemaFields(root, root["$defs"].(map[string]any)[strings.TrimPrefix(ref, "#/$defs/")], at, found)
	}
	forms, _ := object["allOf"].([]any)
	for _, form := range append([]any{object["then"], object["else"], object["items"]}, forms...) {
		schemaFields(root, form, at, found)
	}
	properties, _ := object["properties"].(map[string]any)
	for name, property := range properties {
		schemaFields(root, property, at+"."+name, found)
	}
}

func structFields(t reflect.Type, at string, found map[string]bool) {
	switch t.Kind() {
	case reflect.Slice, reflect.Pointer:
		structFields(t.Elem(), at, found)
	case reflect.Struct:
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				found[at+"."+name] = true
				structFields(field.Type, at+"."+name, found)
			}
		}
	}
}
