package toolschema_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/trestle-run/trestle/gateway/toolschema"
)

func fits(t *testing.T, schema []byte, value string) bool {
	t.Helper()
	read := func(text string) any {
		parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		return parsed
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("test:///schema", read(string(schema))); err != nil {
		t.Fatal(err)
	}
	compiled, err := compiler.Compile("test:///schema")
	if err != nil {
		t.Fatalf("%s: %v", schema, err)
	}
	return compiled.Validate(read(value)) == nil
}

func result(output string) string {
	return fmt.Sprintf(`{"runId":"r","status":"completed","output":%s}`, output)
}

func TestAWrappedSchemaMeansWhatItDid(t *testing.T) {
	for name, c := range map[string]struct{ schema, good, bad string }{
		"a string":         {`{"type":"string"}`, `"a"`, `1`},
		"definitions":      {`{"type":"array","items":{"$ref":"#/$defs/n"},"$defs":{"n":{"type":"number"}}}`, `[1]`, `["a"]`},
		"itself":           {`{"type":"array","items":{"anyOf":[{"type":"number"},{"$ref":"#"}]}}`, `[1,[2,[]]]`, `[[{"input":[]}]]`},
		"back from a part": {`{"$ref":"#/$defs/tree","type":"array","$defs":{"tree":{"items":{"$ref":"#"}}}}`, `[[]]`, `[[1]]`},
		"a sibling":        {`{"anyOf":[{"type":"null"},{"type":"array","items":{"$ref":"#/anyOf/0"}}]}`, `[null]`, `[1]`},
		"an anchor":        {`{"type":"array","items":{"$ref":"#n"},"$defs":{"a b/c%":{"$anchor":"n","type":"number"}}}`, `[1]`, `["a"]`},
		"an escaped name":  {`{"type":"array","items":{"$ref":"#/$defs/Page%3CT%3E"},"$defs":{"Page<T>":{"type":"number"}}}`, `[1]`, `["a"]`},
		"IDs": {`{"$id":"https://example.com/list","type":"array","items":{"$ref":"item"},"$defs":{"n":{"type":"string"},
			"item":{"$id":"item","$ref":"#/$defs/n","$defs":{"n":{"type":"number"}}}}}`, `[1]`, `["a"]`},
		"a URN": {`{"$id":"urn:example:list","type":"array","items":{"$ref":"#/$defs/n"},"$defs":{"n":{"type":"array","items":{"$ref":"#"}}}}`, `[[[]]]`, `[[1]]`},
		"draft 7": {`{"$schema":"http://json-schema.org/draft-07/schema#","type":"array","items":[{"$ref":"#n"},{"$ref":"#/definitions/n"}],
			"definitions":{"n":{"$id":"#n","type":"number"}}}`, `[1,2]`, `[1,"a"]`},
		"data that looks like a reference": {`{"const":{"$ref":"#/a"}}`, `{"$ref":"#/a"}`, `{"$ref":"#/properties/input/a"}`},
		"names that look like keywords": {`{"type":"object","anyOf":[{"properties":{"enum":{"$ref":"#/anyOf/1"},"$id":{"type":"number"}}},{"type":"null"}]}`,
			`{"enum":null,"$id":1}`, `{"enum":1}`},
	} {
		t.Run(name, func(t *testing.T) {
			if !fits(t, []byte(c.schema), c.good) || fits(t, []byte(c.schema), c.bad) {
				t.Fatal("the case is wrong")
			}
			input, wrapped := toolschema.Input(c.schema)
			if !wrapped || !fits(t, input, `{"input":`+c.good+`}`) || fits(t, input, `{"input":`+c.bad+`}`) {
				t.Errorf("as an input: %s", input)
			}
			if declared := toolschema.Result(c.schema, true); !fits(t, declared, result(c.good)) || fits(t, declared, result(c.bad)) {
				t.Errorf("as a declared output: %s", declared)
			}
			if derived := toolschema.Result(c.schema, false); !fits(t, derived, result(c.bad)) {
				t.Errorf("as a derived output: %s", derived)
			}
		})
	}
}

func TestAnObjectsSchemaIsTheToolsOwn(t *testing.T) {
	input, wrapped := toolschema.Input(`{"type": "object", "properties": {"z": true, "a": {"$ref": "#"}, "no": false}}`)
	if want := `{"type":"object","properties":{"z":{},"a":{"$ref":"#"},"no":{"not":{}}}}`; wrapped || string(input) != want {
		t.Errorf("got %s, wrapped %v", input, wrapped)
	}
}

func TestWithNoSchemaAnyValueFits(t *testing.T) {
	input, wrapped := toolschema.Input("")
	if !wrapped || !fits(t, input, `{}`) || !fits(t, input, `{"input":[1]}`) || !fits(t, toolschema.Result("", true), result(`[1]`)) {
		t.Errorf("got %s, wrapped %v", input, wrapped)
	}
}

func TestAnOutputThatValidatorsDisagreeOnIsOnlyDescribed(t *testing.T) {
	if !fits(t, toolschema.Result(`{"type":"object","properties":{"constructor":{"type":"string"}}}`, true), result(`{"constructor":1}`)) {
		t.Error("a property that JavaScript objects inherit is enforced")
	}
	schema := toolschema.Result(`{"type":"object","properties":{"pattern":{"type":"string","pattern":"^a\\-b$","format":"email"}}}`, true)
	if want := `"output":{"anyOf":[{"type":"object","properties":{"pattern":{"type":"string","format":"email"}}},{}]}`; !strings.Contains(string(schema), want) {
		t.Errorf("got %s", schema)
	}
}
