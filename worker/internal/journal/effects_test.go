package journal_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// effect makes a call such as "POST /a", "GET /b", "sh make", "timer 1" or "step x", and reports whether it executed.
func (s *serial) effect(name string, status int32, answer string) (heard string, executed bool) {
	word, _, _ := strings.Cut(name, " ")
	kind := map[string]string{"GET": journal.Request, "POST": journal.Request, "sh": journal.Command, "timer": journal.Timer, "step": journal.Step}[word]
	entry := s.Open(callOf(kind, name))
	s.Quiet(s.heard)
	reply, err := entry.Do(s.Context, func(context.Context) (*hostv1.Reply, error) {
		executed = true
		if kind != journal.Timer {
			entry.Start(&journalv1.Started{Label: name, Write: word != "GET", Asks: word == "POST"}, true)
		}
		entry.Conclude(&journalv1.Outcome{Status: status})
		return text(answer), nil
	})
	if err != nil {
		s.t.Fatal(err)
	}
	s.heard = reply.GetTurn()
	return reply.GetText(), executed
}

func TestWhatARetryMakesAgain(t *testing.T) {
	calls := []struct {
		name   string
		status int32
		again  bool
	}{
		{"GET /early", 200, false}, {"timer 1", 0, false}, {"GET /missing", 404, false}, {"GET /busy", 429, true}, {"timer 2", 0, true},
		{"sh test", 1, true}, {"POST /slow", 408, true}, {"step work", 0, false},
		{"GET /late", 200, true}, {"POST /order", 201, false}, {"POST /denied", 401, true}, {"sh push", 0, false},
		{"POST /down", 503, true}, {"POST /failed", 200, false}, {"timer 3", 0, true},
	}
	run := new(journaltest.Run)
	s := start(t, run)
	for _, call := range calls {
		s.effect(call.name, call.status, "")
	}
	run = run.Retry()
	for attempt := range 2 { // A crash of the retry must make nothing again.
		s = start(t, run)
		for _, call := range calls {
			if _, executed := s.effect(call.name, call.status, ""); executed != (call.again && attempt == 0) {
				t.Errorf("in attempt %d of the retry, %s: executed = %v", attempt+1, call.name, executed)
			}
		}
	}
}

func TestARetryMeetsAClientsSuccessFirst(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	s.effect("POST /pay", 500, "failed")
	s.effect("POST /pay", 200, "paid")
	run = run.Retry()
	for _, third := range []string{"third", "other"} {
		s = start(t, run)
		var got []string
		for _, answer := range []string{"first", "second", third} {
			heard, _ := s.effect("POST /pay", 200, answer)
			got = append(got, heard)
		}
		if want := []string{"paid", "second", "third"}; !slices.Equal(got, want) {
			t.Fatalf("heard %q, want %q", got, want)
		}
	}
}

func TestResponsesAreEncrypted(t *testing.T) {
	const response = "token=ya29-unknown key=first-value"
	run := &journaltest.Run{Secrets: map[string]string{"KEY": "first-value"}}
	start(t, run, "first-value").effect("POST /login", 200, response)
	for _, record := range run.Records() {
		if stored := slices.Concat(record.GetBody(), record.GetSealed()); bytes.Contains(stored, []byte("ya29")) || bytes.Contains(stored, []byte("first-value")) {
			t.Fatalf("a record holds the response: %q", stored)
		}
	}

	rotated := mask.New()
	rotated.Add("KEY", "second-value")
	s := &serial{Attempt: run.Start(t.Context(), rotated), t: t}
	if _, lost := s.Doubts(); len(lost) > 0 {
		t.Fatalf("lost %v", lost)
	}
	heard, _ := s.effect("POST /login", 200, "sent again")
	if heard != response || rotated.Text(heard) != "token=ya29-unknown key=[redacted:KEY]" {
		t.Fatalf("heard %q, which is masked as %q", heard, rotated.Text(heard))
	}

	for _, record := range run.Records() {
		record.Sealed = nil
	}
	if _, lost := start(t, run).Doubts(); len(lost) != 1 || lost[0].GetStarted().GetLabel() != "POST /login" {
		t.Fatalf("once the response is deleted, lost = %v", lost)
	}
}

func TestOnlyAnUnmatchedWriteIsDisplaced(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	for _, name := range []string{"GET /a", "POST /b", "POST /c", "sh d"} {
		s.effect(name, 0, "")
	}
	s = start(t, run)
	s.effect("POST /b", 0, "")
	other := s.Open(callOf(journal.Request, "POST /other"))
	if label, _ := other.Displaced(); label != "POST /c" {
		t.Fatalf("displaced %q", label)
	}
	other.Start(&journalv1.Started{Write: true, Diverged: true}, true)

	if label, found := start(t, run).Open(callOf(journal.Request, "POST /next")).Displaced(); found {
		t.Fatalf("a person has let the run go on, and yet %q is displaced", label)
	}
	if label, found := start(t, run.Retry()).Open(callOf(journal.Command, "sh other")).Displaced(); found {
		t.Fatalf("a person has asked for the retry, and yet %q is displaced", label)
	}
}

func TestRecordingGivesWayBeforeTheJournalIsFull(t *testing.T) {
	run := new(journaltest.Run)
	for _, stage := range []struct {
		length int64
		want   string
	}{{199_990, "timer request step"}, {200_000, "request step"}, {499_999, "request step"}, {500_100, "step"}} {
		run.SkipTo(stage.length)
		first := start(t, run)
		var calls []journal.Call
		for _, kind := range []string{journal.Timer, journal.Request, journal.Step} {
			calls = append(calls, callOf(kind, fmt.Sprint(stage.length)))
			entry := first.Open(calls[len(calls)-1])
			if kind != journal.Step {
				entry.IfRoom()
			}
			if heard := first.finish(entry, kind, nil); heard != kind {
				t.Errorf("after %d records, a %s gave %q", stage.length, kind, heard)
			}
		}
		second, replayed := start(t, run), ""
		for _, call := range calls {
			entry := second.Open(call)
			if _, ended := entry.Ended(); ended {
				replayed += " " + call.Kind
			}
			entry.Close()
		}
		if replayed != " "+stage.want {
			t.Errorf("after %d records, these were recorded:%s; want %s", stage.length, replayed, stage.want)
		}
	}
}
