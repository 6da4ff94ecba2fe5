package tools

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/trestle-run/trestle/internal/platform/redact"
)

const (
	// MaxSummary is the length of a Result's Summary, in characters.
	MaxSummary = 200
	maxError   = 4000
)

// Define gives tool a Run that checks arguments against its schema, and masks
// and cleans all that comes back. What run cuts, it must have masked itself.
func Define[Args any](r *redact.Redactor, tool Tool, run func(context.Context, Args, Call) (Result, error)) Tool {
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(tool.InputSchema)); err != nil {
		panic(err) // The schemas are constants.
	}
	tool.InputSchema = compact.String()
	schema := sync.OnceValue(func() *jsonschema.Schema { return compile(tool.InputSchema) })

	tool.Run = func(ctx context.Context, call Call) (Result, error) {
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
		var args Args
		if err := decode(schema(), call.InputJSON, &args); err != nil {
			return Result{}, fmt.Errorf("bad arguments for %s: %s; its schema is %s", tool.Name, ErrorText(r, err), tool.InputSchema)
		}
		result, err := run(ctx, args, call)
		if err != nil {
			return Result{}, cmp.Or(ctx.Err(), errors.New(ErrorText(r, err)))
		}
		result.Text = Clean(r.String(result.Text))
		result.Summary = Shorten(strings.Join(strings.Fields(Clean(r.String(result.Summary))), " "), MaxSummary)
		result.DataJSON = r.JSON(result.DataJSON)
		return result, nil
	}
	return tool
}

// ErrorText returns the text of err, masked and bounded.
func ErrorText(r *redact.Redactor, err error) string {
	return Shorten(Clean(r.String(err.Error())), maxError)
}

func compile(schema string) *jsonschema.Schema {
	const location = "urn:trestle:tool"
	compiler := jsonschema.NewCompiler()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err := cmp.Or(err, compiler.AddResource(location, document)); err != nil {
		panic(err)
	}
	return compiler.MustCompile(location)
}

func decode(schema *jsonschema.Schema, input string, into any) error {
	var value any
	if err := json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(input), "{}")), &value); err != nil {
		return fmt.Errorf("they are not JSON (%w)", err)
	}
	// Some models send null for what they leave out.
	if object, ok := value.(map[string]any); ok {
		maps.DeleteFunc(object, func(_ string, v any) bool { return v == nil })
	}
	if err := schema.Validate(value); err != nil {
		// The first line only names the schema's location.
		_, problems, _ := strings.Cut(err.Error(), "\n")
		return errors.New(strings.NewReplacer("- at '': ", "", "- at '/", "'", "\n", ", ").Replace(problems))
	}
	return json.Unmarshal([]byte(ToJSON(value)), into)
}

// Data is the content of a Result's DataJSON.
type Data map[string]any

// ToJSON encodes a value that cannot fail to be encoded.
func ToJSON(value any) string {
	text, _ := json.Marshal(value) // Only plain values come here.
	return string(text)
}

// StringList is an argument that is one string or several.
type StringList []string

// StringListSchema is the JSON Schema of a StringList.
const StringListSchema = `{"anyOf":[{"type":"string"},{"type":"array","items":{"type":"string"},"maxItems":100}]}`

// UnmarshalJSON takes a string as a list of one.
func (p *StringList) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(p))
}
