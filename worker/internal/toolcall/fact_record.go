package toolcall

import (
	"cmp"
	"context"
	"fmt"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// FactRecord keeps a call of a declarative workflow, as facts in an entry of its own.
type FactRecord struct {
	*facts.Entry
	Mask mask.Mask
	// KeepFiles takes a checkpoint if any file has changed.
	KeepFiles func() error

	ended *facts.Outcome
}

// Past implements Record.
func (r *FactRecord) Past() ([]facts.Fact, *facts.Outcome) { return r.Facts, r.Outcome }

// Note implements Record.
func (r *FactRecord) Note(f facts.Fact) journal.Stored { return r.Record(f) }

// Checkpoint implements Record.
func (r *FactRecord) Checkpoint() error { return r.KeepFiles() }

// End implements Record. A model gets secrets masked, but a node's output and
// any state must be whole, so a secret in those fails the call.
func (r *FactRecord) End(c *Call, o *facts.Outcome) {
	isNode := c.ID == ""
	if o.Completed() {
		o.Value = jsonvalue.OrNull(o.Value)
		if !isNode {
			o.Value = r.Mask.Value(o.Value)
		}
		o.Error = cmp.Or(
			facts.SecretIn(r.Mask, "the output of "+c.Tool.Name, o.Value, "tool.invalid-output"),
			facts.SecretIn(r.Mask, "the state", jsonvalue.Encode(o.State), "tool.invalid-output"))
	}
	o.Denied = r.Mask.Text(o.Denied)
	if f := o.Error; f != nil {
		code := cmp.Or(f.Code, "tool.execution-failed")
		*o = facts.Outcome{Error: &failure.Error{Code: code, Message: r.Mask.Text(f.Message), Hint: f.Hint, Stack: f.Stack, Fatal: f.Fatal}}
	}
	r.ended = o
	if isNode && !o.Completed() {
		r.Fail(o)
	} else {
		r.Entry.End(o)
	}
}

// Result implements Record.
func (r *FactRecord) Result(callID string) *agentloopv1.ToolResult {
	o, result := cmp.Or(r.Outcome, r.ended), &agentloopv1.ToolResult{CallId: callID}
	result.IsError = !o.Completed()
	switch {
	case o.Error != nil:
		result.Text = fmt.Sprintf(`{"kind":"failed","code":%s,"message":%s}`, jsonvalue.Encode(o.Error.Code), jsonvalue.Encode(o.Error.Unwrap().Error()))
	case o.Denied != "":
		result.Text = fmt.Sprintf(`{"kind":"denied","reason":%s}`, jsonvalue.Encode(o.Denied))
	default:
		result.Text = jsonvalue.Text(o.Value)
	}
	for _, f := range o.Media {
		result.Media = append(result.Media, &agentloopv1.Media{MimeType: f.Type, Data: f.Data})
	}
	return result
}

// Hold implements Record. A call of these has started only once a fact says so, but its ID needs a record.
func (r *FactRecord) Hold() journal.Stored {
	if len(r.Facts) > 0 {
		return context.Context.Err
	}
	return r.Record(facts.Fact{Held: true})
}
