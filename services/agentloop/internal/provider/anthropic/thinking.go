package anthropic

import (
	"cmp"
	"regexp"

	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

const (
	// budgetBase is what the shares are of, unless the operator set a limit.
	budgetBase = 8192
	// minBudget is the API's, and also the room that is left for the reply.
	minBudget = 1024
)

var shares = map[string]float64{"minimal": 0.1, "low": 0.2, "medium": 0.5, "high": 0.8, "xhigh": 0.95, "max": 1}

var (
	// From Claude 4.7 on, a model takes an effort and refuses a budget.
	takesEffort = regexp.MustCompile(`(?i)claude-[a-z]+-(4[-.][7-9]|[5-9]|[1-9]\d)\b`)
	// Claude 4.6 takes either, and only the effort can ask for the most.
	takesBoth = regexp.MustCompile(`(?i)claude-[a-z]+-4[-.]6\b`)
	// These refuse "disabled". Knowing them by name saves a call; others say so themselves.
	thinksBetweenTools = regexp.MustCompile(`(?i)claude-sonnet-5[-.][5-9]\b`)
	alwaysThinks       = regexp.MustCompile(`(?i)claude-(fable|mythos|opus-5[-.][5-9])\b`)
)

type thinking struct {
	Type    string            `json:"type"`
	Budget  int               `json:"budget_tokens,omitempty"`
	Display string            `json:"display,omitempty"`
	Binding map[string]string `json:"block_binding,omitempty"`
}

// think words the agent's reasoning for its model. What the model does not
// support is sent all the same, so that the API refuses it by name.
func think(agent provider.Agent) (t *thinking, effort string, maxTokens int) {
	effort, maxTokens = agent.Reasoning.GetEffort(), cmp.Or(agent.MaxOutput, defaultMaxOutput)
	budget := int(agent.Reasoning.GetMaxTokens())
	switch {
	case effort == "" && budget == 0:
		return nil, "", maxTokens
	case effort == "none" && alwaysThinks.MatchString(agent.Model):
		return &thinking{Type: "adaptive"}, "low", maxTokens
	case effort == "none" && thinksBetweenTools.MatchString(agent.Model):
		return &thinking{Type: "between_tools"}, "", maxTokens
	case effort == "none":
		return &thinking{Type: "disabled"}, "", maxTokens
	case effort != "" && takesEffort.MatchString(agent.Model), effort == "max" && takesBoth.MatchString(agent.Model):
		if effort == "xhigh" || effort == "max" {
			maxTokens = cmp.Or(agent.MaxOutput, deepMaxOutput)
		}
		return &thinking{Type: "adaptive", Display: "summarized"}, effort, maxTokens
	case effort != "":
		budget = int(shares[effort] * float64(cmp.Or(agent.MaxOutput, budgetBase)))
	}
	budget = max(budget, minBudget)
	return &thinking{Type: "enabled", Budget: budget}, "", max(maxTokens, budget+minBudget)
}

// rethink changes the thinking settings that err refuses, and reports whether
// the call should be made again. No change leads back to an earlier one.
func (c *conversation) rethink(err error) bool {
	kind := cmp.Or(c.thinking, &thinking{}).Type
	// Newer models refuse thinking whose history has since been edited, unless told to drop it.
	edited := provider.Refuses(err, "bound to a different conversation")
	switch {
	case kind == "disabled" && provider.Refuses(err, "between_tools"):
		c.thinking = &thinking{Type: "between_tools"}
	case (kind == "disabled" || kind == "between_tools") && provider.Refuses(err, "thinking", kind, "not supported"),
		kind == "between_tools" && edited:
		c.thinking, c.effort = &thinking{Type: "adaptive"}, "low"
	case kind == "enabled" && provider.Refuses(err, "Expected `thinking`"):
		// Another model began this turn. Anthropic's own API then stops thinking by itself.
		c.thinking = nil
	case edited && c.thinking.beta() == "":
		c.thinking = cmp.Or(c.thinking, &thinking{Type: "adaptive"})
		c.thinking.Binding = map[string]string{"prefix_mismatch_behavior": "drop_block"}
	default:
		return false
	}
	return true
}

func (t *thinking) beta() string {
	if t == nil || t.Binding == nil {
		return ""
	}
	return "thinking-binding-controls-2026-08-01"
}
