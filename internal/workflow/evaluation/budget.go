package evaluation

import (
	"strings"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// overBudget begins each message of OverBudget, and none about a run's own budget.
const overBudget = "the evaluation has "

// OverBudget says why an evaluation whose runs have spent this much may not go on, or is nil.
func OverBudget(e *runnerv1.Evaluation, spent *apiv1.Usage) error {
	tokens := spent.GetInputTokens() + spent.GetOutputTokens()
	switch {
	case e.GetMaxUsd() > 0 && spent.GetCostUsd() >= e.GetMaxUsd():
		return fault.New(fault.BudgetExceeded, overBudget+"spent $%.4f, and its budget is $%g", spent.GetCostUsd(), e.GetMaxUsd()).
			WithHint("raise --max-usd, or run fewer cases")
	case e.GetMaxTokens() > 0 && tokens >= e.GetMaxTokens():
		return fault.New(fault.BudgetExceeded, overBudget+"used %d tokens, and its budget is %d", tokens, e.GetMaxTokens()).
			WithHint("raise --max-tokens, or run fewer cases")
	case e.GetMaxUsd() > 0 && e.GetMaxTokens() == 0 && spent.GetUnpricedCalls() > 0:
		return fault.New(fault.BudgetExceeded, overBudget+"called a model with no price, which its budget in dollars cannot count").
			WithHint("add --max-tokens, or add the model to the server's --prices")
	}
	return nil
}

// IsOverBudget reports whether a run's error is one of OverBudget's.
func IsOverBudget(why *apiv1.Error) bool {
	return why.GetCode() == fault.BudgetExceeded && strings.HasPrefix(why.GetMessage(), overBudget)
}
