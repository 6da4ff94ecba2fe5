package toolcall

import (
	"cmp"
	"context"
	"slices"

	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// Consent is a question that a hook puts to a person about a call. It has an entry of its own.
type Consent struct {
	Prompt string
	Entry  *facts.Entry
}

// admit validates the input, and pauses for the tool's approval unless that has been asked for.
// What another version of the workflow asked counts only if this version would ask the same.
func (e *Executor) admit(ctx context.Context, c *Call, traits Traits) error {
	if traits.CheckInput != nil {
		if err := traits.CheckInput(jsonvalue.OrNull(c.Input)); err != nil {
			return err
		}
	}
	asked := c.approvalAsked
	if traits.Approval == nil || asked != nil && !facts.Inherited(e.Pauses.Run, asked.Version) {
		return nil
	}
	wanted, err := traits.Approval(ctx, c)
	if err != nil || wanted == nil {
		return err
	}
	if asked != nil && asked.Tool == c.Tool.Name && asked.Text == e.Mask.Text(wanted.Text) && slices.Equal(asked.Assignees, wanted.Assignees) {
		return nil
	}
	wanted.Purpose, wanted.Tool = facts.ForApproval, c.Tool.Name
	return e.pause(ctx, c, wanted)
}

// askConsent refuses the call unless a person agrees to it.
func (e *Executor) askConsent(ctx context.Context, c *Call) error {
	verdict, err := c.Consent.Entry.Once(ctx, func() (*facts.Outcome, error) {
		asking := &Call{ID: c.ID, Tool: c.Tool, Record: &FactRecord{Entry: c.Consent.Entry}}
		asking.recall()
		if asking.pauses == 0 {
			err := e.pause(ctx, asking, &facts.Pause{Kind: facts.Approval, Purpose: facts.ForApproval, Text: c.Consent.Prompt})
			if err != nil {
				return nil, err
			}
		}
		if asking.paused == nil { // An earlier attempt heard a yes.
			return new(facts.Outcome), nil
		}
		denial, err := e.resume(ctx, asking)
		return cmp.Or(denial, new(facts.Outcome)), err
	})
	if err == nil && verdict.Denied != "" {
		c.Refusal = &facts.Outcome{Denied: verdict.Denied}
	}
	return err
}
