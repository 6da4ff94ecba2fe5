package run

import (
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// OverBudget says why an evaluation whose runs have spent this much may not go on, or is nil.
func OverBudget(e *runnerv1.Evaluation, spent *apiv1.Usage) *fault.Error {
	tokens := spent.GetInputTokens() + spent.GetOutputTokens()
	switch {
	case e.GetMaxUsd() > 0 && spent.GetCostUsd() >= e.GetMaxUsd():
		return fault.New(fault.BudgetExceeded, "the evaluation has spent $%.4f, and its budget is $%g", spent.GetCostUsd(), e.GetMaxUsd()).
			WithHint("raise --max-usd, or run fewer cases")
	case e.GetMaxTokens() > 0 && tokens >= e.GetMaxTokens():
		return fault.New(fault.BudgetExceeded, "the evaluation has used %d tokens, and its budget is %d", tokens, e.GetMaxTokens()).
			WithHint("raise --max-tokens, or run fewer cases")
	case e.GetMaxUsd() > 0 && e.GetMaxTokens() == 0 && spent.GetUnpricedCalls() > 0:
		return fault.New(fault.BudgetExceeded, "the evaluation has called a model with no price, which its budget in dollars cannot count").
			WithHint("add --max-tokens, or add the model to the server's --prices")
	}
	return nil
}

// Stop fails a run that has not ended. A living attempt is first told to stop, so that it still reports what it has spent.
func (r *Run) Stop(why *fault.Error, now time.Time) {
	switch {
	case r.Ended() || r.Status == Cancelling:
	case r.LeaseUntil < now.UnixMicro():
		r.become(Failed, why.Proto(), now)
	default:
		r.Error = why.Proto()
		r.become(Cancelling, r.Error, now)
	}
}
