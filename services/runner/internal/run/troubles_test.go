package run_test

import (
	"fmt"
	"testing"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/services/runner/internal/run"
)

func TestAWaitForAModelEndsWithItselfItsAgentOrItsAttempt(t *testing.T) {
	now := time.Unix(1e9, 0)
	r := run.New(run.Origin{}, now)
	r.Claim(run.Holder{}, time.Minute, now)
	wait := func(agent, model string) *runnerv1.Event {
		return &runnerv1.Event{AgentId: agent, Kind: &runnerv1.Event_ModelWaitStarted{ModelWaitStarted: &runnerv1.ModelWaitStarted{Model: model}}}
	}
	after := func(want string, events ...*runnerv1.Event) {
		t.Helper()
		if err := r.Report(&runnerv1.ReportRequest{EventsBefore: r.AttemptEvents, Events: events}, now); err != nil {
			t.Fatal(err)
		}
		got := ""
		for _, w := range r.Troubles.GetModelWaits() {
			got += fmt.Sprint(w.GetModel(), w.GetAgentIds())
		}
		if got != want {
			t.Errorf("the waits are %q, want %q", got, want)
		}
	}
	after("a[2 1]b[3]", wait("1", "a"), wait("2", "a"), wait("1", "a"), wait("3", "a"), wait("3", "b"))
	after("a[1]b[3]", &runnerv1.Event{AgentId: "2", Kind: &runnerv1.Event_ModelWaitEnded{}})
	after("a[1]", &runnerv1.Event{AgentId: "3", Kind: &runnerv1.Event_TurnEnded{}})
	r.Release(now)
	after("")
}

func TestARunGoesOnPastTheLimitOfItsTranscripts(t *testing.T) {
	now := time.Unix(1e9, 0)
	r := run.New(run.Origin{}, now)
	r.Transcripts.Bytes = 1 << 30
	err := r.Report(&runnerv1.ReportRequest{TranscriptSteps: []*runnerv1.TranscriptStep{{Number: 1}}}, now)
	if err != nil || r.Ended() || !r.Transcripts.Truncated() || len(r.Transcripts.NewSteps) > 0 {
		t.Errorf("got %v, and the run %+v", err, r)
	}
}
