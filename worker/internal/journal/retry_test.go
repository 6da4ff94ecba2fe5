package journal_test

import (
	"testing"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
)

func TestEachAutomaticRetryMakesTheFailedCallsAgain(t *testing.T) {
	run := new(journaltest.Run)
	for retry := range 4 {
		for attempt := range 2 { // A crash must make nothing again.
			s := start(t, run)
			for _, call := range []struct {
				name   string
				status int32
				again  bool
			}{{"GET /early", 200, false}, {"step work", 0, false}, {"POST /order", 201, false}, {"GET /late", 200, true}, {"POST /down", 503, true}} {
				if _, executed := s.effect(call.name, call.status, ""); executed != (attempt == 0 && (call.again || retry == 0)) {
					t.Errorf("retry %d, attempt %d, %s: executed = %v", retry, attempt+1, call.name, executed)
				}
			}
		}
		run = run.RetryItself()
	}
}

func TestOnlyAnAutomaticRetryAsks(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	s.effect("POST /down", 503, "")
	s.effect("POST /order", 201, "")
	s.Named(journal.KindUnrecorded).Add(&journalv1.Record{Kind: &journalv1.Record_Started{Started: new(journalv1.Started)}})
	s.Open(callOf(journal.Request, "POST /open")).Start(&journalv1.Started{Write: true, Asks: true}, true)
	waiting := s.Open(callOf(journal.Step, "between tries"))
	waiting.Start(&journalv1.Started{Write: true, Asks: true}, true)
	waiting.Add(&journalv1.Record{Kind: &journalv1.Record_FailedTry{FailedTry: &journalv1.FailedTry{Number: 1}}})

	byPerson := run.Retry()
	start(t, byPerson)
	for name, test := range map[string]struct {
		run  *journaltest.Run
		asks bool
	}{
		"automatic": {run.RetryItself(), true}, "twice automatic": {run.RetryItself().RetryItself(), true},
		"by a person": {run.Retry(), false}, "automatic, after a person's": {byPerson.RetryItself(), false},
	} {
		s := start(t, test.run)
		cutOff, _ := s.Doubts()
		if (len(cutOff) == 1) != test.asks || len(cutOff) > 1 {
			t.Errorf("%s: cut off = %v", name, cutOff)
		}
		if noted := s.Named(journal.KindUnrecorded).Past() != nil; noted != test.asks {
			t.Errorf("%s: knows of the unrecorded effect = %v", name, noted)
		}
		if _, displaced := s.Open(callOf(journal.Request, "POST /other")).Displaced(); displaced != test.asks {
			t.Errorf("%s: another write displaces one = %v", name, displaced)
		}
		if !s.Open(callOf(journal.Request, "POST /down")).Known() {
			t.Errorf("%s: the write that failed counts as another", name)
		}
	}
}
