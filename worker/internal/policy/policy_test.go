package policy_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/worker/internal/policy"
)

func rules(lines ...string) (all []*authv1.ToolRule) {
	effects := map[string]authv1.ToolEffect{"allow": policy.Allow, "ask": policy.Ask, "deny": policy.Deny}
	for _, line := range lines {
		f := strings.Split(line+"  ", " ")
		all = append(all, &authv1.ToolRule{Effect: effects[f[0]], Selector: &authv1.ToolSelector{Tool: f[1], Workflow: f[2], Environment: f[3]}})
	}
	return all
}

func TestTheMostSpecificRuleDecides(t *testing.T) {
	for _, c := range []struct {
		tool  string
		rules []*authv1.ToolRule
		want  authv1.ToolEffect
	}{
		{"bash", nil, policy.NoRule},
		{"bash", rules("deny Bash"), policy.Deny},
		{"read", rules("deny *", "allow read"), policy.Allow},
		{"github__merge", rules("allow *", "ask github__*"), policy.Ask},
		{"github__list", rules("ask github__*", "allow github__list"), policy.Allow},
		{"bash", rules("deny bash", "allow bash deploy"), policy.Allow},
		{"bash", rules("deny bash", "allow bash other"), policy.Deny},
		{"bash", rules("allow * deploy", "ask bash"), policy.Ask},
		{"bash", rules("deny bash  production"), policy.NoRule},
		{"bash", rules("deny bash  @base"), policy.Deny},
		{"run_code", rules("allow *", "deny bash"), policy.Deny},
		{"run_code", rules("allow run_code", "deny bash"), policy.Allow},
	} {
		p := &policy.Policy{Workflow: "deploy", Fetch: func(context.Context) ([]*authv1.ToolRule, error) { return c.rules, nil }}
		if got, err := p.Effect(t.Context(), c.tool); got != c.want || err != nil {
			t.Errorf("%s under %v = %v, %v; want %v", c.tool, c.rules, got, err, c.want)
		}
	}
}

func TestRulesAreReadAgainAndOutlastAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var current []*authv1.ToolRule
		outage := errors.New("down")
		p := &policy.Policy{Fetch: func(context.Context) ([]*authv1.ToolRule, error) { return current, outage }}
		if _, err := p.Effect(t.Context(), "bash"); err == nil {
			t.Error("a call was judged with no rules read")
		}
		for _, step := range []struct {
			rules  []*authv1.ToolRule
			outage error
			want   authv1.ToolEffect
		}{{nil, nil, policy.NoRule}, {rules("deny bash"), nil, policy.Deny}, {nil, outage, policy.Deny}} {
			current, outage = step.rules, step.outage
			time.Sleep(6 * time.Second)
			if got, err := p.Effect(t.Context(), "bash"); got != step.want || err != nil {
				t.Errorf("effect = %v, %v; want %v", got, err, step.want)
			}
		}
	})
}
