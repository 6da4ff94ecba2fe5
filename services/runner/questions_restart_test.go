package runner_test

import (
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// A worker's report that it waits can overtake its question.
func TestAQuestionTakesItsAnswerUntilTheNextAttemptHasAskedAnother(t *testing.T) {
	m := newTeam(t)
	m.deploy("a", "")
	first := m.start(m.owner, "a")
	m.ask(first, nil)
	m.ask(first, &runnerv1.AskRequest{Key: "dropped"})
	m.finish(first, &runnerv1.Outcome{Kind: &runnerv1.Outcome_Released{Released: &runnerv1.Released{}}})
	second := m.claim()
	change := func(status runnerv1.RunStatus) *runnerv1.Event {
		return &runnerv1.Event{Kind: &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{Status: status}}}
	}
	must(runnerv1.NewAttemptServiceClient(m.worker).Report(m.in(second), &runnerv1.ReportRequest{
		Events: []*runnerv1.Event{change(runnerv1.RunStatus_RUN_STATUS_RUNNING), change(runnerv1.RunStatus_RUN_STATUS_AWAITING_INPUT)},
	}))
	if err := m.answer(m.owner, second, "ship"); err != nil {
		t.Errorf("before the attempt has asked: %v", err)
	}
	m.ask(second, &runnerv1.AskRequest{Key: "other"})
	if err := m.answer(m.owner, second, "dropped"); !fault.Is(err, fault.Conflict) {
		t.Errorf("once it has asked another: %v", err)
	}
}
