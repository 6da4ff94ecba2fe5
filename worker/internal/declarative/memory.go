package declarative

import (
	"context"
	"encoding/json"

	"github.com/trestle-run/trestle/internal/llm/structured"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/workflow/signature"
)

const (
	smallArgument = 64 << 10
	// schemaValueBytes is what each value of a schema takes once it is compiled.
	schemaValueBytes = 512
)

// Hold charges the run for memory of the worker's, until release is called.
func (rt *Runtime) Hold(bytes int) (release func()) { return rt.Team.Tools.Account.Hold(bytes) }

// argumentBytes bounds the large arguments that an attempt's functions have at once, but for one that is larger.
func (rt *Runtime) argumentBytes() int64 { return rt.Memory / 16 }

// Admit waits until a function's argument may be encoded. Nested fans would otherwise make a copy for every branch at once.
func (rt *Runtime) Admit(ctx context.Context, bytes int) (release func(), err error) {
	if bytes <= smallArgument {
		return func() {}, nil
	}
	weight := min(int64(bytes), rt.argumentBytes())
	if rt.arguments.Acquire(ctx, weight) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { rt.arguments.Release(weight) }, nil
}

// schema compiles a JSON Schema, once.
func (rt *Runtime) schema(text json.RawMessage) (*structured.Schema, error) {
	return cached(&rt.schemas, string(text), func() (*structured.Schema, error) {
		rt.Hold(schemaValueBytes * jsonsize.Of(text).Values)
		return structured.Compile(string(text))
	})
}

// Misfit says how a value does not fit a JSON Schema, or else why that is not known.
func (rt *Runtime) Misfit(schema, value json.RawMessage) (misfit, err error) {
	compiled, err := rt.schema(schema)
	if err == nil {
		err = rt.Team.Tools.Account.Decoding(value, func() { misfit = compiled.Check(string(value)) })
	}
	return misfit, err
}

// Refusal is Misfit for a builder's schema, which must judge as the runner does. what names the value.
func (rt *Runtime) Refusal(what string, schema, value json.RawMessage) (refusal *fault.Error, err error) {
	compiled, err := cached(&rt.schemas, "builder "+string(schema), func() (*signature.Schema, error) {
		rt.Hold(schemaValueBytes * jsonsize.Of(schema).Values)
		return signature.Compile(schema)
	})
	if err != nil {
		return nil, signature.Unusable("schema of "+what, err)
	}
	err = rt.Team.Tools.Account.Decoding(value, func() { refusal = compiled.Check(what, string(value)) })
	return refusal, err
}
