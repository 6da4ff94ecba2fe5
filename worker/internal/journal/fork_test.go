package journal_test

import (
	"fmt"
	"strings"
	"testing"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
)

func lastPosition(run *journaltest.Run) int64 {
	records := run.Records()
	return records[len(records)-1].GetPosition()
}

// executed makes some calls in a new attempt, and names those that executed.
func executed(t *testing.T, run *journaltest.Run, calls ...string) string {
	s := start(t, run)
	var names []string
	for _, call := range calls {
		if _, did := s.effect(call, 200, ""); did {
			names = append(names, call)
		}
	}
	return strings.Join(names, ", ")
}

func TestAForkKeepsEvenFailuresInEveryAttempt(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	s.effect("POST /down", 503, "")
	s.effect("GET /read", 200, "")
	cut := lastPosition(run)
	s.effect("step point", 0, "")
	s.effect("POST /order", 201, "")

	fork, calls := run.Fork(cut, false), []string{"POST /down", "GET /read", "step point", "POST /order"}
	for _, want := range []string{"step point, POST /order", ""} {
		if got := executed(t, fork, calls...); got != want {
			t.Errorf("the fork executed %q, want %q", got, want)
		}
	}
	if got := executed(t, fork.Fork(lastPosition(fork)-2, false), calls...); got != "POST /order" {
		t.Errorf("a fork of the fork executed %q", got)
	}
}

func TestAForkOfARetryMeetsWhatTheRetryMet(t *testing.T) {
	for name, retried := range map[string]func(*journaltest.Run) *journaltest.Run{
		"by a person": (*journaltest.Run).Retry, "automatic": (*journaltest.Run).RetryItself,
	} {
		run := new(journaltest.Run)
		s := start(t, run)
		s.effect("POST /pay", 500, "failed")
		s.effect("POST /pay", 200, "paid")
		s.effect("POST /mail", 503, "failed")
		run = retried(run)
		start(t, run).effect("POST /pay", 200, "again")

		s = start(t, run.Fork(lastPosition(run), false))
		paid, _ := s.effect("POST /pay", 200, "again")
		if mailed, _ := s.effect("POST /mail", 200, "sent"); paid != "paid" || mailed != "sent" {
			t.Errorf("%s: the fork heard %q and %q", name, paid, mailed)
		}
	}
}

func TestAForkAsksOnlyAboutAnEarlierWriteThatDiffersInTheSameCode(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	s.effect("POST /order", 201, "")
	s.Named(journal.KindUnrecorded).Add(&journalv1.Record{Kind: &journalv1.Record_Started{Started: new(journalv1.Started)}})
	s.Open(callOf(journal.Request, "POST /open")).Start(&journalv1.Started{Write: true, Asks: true}, true)
	for _, otherCode := range []bool{false, true} {
		s := start(t, run.Fork(lastPosition(run), otherCode))
		if cutOff, _ := s.Doubts(); len(cutOff) > 0 || s.Named(journal.KindUnrecorded).Past() != nil {
			t.Errorf("the fork would ask about what the person has confirmed; cut off = %v", cutOff)
		}
		if !s.Open(callOf(journal.Request, "POST /open")).Known() {
			t.Error("the write that was under way counts as another")
		}
		if _, displaced := s.Open(callOf(journal.Request, "POST /other")).Displaced(); displaced == otherCode {
			t.Errorf("with other code = %v, another write displaces one = %v", otherCode, displaced)
		}
	}
}

func TestAForkDrawsAnewButKnowsWhichIVsWereUsed(t *testing.T) {
	run := new(journaltest.Run)
	tape := start(t, run).Named(journal.KindTape)
	for _, part := range []*hostv1.Tape{{Seed: []byte("before")}, {Seed: []byte("after")}, {Clock: []float64{1, 1}}, {Encrypted: []string{"iv"}}} {
		tape.Add(&journalv1.Record{Kind: &journalv1.Record_Tape{Tape: part}})
	}
	got := ""
	for _, record := range start(t, run.Fork(1, false)).Named(journal.KindTape).Past() {
		got += fmt.Sprintf("%s%v%v ", record.GetTape().GetSeed(), record.GetTape().GetClock(), record.GetTape().GetEncrypted())
	}
	if want := "before[][] [][iv] "; got != want {
		t.Errorf("the fork's tape is %q, want %q", got, want)
	}
}
