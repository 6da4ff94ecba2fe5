package toolcall

import (
	"context"
	"fmt"
	"slices"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/worker/internal/audit"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/policy"
	"github.com/trestle-run/trestle/worker/internal/tries"
)

// maxShownInput leaves room for a prompt within the 256 KiB that a question may have.
const maxShownInput = 240 << 10

// Review is what a call must pass before it starts, whoever makes it. Every field is required.
type Review struct {
	Policy *policy.Policy
	Audit  *audit.Log
	// Ask waits for a person's answer, for a caller that cannot pause.
	Ask func(context.Context, *runnerv1.AskRequest) (answerJSON string, err error)
}

// review refuses those of a reply's calls that the org denies or a person does not approve.
// None of them starts until all are decided, since a later one may count on an earlier.
func (e *Executor) review(ctx context.Context, calls ...*Call) error {
	calls = slices.DeleteFunc(slices.Clone(calls), func(c *Call) bool { return c.reviewed || c.Refusal != nil || c.Finished() })
	if e.Review == nil {
		return nil
	}
	var asking []*Call
	var prompts []string
	for _, c := range calls {
		prompt, err := e.judge(ctx, c)
		if own := failure.Of(err); own != nil && ctx.Err() == nil {
			c.Refusal = &facts.Outcome{Error: own}
		} else if err != nil {
			return err
		} else if prompt != "" {
			asking, prompts = append(asking, c), append(prompts, prompt)
		}
	}
	for _, c := range calls {
		c.reviewed = true
		if c.Refusal == nil && asking == nil {
			continue
		}
		if err := c.Record.Hold()(ctx); err != nil {
			return err
		}
	}
	return e.each(ctx, len(asking), func(ctx context.Context, i int) error { return e.askApproval(ctx, asking[i], prompts[i]) })
}

// judge returns the question that must be asked about a call, if there is one, or refuses the call.
func (e *Executor) judge(ctx context.Context, c *Call) (prompt string, err error) {
	name, rules := c.Tool.Name, e.Review.Policy
	effect, err := rules.Effect(ctx, name)
	if err != nil {
		return "", err
	}
	target := rules.Workflow + " " + name
	if effect == policy.Deny {
		c.Refusal = &facts.Outcome{Denied: "the org's policy does not allow the tool " + name + " here"}
		return "", e.Review.Audit.Record("tool.deny", target)
	}
	if e.Validate != nil {
		if err := e.Validate(ctx, c); err != nil {
			return "", err
		}
	}
	if e.WantsApproval != nil {
		if prompt, err = e.WantsApproval(ctx, c); err != nil {
			return "", err
		}
	}
	if effect == policy.Ask { // The workflow's own words must not stand in for the org's.
		prompt = strings.TrimSpace(fmt.Sprintf("The org's policy has a person approve each call of %s. %s", name, prompt))
	}
	switch {
	case prompt == "" && effect == policy.Allow:
		return "", e.Review.Audit.RecordSoon("tool.allow", target)
	case prompt == "":
		return "", nil
	}
	input := e.Mask.Value(jsonvalue.OrNull(c.Input))
	if len(input) > maxShownInput { // Nobody can approve what they cannot see.
		return "", failure.New(fault.LimitExceeded, "a person must approve this call, and its arguments are over the 240 KiB that can be shown").
			WithHint("split it into smaller calls")
	}
	return fmt.Sprintf("%.2000s\n\n%s %s", prompt, name, input), e.Review.Audit.RecordSoon("tool.ask", target)
}

// askApproval names its question by the call, so every attempt gets the same answer.
func (e *Executor) askApproval(ctx context.Context, c *Call, prompt string) (err error) {
	req := &runnerv1.AskRequest{
		Entry: question.ApprovalEntry + journal.Hash(c.Record.ID(), c.Tool.Name, string(e.Mask.Value(jsonvalue.OrNull(c.Input)))),
		Key:   keyOf(c.Tool.Name), Prompt: prompt, InputJson: question.ApprovalForm(),
	}
	if c.Waiting != nil {
		defer c.Waiting()()
	}
	var answer string
	if e.Pauses != nil {
		var resp *runnerv1.AskResponse
		resp, err = e.Pauses.awaitGate(ctx, req)
		answer = resp.GetAnswerJson()
	} else {
		tries.Bound(ctx, req)
		answer, err = e.Review.Ask(ctx, req)
	}
	if err == nil && !question.Approved(answer) {
		c.Refusal = &facts.Outcome{Denied: notApproved}
	}
	return err
}
