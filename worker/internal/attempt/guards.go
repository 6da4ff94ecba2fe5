package attempt

import (
	"cmp"
	"context"
	"slices"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/policy"
	"github.com/trestle-run/trestle/worker/internal/program"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/taint"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

func (a *attempt) sendAudit(ctx context.Context, actions []*authv1.RunAction) error {
	return a.Retry(ctx, func() error {
		_, err := a.Audit.RecordRunActions(ctx, &authv1.RecordRunActionsRequest{Actions: actions})
		return err
	})
}

// newReview holds the run's tool calls to its org's policy.
func (a *attempt) newReview() *toolcall.Review {
	fetch := func(ctx context.Context) (rules []*authv1.ToolRule, err error) {
		err = a.Retry(ctx, func() error {
			response, err := a.Policies.ListToolRules(telemetry.Untraced(ctx), &authv1.ListToolRulesRequest{})
			rules = response.GetRules()
			return err
		})
		return rules, err
	}
	rules := &policy.Policy{Fetch: fetch, Workflow: a.assignment.GetWorkflow(), Environment: a.assignment.GetEnvironment()}
	return &toolcall.Review{Policy: rules, Audit: &a.audit, Ask: a.askPerson}
}

func (a *attempt) newTaint() *taint.State {
	return taint.New(taint.Config{
		Workspace: a.process.Dirs.Workspace, Temp: a.process.Dirs.Temp, InsideTemp: a.process.Cell.Inside().Temp,
		HoldsSecret: a.holdsSecret, AgentsRunning: a.cells.agentsRunning, Notify: a.reporter.Emit,
		Fail: func(why error) {
			a.kill(why)
			_ = a.process.Kill() // Close reports a failure.
		},
	})
}

func (a *attempt) workspaceGuards(disk int64) workspace.Guards {
	sealer := &snapshot.Sealer{Redactor: a.mask.Redactor, Key: a.journal.WorkspaceKey}
	if names := a.secretNames(); len(names) > 0 {
		sealer.SearchFor = journal.Hash(slices.Compact(slices.Sorted(slices.Values(names)))...)
	}
	return workspace.Guards{
		Sealer: sealer, HasSecrets: func() bool { return len(a.secretNames()) > 0 }, Taint: a.taint,
		MaxBytes: cmp.Or(disk, a.Resources.Disk, a.Resources.MaxDisk), Charge: a.account.Level(),
	}
}

// secretNames lists those that a file of the run's could hold.
func (a *attempt) secretNames() []string {
	return slices.DeleteFunc(a.mask.Names(), func(name string) bool { return name == runToken })
}

// serverEnviron returns the variables of a stdio MCP server, which is one of the program's children.
func (a *attempt) serverEnviron(env *environment, own map[string]string) []string {
	if !a.taint.Marked() {
		return node.Environ(a.process.Env, env.all, own)
	}
	a.taint.Settle()
	a.taint.Withholds(program.Withheld(env.all, env.safe, own))
	return node.Environ(a.process.Env, env.safe, own)
}
