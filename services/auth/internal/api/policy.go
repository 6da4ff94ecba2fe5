package api

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const maxToolRules = 500

// ruleTarget names a rule in the audit log.
func ruleTarget(s *authv1.ToolSelector) string {
	return fmt.Sprintf("tool=%s workflow=%s environment=%s", s.GetTool(), cmp.Or(s.GetWorkflow(), "*"), cmp.Or(s.GetEnvironment(), "*"))
}

// SetToolRule implements PolicyService.
func (s *Server) SetToolRule(ctx context.Context, req *authv1.SetToolRuleRequest) (*authv1.SetToolRuleResponse, error) {
	where, effect := req.GetRule().GetSelector(), req.GetRule().GetEffect()
	action := "policy." + strings.ToLower(strings.TrimPrefix(effect.String(), "TOOL_EFFECT_"))
	return &authv1.SetToolRuleResponse{}, s.change(ctx, action, ruleTarget(where), func(tx database.Querier, org string) error {
		if where.GetEnvironment() != baseClaim {
			if _, err := findEnvironment(ctx, tx, org, where.GetEnvironment()); err != nil {
				return err
			}
		}
		key := []any{org, where.GetTool(), where.GetWorkflow(), where.GetEnvironment()}
		err := checkRoom(ctx, tx, maxToolRules, "rules",
			`SELECT count(*) FROM auth_tool_rules WHERE org_id = $1 AND NOT (tool = $2 AND workflow = $3 AND environment = $4)`, key...)
		if err != nil {
			return err
		}
		return tx.Exec(ctx, `
			INSERT INTO auth_tool_rules (org_id, tool, workflow, environment, effect, updated_at) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (org_id, tool, workflow, environment) DO UPDATE SET effect = excluded.effect, updated_at = excluded.updated_at`,
			append(key, int32(effect), time.Now().UnixMicro())...)
	})
}

// ListToolRules implements PolicyService.
func (s *Server) ListToolRules(ctx context.Context, _ *authv1.ListToolRulesRequest) (*authv1.ListToolRulesResponse, error) {
	rules, err := database.List(ctx, s.db.Querier, func(scan database.Scan) (*authv1.ToolRule, error) {
		var where authv1.ToolSelector
		var effect int32
		var updated int64
		err := scan(&where.Tool, &where.Workflow, &where.Environment, &effect, &updated)
		return &authv1.ToolRule{Selector: &where, Effect: authv1.ToolEffect(effect), UpdateTime: database.Timestamp(updated)}, err
	}, `SELECT tool, workflow, environment, effect, updated_at FROM auth_tool_rules WHERE org_id = $1 ORDER BY tool, workflow, environment`,
		access.From(ctx).GetOrgId())
	return &authv1.ListToolRulesResponse{Rules: rules}, err
}

// DeleteToolRule implements PolicyService.
func (s *Server) DeleteToolRule(ctx context.Context, req *authv1.DeleteToolRuleRequest) (*authv1.DeleteToolRuleResponse, error) {
	where := req.GetSelector()
	return &authv1.DeleteToolRuleResponse{}, s.change(ctx, "policy.delete", ruleTarget(where), func(tx database.Querier, org string) error {
		n, err := tx.ExecCount(ctx, `DELETE FROM auth_tool_rules WHERE org_id = $1 AND tool = $2 AND workflow = $3 AND environment = $4`,
			org, where.GetTool(), where.GetWorkflow(), where.GetEnvironment())
		if err == nil && n == 0 {
			return fault.New(fault.NotFound, "there is no rule for %s", ruleTarget(where)).WithHint("`trestle policy` lists them")
		}
		return err
	})
}
