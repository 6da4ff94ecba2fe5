package runner_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func title(n int) string { return fmt.Sprintf(`"title": "v%d"`, n) }

// running gives the version that a new run has in the base, in staging and in production.
func (m *testOrg) running() string {
	var versions []string
	for _, environment := range []string{"base", "staging", "production"} {
		resp, err := m.runs.StartRun(m.owner, &runnerv1.StartRunRequest{Workflow: "w", Environment: environment})
		if fault.Is(err, fault.Conflict) {
			versions = append(versions, "none")
			continue
		}
		versions = append(versions, fmt.Sprint(must(resp, err).GetRun().GetWorkflowVersion()))
	}
	return strings.Join(versions, " ")
}

func TestAnEnvironmentChangesOnlyByItsOwnReleasesOrTheBases(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		promote := func(from, to string, expected uint32) string {
			return refusal(m.workflows.PromoteWorkflow(m.admin, &runnerv1.PromoteWorkflowRequest{Workflow: "w", From: from, To: to, ExpectedVersion: expected}))
		}
		rollback := func(environment string, to, expected uint32) string {
			return refusal(m.workflows.RollbackWorkflow(m.admin,
				&runnerv1.RollbackWorkflowRequest{Workflow: "w", Environment: environment, Version: to, ExpectedVersion: expected}))
		}
		m.deploy("staging", title(1))
		m.want("released to staging alone", m.running(), "none 1 none")
		m.want("a promotion of nothing", promote("production", "base", 0), "CONFLICT .*no release in.*production.*")
		promote("staging", "base", 0)
		m.deploy("staging", title(2))
		waiting := m.begin(&runnerv1.StartRunRequest{Environment: "production"})
		m.want("production follows the base", m.running(), "1 2 1")
		m.want("a promotion of an untried version", promote("staging", "production", 1), "CONFLICT nothing was changed.*")
		promote("staging", "production", 2)
		m.want("the same package is the same version", m.deploy("production", title(2)).GetChanged(), "false")
		m.deploy("production", title(3))
		m.deploy("", title(4))
		m.restart()
		m.want("each has its own", m.running(), "4 2 3")
		m.want("a waiting run", m.get(waiting.GetId()).GetWorkflowVersion(), "1")

		m.want("a rollback", rollback("production", 0, 3), "accepted")
		m.want("the same rollback again", rollback("production", 0, 3), "CONFLICT nothing was changed.*")
		m.want("one back", m.running(), "4 2 2")
		rollback("production", 0, 0)
		m.want("back to what it had from the base", m.running(), "4 2 1")
		m.want("past the first", rollback("production", 0, 0), "CONFLICT .*no version.*before version 1")
		m.want("to a version from elsewhere", rollback("base", 3, 0), "NOT_FOUND .*never released.*")
		rollback("production", 3, 0)
		rollback("", 0, 0)
		m.want("to a named version", m.running(), "1 2 3")

		var history []string
		for req := (&runnerv1.ListReleasesRequest{Workflow: "w", Environment: "production", PageSize: 2}); ; {
			page := must(m.workflows.ListReleases(m.member, req))
			for _, r := range page.GetReleases() {
				history = append(history, fmt.Sprint(r.GetAction(), r.GetVersion(), r.GetSource(), r.GetActorName(), r.GetCurrent()))
			}
			if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
				break
			}
		}
		m.want("the history", strings.Join(history, " "), "rollback3admtrue rollback1admfalse rollback2admfalse deploy3ownfalse promote2stagingadmfalse")
		m.want("the audit log", len(m.audited), "10")
		m.want("a promotion in it", m.audited[3], "user:adm@example.com workflow.promote w version 2 to production from staging")
	})
}

func TestAProtectedEnvironmentHasNoWayRound(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		const release, start = "FORBIDDEN .*protected.*role owner", "FORBIDDEN .*protected.*role admin"
		m.deploy("", title(1))
		m.want("who followed the base", m.protect("production", apiv1.Role_ROLE_OWNER, apiv1.Role_ROLE_ADMIN), `\[w\]`)
		m.want("it does not follow", m.running(), "1 1 none")
		for a := m.take(); a != nil; a = m.take() {
			m.complete(a, "")
		}
		m.deploy("production", title(1))
		m.deploy("", title(2))
		run := func(who context.Context, version uint32) string {
			return refusal(m.runs.StartRun(who, &runnerv1.StartRunRequest{Workflow: "w", Environment: "production", WorkflowVersion: version}))
		}
		m.want("a member's run", run(m.member, 0), start)
		m.want("another version", run(m.admin, 2), release)
		m.want("a script for its agents", refusal(m.runs.StartRun(m.admin,
			&runnerv1.StartRunRequest{Workflow: "w", Environment: "production", ModelScript: `{"version": 1, "agents": [{"replies": [{"text": "hi"}]}]}`})), release)
		m.want("a conversation", refusal(runnerv1.NewSessionServiceClient(m.gateway).CreateSession(m.admin,
			&runnerv1.CreateSessionRequest{Workflow: "w", Environment: "production", WorkflowVersion: 2})), release)
		m.want("a schedule", refusal(runnerv1.NewScheduleServiceClient(m.gateway).CreateSchedule(m.member,
			&runnerv1.CreateScheduleRequest{Workflow: "w", Environment: "production", When: &runnerv1.When{Rate: "1 day"}})), start)
		m.want("a deploy", refusal(m.workflows.DeployWorkflow(m.admin,
			&runnerv1.DeployWorkflowRequest{PackageDigest: m.upload(title(3)), Environment: "production"})), release)
		m.want("catch-up", refusal(m.workflows.DeployWorkflow(m.admin,
			&runnerv1.DeployWorkflowRequest{PackageDigest: m.upload(title(3)), CatchUp: runnerv1.CatchUp_CATCH_UP_ONCE})), release)
		m.want("a promotion", refusal(m.workflows.PromoteWorkflow(m.admin, &runnerv1.PromoteWorkflowRequest{Workflow: "w", From: "base", To: "production"})), release)
		m.want("a rollback", refusal(m.workflows.RollbackWorkflow(m.admin, &runnerv1.RollbackWorkflowRequest{Workflow: "w", Environment: "production"})), release)
		m.want("disabling", refusal(m.workflows.SetWorkflowEnabled(m.member, &runnerv1.SetWorkflowEnabledRequest{Workflow: "w"})), start)
		m.want("deleting", refusal(m.workflows.DeleteWorkflow(m.admin, &runnerv1.DeleteWorkflowRequest{Workflow: "w"})), release)
		m.want("a workspace's reset", refusal(runnerv1.NewWorkspaceServiceClient(m.gateway).ResetWorkspace(m.admin,
			&runnerv1.ResetWorkspaceRequest{Scope: &runnerv1.WorkspaceScope{Workflow: "w", Environment: "production"}})), release)
		m.want("lifting it", refusal(m.workflows.SetProtection(m.admin,
			&runnerv1.SetProtectionRequest{Protection: &runnerv1.Protection{Environment: "production"}})), release)
		m.want("closing it", m.rows.CloseEnvironment(m.t.Context(), m.org, m.environments["production"], "production"), ".*is protected.*")

		for version, want := range map[uint32]string{1: "accepted", 2: release} {
			m.want("the owner's run", run(m.owner, version), "accepted")
			a := m.take()
			child := must(runnerv1.NewChildServiceClient(m.conn).StartChild(m.as(a), &runnerv1.StartChildRequest{Workflow: "w", Key: "k"}))
			m.want("its call of itself", m.get(child.GetRunId()).GetWorkflowVersion(), fmt.Sprint(version))
			m.fail(a, &apiv1.Error{})
			m.want("a member's retry", refusal(m.runs.RetryRun(m.member, &runnerv1.RetryRunRequest{Id: a.GetRunId()})), start)
			m.want("an admin's retry", refusal(m.runs.RetryRun(m.admin, &runnerv1.RetryRunRequest{Id: a.GetRunId()})), want)
			for a := m.take(); a != nil; a = m.take() {
				m.complete(a, "")
			}
		}
	})
}

func TestARunThatFailedOnAVersionThatWasRolledBackRetriesOnTheOlderOne(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", title(1))
		m.deploy("", title(2))
		failed := m.begin(&runnerv1.StartRunRequest{})
		m.fail(m.take(), &apiv1.Error{})
		must(m.workflows.RollbackWorkflow(m.member, &runnerv1.RollbackWorkflowRequest{Workflow: "w"}))
		m.want("the retry", must(m.runs.RetryRun(m.member, &runnerv1.RetryRunRequest{Id: failed.GetId(), Latest: true})).GetRun().GetWorkflowVersion(), "1")
	})
}
