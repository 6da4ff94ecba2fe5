package cli

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker"
)

const effectPrefix = "TOOL_EFFECT_"

var toolPattern = regexp.MustCompile(`^([^*,\s]+\*?|\*)$`)

// ruleCommand is a command about the rule that its argument and its flags select.
func ruleCommand(verb, short string, run func(*session, *authv1.ToolSelector) error) *cobra.Command {
	var where authv1.ToolSelector
	cmd := remote(verb+" TOOL", short, func(s *session, args []string) error {
		if where.Tool = args[0]; !toolPattern.MatchString(where.GetTool()) {
			return fault.New(fault.Validation, "%q is not the name of a tool", where.GetTool()).
				WithHint("give one name for each rule, such as bash, or the start of some and a *, such as 'github__*'")
		}
		if strings.EqualFold(where.GetEnvironment(), "base") {
			where.Environment = "@base"
		}
		return run(s, &where)
	})
	cmd.Flags().StringVar(&where.Workflow, "workflow", "", "only in the workflow with this `SLUG` (default: all)")
	cmd.Flags().StringVarP(&where.Environment, "environment", "e", "", "only in the environment of this `NAME`, or in base (default: all)")
	return cmd
}

// isSlip reports whether a rule for name misses the built-in tool guess, which it resembles.
func isSlip(name, guess string) bool {
	return guess != "" && !strings.EqualFold(name, guess) && !strings.HasSuffix(name, "*") && !strings.Contains(name, "__")
}

func policyCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the org's rules for tools", func(s *session, _ []string) error {
			resp, err := authv1.NewPolicyServiceClient(s.conn).ListToolRules(s.ctx, &authv1.ListToolRulesRequest{})
			const none = "No rules, so every tool is allowed. `trestle policy ask TOOL` adds one."
			return listing(s.cmd, resp.GetRules(), err, none, "EFFECT TOOL WORKFLOW ENVIRONMENT UPDATED", func(r *authv1.ToolRule) []string {
				where, effect := r.GetSelector(), show.Enum(r.GetEffect())
				return []string{effect, where.GetTool(), cmp.Or(where.GetWorkflow(), "*"), cmp.Or(where.GetEnvironment(), "*"), show.Time(r.GetUpdateTime())}
			})
		}))
	}
	set := func(verb, short string) *cobra.Command {
		return ruleCommand(verb, short, func(s *session, where *authv1.ToolSelector) error {
			rule := &authv1.ToolRule{Selector: where, Effect: authv1.ToolEffect(authv1.ToolEffect_value[effectPrefix+strings.ToUpper(verb)])}
			_, err := authv1.NewPolicyServiceClient(s.conn).SetToolRule(s.ctx, &authv1.SetToolRuleRequest{Rule: rule})
			if guess := descriptor.Nearest(where.GetTool(), worker.BuiltinTools()); err == nil && isSlip(where.GetTool(), guess) {
				note("warning: no built-in tool is named %s, so the rule holds only for an author's own; did you mean %s?", where.GetTool(), guess)
			}
			if slug := where.GetWorkflow(); err == nil && slug != "" {
				if _, err := runnerv1.NewWorkflowServiceClient(s.conn).GetWorkflow(s.ctx, &runnerv1.GetWorkflowRequest{Workflow: slug}); fault.Is(err, fault.NotFound) {
					note("warning: there is no workflow %s yet, so the rule holds for none", slug)
				}
			}
			return done(err, "Set the rule: %s the tool named %s, in %s and %s.", verb, where.GetTool(),
				cmp.Or(where.GetWorkflow(), "every workflow"), cmp.Or(strings.TrimPrefix(where.GetEnvironment(), "@"), "every environment"))
		})
	}
	remove := ruleCommand("delete", "Delete a rule", func(s *session, where *authv1.ToolSelector) error {
		_, err := authv1.NewPolicyServiceClient(s.conn).DeleteToolRule(s.ctx, &authv1.DeleteToolRuleRequest{Selector: where})
		return done(err, "Deleted the rule for %s.", where.GetTool())
	})
	return group("policy", "Allow, ask about or deny tools, in every workflow of the org", list,
		set("allow", "Let a tool run, in spite of a wider rule; a name may end in *"),
		set("ask", "Have a person approve each call of a tool; a name may end in *"),
		set("deny", "Keep a tool from running; a name may end in *"), remove)
}
