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

// writer records an agent that writes if its prompt says so. It is left open, so that another can overlap it.
func writer(s *serial, prompt string) *journal.Entry {
	entry := s.Open(callOf(journal.Agent, prompt))
	if entry.Add(progress("step")); strings.HasPrefix(prompt, "mail") {
		entry.NoteWrite(prompt)
	}
	return entry
}

// asked starts agents in a new attempt, with a person who allows all, and lists the questions.
func asked(t *testing.T, run *journaltest.Run, prompts ...string) string {
	s := start(t, run)
	var questions []string
	for _, prompt := range prompts {
		entry := s.Open(callOf(journal.Agent, prompt))
		if entry.Past() == nil {
			if write, ask := entry.TakePlace(false); ask {
				questions = append(questions, prompt+" for "+write.GetStarted().GetLabel())
				entry.TakePlace(true)
			}
		}
		entry.Close()
	}
	return strings.Join(questions, ", ")
}

func TestAForkAsksBeforeAnAgentTakesThePlaceOfOneThatWrote(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	for _, prompt := range []string{"think 1", "mail same", "mail 1"} {
		s.finish(writer(s, prompt), "done", nil)
	}
	cut := lastPosition(run)
	point := writer(s, "point").Key()
	want := func(what, got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("%s: the questions are %q, want %q", what, got, want)
		}
	}
	const question = "mail 2 for mail 1"
	calls := []string{"think 2", "mail same", "mail 2", "point 2"}
	fork := run.Fork(cut, false)
	want("before it gets there", asked(t, fork, calls[0]), "")
	want("in the next attempt", asked(t, fork, calls...), question)
	want("once it is allowed", asked(t, fork, calls...), "")
	want("with other code", asked(t, run.Fork(cut, true), calls...), "")
	want("in a person's retry", asked(t, run.Fork(cut, false).Retry(), calls...), "")
	want("the point, though no kept agent was called", asked(t, run.Fork(cut, false, point), "think 2", "point"), "")
	retried := run.Retry()
	start(t, retried)
	want("in a fork of a retry", asked(t, retried.Fork(lastPosition(retried), false), calls...), question)

	same := start(t, run.Fork(cut, false)).Open(callOf(journal.Agent, "mail same"))
	same.Forget("its files were overwritten")
	if _, ask := same.TakePlace(false); !ask {
		t.Error("an agent with the same key starts afresh with no question")
	}

	run = new(journaltest.Run)
	s = start(t, run)
	for _, entry := range []*journal.Entry{writer(s, "think 1"), writer(s, "mail 1")} {
		s.finish(entry, "done", nil)
	}
	want("side by side, in another order", asked(t, run.Fork(lastPosition(run), false), "mail 2"), question)
}
