package declarative

import (
	"context"
	"encoding/json"

	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// conclude takes a final reply past the schema and the hooks. It returns nil if they want another.
func (t *turn) conclude(ctx context.Context, text string) (json.RawMessage, error) {
	output, err := t.outputOf(ctx, text)
	if err != nil {
		return nil, t.blameReply(ctx, err)
	}
	d, err := t.afterTurn(ctx, text, output)
	switch {
	case err != nil:
		return nil, err
	case d.Retry != nil:
		t.turnRetries++
		t.talk.Tell(*d.Retry)
		return nil, nil
	case d.Text != nil:
		text = *d.Text
	case d.Output != nil:
		text = string(d.Output)
	default:
		return output, nil
	}
	t.talk.Replace(text)
	output, err = t.outputOf(ctx, text)
	return output, t.blameReply(ctx, err) // The hooks' results go with it.
}

// outputOf is the value of a final reply.
func (t *turn) outputOf(ctx context.Context, text string) (json.RawMessage, error) {
	if t.Manifest.OutputSchema == nil {
		return t.rt.Mask(jsonvalue.Encode(text)), nil
	}
	schema, err := t.rt.schema(t.Manifest.OutputSchema)
	if err != nil {
		return nil, err
	}
	parsed, err := schema.Parse(text)
	if err != nil {
		return nil, failure.New("output.invalid", "the agent's answer is refused, as %v", err).
			WithHint("loosen its outputSchema, or have an after-step hook retry")
	}
	known, err := t.rt.TraitsOf(ctx, "agentTraits", t.Address)
	if err != nil {
		return nil, err
	}
	value := t.rt.Mask(json.RawMessage(parsed))
	if !known.ChecksOutput {
		return value, nil
	}
	t.Scope = journal.Hash(t.Scope, "answer")
	checked, err := t.rt.Function(ctx, "checkAnswer", t.Scope, Request{Address: t.Address, Input: value}, "output.invalid", nil)
	if err != nil {
		return nil, err
	}
	return checked.Value, nil
}
