package agent

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/question"
	"github.com/trestle-run/trestle/worker/internal/budget"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/taint"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tries"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// Oversight is how people and budgets reach a team. Every field is required.
type Oversight struct {
	Waits  *wait.Tracker
	Budget *budget.Budget
	Drain  *wait.Drain
	Doubts *doubt.Asker
	Review *toolcall.Review
	Taint  *taint.State
	// Ask returns a gate's answer.
	Ask func(context.Context, *runnerv1.AskRequest) (answerJSON string, err error)
}

const humanInputSchema = `{"type":"object","properties":{"prompt":{"type":"string","description":"The question, with all that the person needs to answer it"},` +
	`"input":{"type":"object","description":"Leave out for free text","properties":{"kind":{"type":"string","enum":["text","choice","multiselect"]},` +
	`"options":{"type":"array","items":{"type":"string"}},"allowOther":{"type":"boolean"}},"required":["kind"]}},"required":["prompt"]}`

// humanInputTool is read-only so that, after a crash, it runs again and finds its gate.
func (o Oversight) humanInputTool() tools.Tool {
	return tools.Tool{
		Name: "human_input", InputSchema: humanInputSchema, Effects: tools.Read,
		Description: "Ask a person, and wait for the answer, which may take hours. Use it only for what you cannot find out or may not decide.",
		Run: func(ctx context.Context, call tools.Call) (tools.Result, error) {
			var args struct {
				Prompt string
				Input  json.RawMessage
			}
			if json.Unmarshal([]byte(call.InputJSON), &args) != nil || strings.TrimSpace(args.Prompt) == "" {
				return tools.Result{}, errors.New(`give the question as {"prompt": "..."}`)
			}
			if _, err := question.Parse(string(args.Input)); err != nil {
				args.Input = json.RawMessage(`{"kind":"text"}`)
			}
			req := &runnerv1.AskRequest{
				Entry: "tool " + journal.Hash(call.Scope, call.ID, call.InputJSON), Key: call.ID, Prompt: args.Prompt, InputJson: string(args.Input),
			}
			tries.Bound(ctx, req)
			answer, err := o.Ask(ctx, req)
			return tools.Result{Text: answer}, err
		},
	}
}
