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
	maxSummary = 200
	maxError   = 4000
)

// define gives tool a Run that checks arguments against its schema, and masks
// and cleans all that comes back. What run cuts, it must have masked itself.
func define[Args any](r *redact.Redactor, tool Tool, run func(context.Context, Args, Call) (Result, error)) Tool {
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
			return Result{}, fmt.Errorf("bad arguments for %s: %s; its schema is %s", tool.Name, errorText(r, err), tool.InputSchema)
		}
		result, err := run(ctx, args, call)
		if err != nil {
			return Result{}, cmp.Or(ctx.Err(), errors.New(errorText(r, err)))
		}
		result.Text = clean(r.String(result.Text))
		result.Summary = shorten(strings.Join(strings.Fields(clean(r.String(result.Summary))), " "), maxSummary)
		result.DataJSON = r.JSON(result.DataJSON)
		return result, nil
	}
	return tool
}

// fileTool is define for a tool that works in the agent's working directory.
func fileTool[Args any](env Env, tool Tool, run func(*folder, context.Context, Args) (Result, error)) Tool {
	return define(env.Redactor, tool, func(ctx context.Context, args Args, _ Call) (Result, error) {
		f, err := openFolder(env)
		if err != nil {
			return Result{}, err
		}
		defer f.root.Close()
		return run(f, ctx, args)
	})
}

func errorText(r *redact.Redactor, err error) string {
	return shorten(clean(r.String(err.Error())), maxError)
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
	return json.Unmarshal([]byte(toJSON(value)), into)
}

// data is the content of a Result's DataJSON.
type data map[string]any

func toJSON(value any) string {
	text, _ := json.Marshal(value) // Only plain values come here.
	return string(text)
}

// pathList is an argument that is one path or several.
type pathList []string

const pathListSchema = `{"anyOf":[{"type":"string"},{"type":"array","items":{"type":"string"},"maxItems":100}]}`

func (p *pathList) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	return json.Unmarshal(text, (*[]string)(p))
}

func (p pathList) orHere() []string {
	if len(p) == 0 {
		return []string{"."}
	}
	return p
}
