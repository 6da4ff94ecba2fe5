// Package usage sums up what model calls consume.
package usage

import apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"

// Add adds what some calls consumed to a sum.
func Add(sum, call *apiv1.Usage) {
	sum.InputTokens += call.GetInputTokens()
	sum.OutputTokens += call.GetOutputTokens()
	sum.CacheReadTokens += call.GetCacheReadTokens()
	sum.CacheWriteTokens += call.GetCacheWriteTokens()
	sum.ModelCalls += call.GetModelCalls()
	sum.UnpricedCalls += call.GetUnpricedCalls()
	if cost := call.GetCostUsd(); cost > 0 && cost < 1e9 { // Not NaN or infinite, which SQLite cannot hold.
		sum.CostUsd += cost
	}
}
