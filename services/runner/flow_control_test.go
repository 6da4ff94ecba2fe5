package runner_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// inputs claims all that can be had now, and gives the runs' inputs.
func (m *testOrg) inputs() (taken []*runnerv1.Assignment, inputs string) {
	for a := m.take(); a != nil; a = m.take() {
		taken, inputs = append(taken, a), inputs+a.GetInputJson()
	}
	return taken, inputs
}

// work completes all that can be had now.
func (m *testOrg) work() string {
	taken, inputs := m.inputs()
	for _, a := range taken {
		m.complete(a, "")
	}
	return inputs
}

func TestALimitAdmitsByPriorityAndEachEnvironmentHasItsOwn(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"concurrency": {"mode": "limited", "limit": 2}`)
		var last *runnerv1.Run
		for i, priority := range []int32{0, 1, -1, 0, 5, 0} {
			last = m.begin(&runnerv1.StartRunRequest{InputJson: fmt.Sprint(i), Priority: priority})
		}
		m.begin(&runnerv1.StartRunRequest{InputJson: "9", Environment: "staging"})
		m.want("who the last is behind", last.GetBehindRunId(), ".{26}")
		for _, want := range []string{"109", "43", "52", ""} {
			m.want("a round", m.work(), want)
		}
	})
}

func TestARateHoldsEvenWhenWorkersComeBackToAFullQueue(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"rate": {"limit": 2, "per": "3s"}`)
		var runs []*runnerv1.Run
		for i := range 7 {
			runs = append(runs, m.begin(&runnerv1.StartRunRequest{InputJson: fmt.Sprint(i)}))
		}
		must(m.runs.CancelRun(m.member, &runnerv1.CancelRunRequest{Id: runs[1].GetId()}))
		time.Sleep(10*time.Second + 300*time.Millisecond)
		m.want("after a time with no worker", m.work(), "02")
		m.restart()
		for _, want := range []string{"34", "56"} {
			time.Sleep(3*time.Second - time.Millisecond)
			m.want("just before the period's end", m.work(), "")
			time.Sleep(50 * time.Millisecond)
			m.want("just after it", m.work(), want)
		}
	})
}

func TestADebounceStartsOnlyTheLastInputOfEachKey(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"debounce": {"period": "3s", "max_wait": "9s", "key": "${input[0]}"}`)
		m.deploy("", `"slug": "listener", "triggers": [{"kind": "workflow_run", "workflows": ["w"], "conclusions": ["cancelled"]}]`)
		first := m.begin(&runnerv1.StartRunRequest{InputJson: "[1,1]"})
		m.begin(&runnerv1.StartRunRequest{InputJson: "[2,1]"})
		time.Sleep(2 * time.Second)
		second := m.begin(&runnerv1.StartRunRequest{InputJson: "[1,2]"})
		m.restart()
		time.Sleep(2 * time.Second)
		m.want("the quiet key", m.work(), `\[2,1\]`)
		m.want("the one that was replaced", m.get(first.GetId()).GetError().GetMessage(), ".*"+second.GetId()+".*")
		time.Sleep(2 * time.Second)
		m.want("the other", m.work(), `\[1,2\]`)

		var started string
		for i := range 7 {
			m.begin(&runnerv1.StartRunRequest{InputJson: fmt.Sprintf("[1,%d]", i)})
			time.Sleep(2 * time.Second)
			started += m.work()
		}
		m.want("a stream with no pause", started, `\[1,4\]`)
		m.want("what the replaced ones triggered", strings.Contains(m.all(), "listener"), "false")
	})
}

func TestATimeoutCountsFromTheStartAndIncludesWaits(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"timeout": "4s", "retry": {"max_attempts": 3}, "concurrency": {"mode": "serial"}`)
		working, parked := m.begin(&runnerv1.StartRunRequest{}).GetId(), m.begin(&runnerv1.StartRunRequest{}).GetId()
		state := func(id string) string { r := m.get(id); return fmt.Sprint(r.GetStatus(), " ", r.GetError().GetCode()) }
		time.Sleep(5 * time.Second)
		a := m.take()
		told := must(runnerv1.NewAttemptServiceClient(m.conn).AwaitCancel(m.as(a), &runnerv1.AwaitCancelRequest{}))
		m.want("its worker is told", fmt.Sprint(told.GetCancelled(), time.Since(m.get(working).GetStartTime().AsTime())), "true [45](\\.\\d+)?s")
		m.want("until it has stopped, the next", m.take(), "<nil>")
		m.fail(a, &apiv1.Error{Code: fault.Cancelled})
		m.want("the working run", state(working), "RUN_STATUS_FAILED TIMEOUT")

		m.finish(m.take(), &runnerv1.Outcome{Kind: &runnerv1.Outcome_Parked{Parked: &runnerv1.Parked{WakeTime: timestamppb.New(time.Now().Add(time.Hour))}}})
		m.restart()
		time.Sleep(3 * time.Second)
		m.want("the parked run", state(parked), "RUN_STATUS_SLEEPING ")
		time.Sleep(2 * time.Second)
		m.want("the parked run", state(parked), "RUN_STATUS_FAILED TIMEOUT")
	})
}

func TestARetryKeepsWhatFinishedAndOnlyTheLastFailureIsSeen(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"retry": {"max_attempts": 3, "backoff": "2s"}`)
		m.deploy("", `"slug": "listener", "triggers": [{"kind": "workflow_run", "workflows": ["w"]}]`)
		id, flaky := m.begin(&runnerv1.StartRunRequest{}).GetId(), &apiv1.Error{Code: "FLAKY"}
		ask := func(a *runnerv1.Assignment, entry string) string {
			return must(runnerv1.NewGateServiceClient(m.conn).Ask(m.as(a),
				&runnerv1.AskRequest{Entry: entry, Key: entry, Prompt: "?", InputJson: `{"kind": "text"}`, NoWait: true})).GetAnswerJson()
		}
		answer := func(key string) {
			must(runnerv1.NewGateServiceClient(m.gateway).AnswerGate(m.member, &runnerv1.AnswerGateRequest{RunId: id, Key: key, Value: new("yes")}))
		}
		a := m.take()
		ask(a, "doubt 1")
		ask(a, "open")
		answer("doubt 1")
		record := func(position int64, key string, omit runnerv1.Omit) *runnerv1.JournalRecord {
			return &runnerv1.JournalRecord{Position: position, Key: key, Format: 1, Omit: omit}
		}
		m.fail(a, flaky, record(1, "post", 0), record(2, "agent", 0), record(3, "done", 0),
			record(4, "post", runnerv1.Omit_OMIT_ENTRY), record(5, "agent", runnerv1.Omit_OMIT_RECORD))
		m.restart()
		answer("open")
		time.Sleep(time.Second)
		m.want("during the backoff", m.take(), "<nil>")
		time.Sleep(2 * time.Second)

		a = m.take()
		var keys []string
		for _, r := range must(runnerv1.NewJournalServiceClient(m.conn).ReadJournal(m.as(a), &runnerv1.ReadJournalRequest{})).GetRecords() {
			keys = append(keys, r.GetKey())
		}
		m.want("the second try's journal", strings.Join(keys, " "), "agent done")
		m.want("the answer to the first try's doubt", ask(a, "doubt 1"), "")
		m.want("the answer that came in the backoff", ask(a, "open"), ".*yes.*")
		m.fail(a, flaky)
		time.Sleep(3 * time.Second)
		m.want("during a longer backoff", m.take(), "<nil>")
		m.want("triggered so far", strings.Count(m.all(), "listener"), "0")
		time.Sleep(2 * time.Second)
		m.fail(m.take(), flaky)
		m.want("in the end", fmt.Sprint(m.get(id).GetStatus(), m.get(id).GetRetries(), strings.Count(m.all(), "listener")), "RUN_STATUS_FAILED 2 1")
	})
}

func TestSomeFailuresAreNotRetried(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"retry": {"max_attempts": 3, "backoff": "1m"}`)
		m.deploy("staging", `"retry": {"max_attempts": 3, "backoff": "1m"}, "timeout": "1m"`)
		for why, environment := range map[*apiv1.Error]string{
			{Code: "BAD", Fatal: true}: "", {Code: fault.OutcomeUnknown}: "", {Code: fault.BudgetExceeded}: "", {Code: "LATE"}: "staging",
		} {
			id := m.begin(&runnerv1.StartRunRequest{Environment: environment}).GetId()
			m.fail(m.take(), why)
			m.want("the run's error", m.get(id).GetError().GetCode(), why.GetCode())
		}
	})
}

func TestAProtectedEnvironmentLeavesTheSharedLaneWithNoOverlap(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("staging", `"concurrency": {"mode": "serial"}`)
		m.deploy("production", `"concurrency": {"mode": "serial"}`)
		begin := func(environment string, n int) {
			m.begin(&runnerv1.StartRunRequest{Environment: environment, InputJson: fmt.Sprint(n)})
		}
		begin("production", 1)
		m.protect("production", apiv1.Role_ROLE_ADMIN, apiv1.Role_ROLE_MEMBER)
		begin("production", 2)
		begin("staging", 3)
		m.want("as it is protected", m.work()+" "+m.work(), "1 2")
		m.want("staging's, which never ends", m.take().GetInputJson(), "3")
		begin("production", 4)
		m.protect("production", 0, 0)
		begin("production", 5)
		m.want("beside it", m.work()+" "+m.work(), "4 5")
		begin("production", 6)
		m.want("once it shares the lane again", m.work(), "")
	})
}

func TestCancellingABacklogLetsAHigherLimitHold(t *testing.T) {
	for _, limit := range []string{`"concurrency": {"mode": "limited", "limit": %d}`, `"rate": {"limit": %d, "per": "1h"}`} {
		inOrg(t, func(_ *testing.T, m *testOrg) {
			m.deploy("", fmt.Sprintf(limit, 1))
			m.begin(&runnerv1.StartRunRequest{InputJson: "1"})
			old := m.begin(&runnerv1.StartRunRequest{})
			m.deploy("", fmt.Sprintf(limit, 3))
			for _, input := range []string{"2", "3", "4"} {
				m.begin(&runnerv1.StartRunRequest{InputJson: input})
			}
			must(m.runs.CancelRun(m.member, &runnerv1.CancelRunRequest{Id: old.GetId()}))
			m.want(limit, m.work(), "123")
		})
	}
}

func TestARetriedParentsChildGoesOnFromWhatItFinished(t *testing.T) {
	inOrg(t, func(_ *testing.T, m *testOrg) {
		m.deploy("", `"retry": {"max_attempts": 2, "backoff": "0s"}`)
		m.deploy("", `"slug": "child"`)
		children := runnerv1.NewChildServiceClient(m.conn)
		call := func(a *runnerv1.Assignment) string {
			return must(children.StartChild(m.as(a), &runnerv1.StartChildRequest{Workflow: "child", Key: rpc.NewID(), Call: "call", Awaited: true})).GetRunId()
		}
		describe := func(a *runnerv1.Assignment) string {
			records := must(runnerv1.NewJournalServiceClient(m.conn).ReadJournal(m.as(a), &runnerv1.ReadJournalRequest{})).GetRecords()
			return fmt.Sprint(len(records), a.GetRetry(), a.GetRetries(), a.GetWorkflowVersion())
		}
		retry := func(a *runnerv1.Assignment) *runnerv1.Assignment {
			must(m.runs.RetryRun(m.member, &runnerv1.RetryRunRequest{Id: a.GetRunId()}))
			return m.take()
		}
		m.begin(&runnerv1.StartRunRequest{})
		parent := m.take()
		call(parent)
		m.fail(m.take(), &apiv1.Error{}, &runnerv1.JournalRecord{Position: 1, Key: "charge", Format: 1})
		m.fail(parent, &apiv1.Error{})
		m.deploy("", `"slug": "child", "title": "2"`)
		time.Sleep(time.Second)

		parent = m.take()
		call(parent)
		child := m.take()
		m.want("in an automatic retry", describe(child), "1 false 1 1")
		m.fail(parent, &apiv1.Error{})
		synctest.Wait()
		m.fail(child, &apiv1.Error{}, &runnerv1.JournalRecord{Position: 2, Key: "mail", Format: 1})
		m.want("the child of a parent that failed", m.get(child.GetRunId()).GetStatus(), "RUN_STATUS_CANCELLED")

		parent = retry(parent)
		call(parent)
		child = m.take()
		m.want("in a person's retry", describe(child), "2 true 0 2")
		m.complete(child, "7")
		m.fail(parent, &apiv1.Error{Fatal: true})

		parent = retry(parent)
		m.want("a child that had completed", must(children.AwaitChild(m.as(parent), &runnerv1.AwaitChildRequest{RunId: call(parent)})).GetOutputJson(), "7")
	})
}
