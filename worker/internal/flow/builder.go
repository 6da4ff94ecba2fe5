package flow

import (
	"context"
	"encoding/json"

	"github.com/trestle-run/trestle/internal/workflow/definition"
)

// builder runs a Chain, Switch, Parallel, Map or Loop, and holds its input and output to its schemas.
func (in *Interpreter) builder(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	t, err := in.traitsOf(ctx, "builderTraits", address{At: p.at})
	if err != nil {
		return nil, err
	}
	if err := in.checkBuilder(ctx, p, "input", t.InputSchema, t.ChecksInput, input); err != nil {
		return nil, err
	}
	run := in.loop
	switch n.Kind() {
	case definition.KindChain:
		run = in.chain
	case definition.KindSwitch:
		run = in.choose
	case definition.KindParallel:
		run = in.parallel
	case definition.KindMap:
		run = in.each
	}
	output, err := run(ctx, n, p, input)
	if err != nil {
		return nil, err
	}
	return output, in.checkBuilder(ctx, p, "output", t.OutputSchema, t.ChecksOutput, output)
}

// checkBuilder checks a value against a JSON Schema, or else with the program's validator if it has one.
func (in *Interpreter) checkBuilder(ctx context.Context, p place, side string, schema json.RawMessage, inProgram bool, value json.RawMessage) error {
	var problem string
	if schema != nil {
		compiled, err := in.schema(schema)
		if err != nil {
			return err
		}
		if err := compiled.Check(string(value)); err != nil {
			problem = err.Error()
		}
	} else if inProgram {
		resp, err := in.ask(ctx, "checkBuilder", "", request{address: address{At: p.at, Fn: side + "Schema"}, Input: value})
		if err != nil {
			return err
		}
		if resp.Error != nil {
			return recode(resp.Error, "workflow.invalid-"+side)
		}
		problem = textOf(resp.Value)
	}
	if problem == "" {
		return nil
	}
	hint := "correct the value, or the " + side + "Schema"
	if inProgram {
		hint += "; it checks the value as JSON, where a Date is a string, so write z.iso.datetime() for z.date()"
	}
	return fail("workflow.invalid-"+side, "the %s of %s is refused: %s", side, p.path, problem).hint(hint)
}
