// Package policy says what an org's rules make of a tool call.
package policy

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
)

// The effects of a rule. NoRule lets a call run, as Allow does.
const (
	NoRule = authv1.ToolEffect_TOOL_EFFECT_UNSPECIFIED
	Allow  = authv1.ToolEffect_TOOL_EFFECT_ALLOW
	Ask    = authv1.ToolEffect_TOOL_EFFECT_ASK
	Deny   = authv1.ToolEffect_TOOL_EFFECT_DENY
)

const (
	// freshFor is how long rules are used before they are read again.
	freshFor = 5 * time.Second
	// refreshTimeout bounds how long an outage holds up a run that has rules already.
	refreshTimeout = time.Second
)

// Policy serves one attempt. Set its fields before use. It is safe for concurrent use.
type Policy struct {
	// Fetch outlasts outages, until its context ends.
	Fetch func(context.Context) ([]*authv1.ToolRule, error)
	// Environment is empty for the base.
	Workflow, Environment string

	mu    sync.Mutex
	rules []*authv1.ToolRule
	read  time.Time
}

// Effect returns what becomes of a call of a tool.
func (p *Policy) Effect(ctx context.Context, tool string) (authv1.ToolEffect, error) {
	rules, err := p.current(ctx)
	rule := p.decisive(rules, tool)
	// Code can start any command, so bash's rule holds for it too, unless it has one of its own.
	if tool == "run_code" && rule.GetSelector().GetTool() != tool {
		return max(rule.GetEffect(), p.decisive(rules, "bash").GetEffect()), err
	}
	return rule.GetEffect(), err
}

func (p *Policy) current(ctx context.Context) ([]*authv1.ToolRule, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	first := p.read.IsZero()
	if !first && time.Since(p.read) < freshFor {
		return p.rules, nil
	}
	if !first {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, refreshTimeout)
		defer cancel()
	}
	if rules, err := p.Fetch(ctx); err == nil {
		p.rules = rules
	} else if first {
		return nil, err
	}
	p.read = time.Now()
	return p.rules, nil
}

// decisive returns the most specific rule that matches, and among equals the strictest. It is nil if none does.
func (p *Policy) decisive(rules []*authv1.ToolRule, tool string) (best *authv1.ToolRule) {
	bestRank := -1
	for _, rule := range rules {
		rank, matches := p.rank(rule.GetSelector(), tool)
		if matches && (rank > bestRank || rank == bestRank && rule.GetEffect() > best.GetEffect()) {
			best, bestRank = rule, rank
		}
	}
	return best
}

// rank counts 2 for each of the tool, the workflow and the environment that is named, and 1 for the start of a tool's name.
func (p *Policy) rank(s *authv1.ToolSelector, tool string) (rank int, matches bool) {
	switch prefix, open := strings.CutSuffix(s.GetTool(), "*"); {
	case open && strings.HasPrefix(strings.ToLower(tool), strings.ToLower(prefix)):
		rank = min(len(prefix), 1)
	case strings.EqualFold(s.GetTool(), tool):
		rank = 2
	default:
		return 0, false
	}
	for _, pair := range [][2]string{{strings.ToLower(s.GetWorkflow()), strings.ToLower(p.Workflow)}, {s.GetEnvironment(), cmp.Or(p.Environment, "@base")}} {
		if wanted, actual := pair[0], pair[1]; wanted == actual {
			rank += 2
		} else if wanted != "" {
			return 0, false
		}
	}
	return rank, true
}
