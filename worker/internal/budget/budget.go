// Package budget holds a run to the caps in its descriptor. It asks a person
// when the run reaches one, or is about to call a model that max_usd cannot count.
//
// Each question is named by its cap or its model, so a later attempt gets the
// earlier answers back, and with them the raised caps and the prices.
package budget

import (
	"context"
	"maps"
	"slices"
	"sync"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

// fields are the caps, in the order in which they are asked about.
var fields = []string{question.MaxUSD, question.MaxTokens, question.MaxCompute}

// Waiter runs fn as a wait for the open gate that has the entry.
type Waiter func(ctx context.Context, entry string, fn func() error) error

// Budget is one attempt's. Set its fields and call Set before any other use,
// after which it is safe for concurrent use.
type Budget struct {
	// Spent is the run's spending over all attempts.
	Spent func() *hostv1.Spending
	// Ask asks the runner about a gate, once.
	Ask func(context.Context, *runnerv1.AskRequest) (*runnerv1.AskResponse, error)
	// Wait is how Check waits.
	Wait Waiter
	// Cancelled is called with the Refusal when a person answers "cancel". It must not block.
	Cancelled func(error)
	// Evaluated says that the run's calls also count toward the budget of an evaluation, which the runner holds.
	Evaluated bool

	mu sync.Mutex
	// caps holds 0 for a field that has none.
	caps   map[string]float64
	prices map[string]*agentloopv1.ModelPrice
	// unpriced lists the models that wait for a price.
	unpriced  []string
	questions map[question.Budget]*gate
	refusal   error
}

// Set takes the caps from a descriptor.
func (b *Budget) Set(d descriptor.Budget) {
	b.caps = map[string]float64{
		question.MaxUSD: d.MaxUSD, question.MaxTokens: float64(d.MaxTokens), question.MaxCompute: float64(d.MaxComputeSeconds),
	}
	b.prices = map[string]*agentloopv1.ModelPrice{}
	b.questions = map[question.Budget]*gate{}
}

// Snapshot is Spent with the caps.
func (b *Budget) Snapshot() *hostv1.Spending {
	s := b.Spent()
	b.mu.Lock()
	defer b.mu.Unlock()
	s.UsdCap, s.TokensCap, s.ComputeSecondsCap = b.caps[question.MaxUSD], b.caps[question.MaxTokens], b.caps[question.MaxCompute]
	return s
}

// Metering tells agentloop what the caps need of it. It is nil if none counts model calls.
func (b *Budget) Metering() *agentloopv1.Metering {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.caps[question.MaxUSD] == 0 && b.caps[question.MaxTokens] == 0 && len(b.prices) == 0 && !b.Evaluated {
		return nil
	}
	return &agentloopv1.Metering{RequirePrice: b.caps[question.MaxUSD] > 0, Prices: maps.Clone(b.prices)}
}

// NeedPrice notes that agentloop would not call a model without a price. The next Check asks for it.
func (b *Budget) NeedPrice(model string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Contains(b.unpriced, model) {
		b.unpriced = append(b.unpriced, model)
	}
}

// Refusal is why the run must fail, once a person has declined to go on.
func (b *Budget) Refusal() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refusal
}

// Allows reports whether Check would return at once, and without an error.
func (b *Budget) Allows() bool { return b.Refusal() == nil && b.due() == nil }

// Check returns when the run may spend more, or fails with BUDGET_EXCEEDED.
func (b *Budget) Check(ctx context.Context) error { return b.CheckWith(ctx, b.Wait) }

// CheckWith is Check for a caller that waits in a way of its own.
func (b *Budget) CheckWith(ctx context.Context, wait Waiter) error {
	for b.Refusal() == nil {
		q := b.due()
		if q == nil {
			break
		}
		if err := b.await(ctx, q, wait); err != nil {
			return err
		}
	}
	return b.Refusal()
}

// due returns the question that must be answered before the run spends more, or nil.
func (b *Budget) due() *gate {
	s := b.Spent()
	spent := map[string]float64{question.MaxUSD: s.GetUsd(), question.MaxTokens: s.GetTokens(), question.MaxCompute: s.GetComputeSeconds()}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, model := range b.unpriced {
		if b.caps[question.MaxUSD] > 0 && b.prices[model] == nil {
			return b.question(question.Budget{About: question.Price, Model: model}, 0)
		}
	}
	for _, field := range fields {
		if limit := b.caps[field]; limit > 0 && spent[field] >= limit {
			return b.question(question.Budget{About: field, Cap: limit}, spent[field])
		}
	}
	return nil
}

// Recall changes the caps and the prices as earlier attempts were told to, and
// fails if one of them was told to cancel. It asks nobody.
func (b *Budget) Recall(ctx context.Context) error {
	if err := b.recallPrices(ctx); err != nil {
		return err
	}
	for _, field := range fields {
		for b.caps[field] > 0 && b.refusal == nil {
			about := question.Budget{About: field, Cap: b.caps[field]}
			resp, err := b.Ask(ctx, &runnerv1.AskRequest{Entry: about.Entry(), Prompt: field, Recall: true})
			if err != nil {
				return err
			}
			if resp.GetAnswerJson() == "" {
				break
			}
			b.apply(about, resp.GetAnswerJson())
		}
	}
	return b.refusal
}

// recallPrices does not wait for a model to come up as unpriced, since a price file may list it by now.
func (b *Budget) recallPrices(ctx context.Context) error {
	if b.caps[question.MaxUSD] == 0 {
		return nil
	}
	anyModel := question.Budget{About: question.Price}
	resp, err := b.Ask(ctx, &runnerv1.AskRequest{Entry: anyModel.Entry(), Prompt: question.Price, Recall: true, ByPrefix: true})
	for entry, answer := range resp.GetAnswersJson() {
		if about, ok := question.BudgetOf(entry); ok {
			b.apply(about, answer)
		}
	}
	return err
}
