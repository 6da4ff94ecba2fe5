package flow

import (
	"context"
	"encoding/json"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// builder runs a Chain, Switch, Parallel, Map or Loop, and holds its input and output to its schemas.
func (w *walker) builder(ctx context.Context, n *definition.Node, p place, input json.RawMessage) (json.RawMessage, error) {
	t, err := w.TraitsOf(ctx, "builderTraits", declarative.Address{At: p.at})
	if err != nil {
		return nil, err
	}
	if err := w.checkBuilder(ctx, p, "input", t.InputSchema, t.ChecksInput, input); err != nil {
		return nil, err
	}
	p.replies = p.replies && t.OutputSchema == nil && !t.ChecksOutput
	run := w.loop
	switch n.Kind() {
	case definition.KindChain:
		run = w.chain
	case definition.KindSwitch:
		run = w.choose
	case definition.KindParallel:
		run = w.parallel
	case definition.KindMap:
		run = w.each
	}
	output, err := run(ctx, n, p, input)
	if err != nil {
		return nil, err
	}
	return output, w.checkBuilder(ctx, p, "output", t.OutputSchema, t.ChecksOutput, output)
}

// checkBuilder checks a value against a JSON Schema, or else with the program's validator if it has one.
func (w *walker) checkBuilder(ctx context.Context, p place, side string, schema json.RawMessage, inProgram bool, value json.RawMessage) error {
	what, code := "the "+side+" of "+p.path, "workflow.invalid-"+side
	hint := "correct the value, or the " + side + "Schema"
	if schema != nil {
		refusal, err := w.Refusal(what, schema, value)
		if refusal == nil {
			return err
		}
		return failure.New(code, "%s", refusal.Message).WithHint(hint)
	}
	if !inProgram {
		return nil
	}
	resp, err := w.AskProgram(ctx, "checkBuilder", "", declarative.Request{Address: declarative.Address{At: p.at, Fn: side + "Schema"}, Input: value})
	if err != nil {
		return err
	}
	if resp.Error != nil {
		return failure.Recode(resp.Error, code)
	}
	problem := jsonvalue.Text(resp.Value)
	if problem == "" {
		return nil
	}
	hint += "; it checks the value as JSON, where a Date is a string, so write z.iso.datetime() for z.date()"
	return failure.New(code, "%s is refused: %s", what, problem).WithHint(hint)
}
