package budget

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// gate is one question, which any number of calls may wait for.
type gate struct {
	about        question.Budget
	prompt       string
	open, closed atomic.Bool
	// polling holds a token while one of those calls asks the runner.
	polling chan struct{}
}

// question needs the lock.
func (b *Budget) question(about question.Budget, spent float64) *gate {
	if q := b.questions[about]; q != nil {
		return q
	}
	q := &gate{about: about, polling: make(chan struct{}, 1)}
	if about.About == question.Price {
		q.prompt = fmt.Sprintf("The model %s has no price, so the run's budget.max_usd of %s cannot count its calls. "+
			"Give its prices for this run, or go on with no cap on dollars?", about.Model, about.Show(b.caps[question.MaxUSD]))
	} else {
		q.prompt = fmt.Sprintf("The run has used %s, and its budget.%s is %s. Raise the cap?", about.Show(spent), about.About, about.Show(about.Cap))
	}
	b.questions[about] = q
	return q
}

// await returns once the question's answer has been applied.
func (b *Budget) await(ctx context.Context, q *gate, wait Waiter) error {
	// The gate must be open before the run counts as waiting, or parking it would wake it at once.
	if !q.open.Load() {
		if err := b.poll(ctx, q, true); err != nil || q.closed.Load() {
			return err
		}
	}
	return wait(ctx, q.about.Entry(), func() error {
		select {
		case q.polling <- struct{}{}:
			defer func() { <-q.polling }()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		for !q.closed.Load() {
			if err := b.poll(ctx, q, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// poll opens the question's gate if need be, and applies its answer if it has one.
func (b *Budget) poll(ctx context.Context, q *gate, noWait bool) error {
	input, _ := json.Marshal(q.about.Form()) // It holds only strings.
	resp, err := b.Ask(ctx, &runnerv1.AskRequest{
		Entry: q.about.Entry(), Key: "budget", Prompt: q.prompt, InputJson: string(input), NoWait: noWait,
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	q.open.Store(true)
	if resp.GetAnswerJson() != "" && !q.closed.Swap(true) {
		b.apply(q.about, resp.GetAnswerJson())
	}
	return nil
}

// apply acts on an answer. It needs the lock.
func (b *Budget) apply(about question.Budget, answerJSON string) {
	var given struct{ Value string }
	_ = json.Unmarshal([]byte(answerJSON), &given) // Read refuses what is left empty.
	answer, err := about.Read(given.Value)
	field, why := about.About, "the run reached its budget."+about.About+" of "+about.Show(about.Cap)
	fix := "raise budget." + field + ", deploy"
	if about.About == question.Price {
		field, why = question.MaxUSD, "the model "+about.Model+" has no price for budget.max_usd to count"
		fix = "add its price to the file of --prices"
	}
	switch {
	case err != nil || answer.Cancel:
		b.refusal = fault.New(fault.BudgetExceeded, "%s, and a person answered %.100q", why, given.Value).
			WithHint("%s, and go on with `trestle runs retry ID --latest`", fix)
		b.Cancelled(b.refusal)
	case answer.Lift:
		b.caps[field] = 0
	case about.About == question.Price:
		b.prices[about.Model] = &agentloopv1.ModelPrice{Input: answer.Input, Output: answer.Output}
	case b.caps[field] > 0: // Another answer may have lifted it meanwhile.
		b.caps[field] = answer.Cap
	}
}
