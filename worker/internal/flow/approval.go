package flow

import (
	"context"
	"fmt"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// A retry may run another version of the workflow over the failed run's journal.
// What an earlier version decided or asked about a call that has yet to finish
// therefore counts only if this version would ask the same.

// inherited reports whether something recorded under a version comes from another than this run's.
func (in *Interpreter) inherited(version uint32) bool {
	return in.Assignment.GetRetry() && version != in.Assignment.GetWorkflowVersion()
}

// admit checks the input, and pauses for an approval if the tool wants one that has not been asked for.
func (c *invocation) admit(ctx context.Context, t traits) error {
	if err := c.check(c.tool.InputSchema, t.ChecksInput, c.input, "tool.invalid-arguments", "input"); err != nil {
		return err
	}
	if !t.Asks || c.requested != nil && !c.in.inherited(c.requested.Version) {
		return nil
	}
	resp, err := c.in.ask(ctx, "approval", c.entry.Scope("approval"), request{address: c.tool.address, Input: c.input})
	switch {
	case err != nil:
		return err
	case resp.Error != nil:
		return resp.Error
	case resp.Pause == nil:
		return nil
	case c.requested != nil && c.requested.Tool == c.tool.Name && c.requested.Text == c.in.Team.Mask.Text(resp.Pause.Text):
		return nil
	}
	resp.Pause.Purpose, resp.Pause.Tool = forApproval, c.tool.Name
	return c.pause(ctx, resp.Pause)
}

// inheritedPauses returns, for each answer to a pause of another version's, what was asked. The
// program gives such an answer only to the same question, and otherwise pauses anew.
func (c *invocation) inheritedPauses() []*pause {
	pauses := make([]*pause, len(c.answers))
	for i, a := range c.answers {
		if c.in.inherited(a.to.Version) {
			pauses[i] = a.to
		}
	}
	return pauses
}

// reconsider adds this version's denials and approvals to what another version's hooks
// decided about a reply. Its entry is off the turn's chain, so finished calls keep theirs.
func (t *turn) reconsider(ctx context.Context, d stepDecision, step int, text string, calls []*agentloopv1.ToolCall) (stepDecision, error) {
	aside := *t
	aside.scope = journal.Hash(t.scope, "reconsidered", fmt.Sprint(t.in.Assignment.GetWorkflowVersion()))
	now, err := aside.afterStep(ctx, step, text, calls)
	if now.Retry != nil || now.Text != nil { // Either would have kept the calls from running.
		for _, call := range calls {
			now.Deny = append(now.Deny, denial{ID: call.GetId()})
		}
	}
	d.Deny, d.Approve = append(d.Deny, now.Deny...), append(d.Approve, now.Approve...)
	return d, err
}
