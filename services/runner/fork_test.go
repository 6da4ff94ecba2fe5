package runner_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// record completes a run that has an agent and then the step "pay".
func (m *testOrg) record(environment string) string {
	id := m.begin(&runnerv1.StartRunRequest{Environment: environment}).GetId()
	reply := &journalv1.Record_Message{Message: &agentloopv1.Message{Role: agentloopv1.Role_ROLE_ASSISTANT}}
	var records []*runnerv1.JournalRecord
	for i, record := range []*journalv1.Record{
		{Begin: &journalv1.Begin{Kind: "agent", AgentNumber: 1}, Kind: reply}, {Kind: &journalv1.Record_End{}},
		{Begin: &journalv1.Begin{Kind: "step", Name: "pay"}, Kind: &journalv1.Record_Started{Started: &journalv1.Started{Label: "pay", Write: true}}},
	} {
		records = append(records, &runnerv1.JournalRecord{Position: int64(i + 1), Key: string(rune('a' + i/2)), Format: 1, Body: must(proto.Marshal(record))})
	}
	m.finish(m.take(), &runnerv1.Outcome{Kind: &runnerv1.Outcome_OutputJson{}}, records...)
	return id
}

// fork asks for one from "pay", unless the request has another point.
func (m *testOrg) fork(who context.Context, id string, req *runnerv1.ForkRunRequest) (*runnerv1.Run, error) {
	full := &runnerv1.ForkRunRequest{RunId: id, From: "pay", ConfirmWrites: true}
	proto.Merge(full, req)
	resp, err := runnerv1.NewForkServiceClient(m.gateway).ForkRun(who, full)
	return resp.GetRun(), err
}

func TestWhoMayFork(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("production", title(1))
		m.deploy("staging", title(1))
		inProduction, inStaging := m.record("production"), m.record("staging")
		m.deploy("production", title(2))
		m.deploy("staging", title(2))
		m.protect("production", apiv1.Role_ROLE_OWNER, apiv1.Role_ROLE_ADMIN)
		m.audited = nil
		type ask = runnerv1.ForkRunRequest
		const start, release = "FORBIDDEN .* needs the role admin", "FORBIDDEN .* needs the role owner"
		m.want("a member", refusal(m.fork(m.member, inProduction, &ask{})), start)
		m.want("a member, out of production", refusal(m.fork(m.member, inProduction, &ask{Environment: "staging"})), start)
		m.want("a member, into production", refusal(m.fork(m.member, inStaging, &ask{Environment: "production"})), start)
		m.want("other code", refusal(m.fork(m.admin, inProduction, &ask{Latest: true})), release)
		m.want("other code, elsewhere", refusal(m.fork(m.admin, inProduction, &ask{Latest: true, Environment: "staging"})), release)
		into := must(runnerv1.NewForkServiceClient(m.gateway).ForkRun(m.admin, &ask{RunId: inStaging, From: "pay", Environment: "production", DryRun: true}))
		m.want("the points that production gets of staging's", into.GetPlan().GetKeptPoints(), "0")
		m.want("unconfirmed", refusal(runnerv1.NewForkServiceClient(m.gateway).ForkRun(m.admin, &ask{RunId: inProduction, From: "pay"})), `CONFLICT .*writes.*\(1\).* pay`)
		m.want("no such point", refusal(m.fork(m.admin, inProduction, &ask{From: "nothing"})), "NOT_FOUND .*")
		m.want("a provider alone", refusal(m.fork(m.admin, inProduction, &ask{Provider: "openai"})), "VALIDATION .*")
		m.want("a dry run", refusal(m.fork(m.admin, inProduction, &ask{DryRun: true})), "accepted")
		m.want("the runs so far", m.all(), "w production 1, w staging 1")

		m.want("an admin", must(m.fork(m.admin, inProduction, &ask{})).GetWorkflowVersion(), "1")
		once := must(m.fork(m.owner, inProduction, &ask{Latest: true, RequestId: "once"}))
		m.want("a repeat", must(m.fork(m.owner, inProduction, &ask{Latest: true, RequestId: "once"})).GetId(), once.GetId())
		m.want("the audit log", strings.Join(m.audited, "\n"), `[^\n]* run.fork [^\n]*\n[^\n]* run.fork `+inProduction+
			` \(w version 1 in production\) from "pay" as `+once.GetId()+` \(version 2 in production\)`)
	})
}

func TestAForkTakesItsTurnAndDisplacesNoRun(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"concurrency": {"mode": "latest_wins"}`)
		id := m.record("")
		waiting := m.begin(&runnerv1.StartRunRequest{})
		forked := must(m.fork(m.member, id, nil))
		m.want("the run that was there", m.get(waiting.GetId()).GetStatus(), ".*QUEUED")
		m.want("the fork is behind", m.get(forked.GetId()).GetBehindRunId(), waiting.GetId())
	})
}

func TestAForksCallOfItsOwnWorkflowSavesNothingEither(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"callable_by": "anyone_in_org"`)
		m.deploy("", `"slug": "other", "callable_by": "anyone_in_org"`)
		must(m.fork(m.member, m.record(""), nil))
		a := m.take()
		for workflow, want := range map[string]string{"w": "true", "other": "false"} {
			child := must(runnerv1.NewChildServiceClient(m.conn).StartChild(m.as(a), &runnerv1.StartChildRequest{Workflow: workflow, Key: "k"}))
			m.want("a child of "+workflow+" discards", m.get(child.GetRunId()).GetVariant().GetDiscardWorkspace(), want)
		}
	})
}

func TestAForkOfAnExpiredRecordingStartsNothing(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", title(1))
		id := m.record("")
		m.stop() // Or its periodic jobs would run all week.
		m.stop = func() {}
		time.Sleep(7*24*time.Hour - time.Minute)
		m.restart()
		m.want("just in time", refusal(m.fork(m.member, id, &runnerv1.ForkRunRequest{DryRun: true})), "accepted")
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		m.want("after 7 days", refusal(m.fork(m.member, id, nil)), "CONFLICT the recording of run .* has expired")
		m.want("the runs", m.all(), "w  1")
	})
}
