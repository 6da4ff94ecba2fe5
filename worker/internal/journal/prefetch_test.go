package journal_test

import (
	"context"
	"strings"
	"testing"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
)

// respond records a request for each letter, whose response is that letter.
func (s *serial) respond(letters string) {
	for _, letter := range strings.Split(letters, "") {
		respondTo(s, s.Open(callOf(journal.Request, letter)), letter)
	}
}

func respondTo(s *serial, entry *journal.Entry, response string) {
	_, _ = entry.Do(s.Context, func(context.Context) (*hostv1.Reply, error) {
		entry.Start(new(journalv1.Started), true)
		return &hostv1.Reply{Kind: &hostv1.Reply_Effect{Effect: &hostv1.Effect{Json: response}}}, nil
	})
}

func TestPrefetchingStopsAtWhateverHasAPlaceOfItsOwn(t *testing.T) {
	run := new(journaltest.Run)
	first := start(t, run)
	first.respond("abcde")
	first.Named(journal.KindTape).AddSoon(progress("a reading"))
	first.respond("fg")
	first.hears(callOf(journal.Timer, ""), "fired", "fired")
	first.respond("hi")
	files := &journalv1.Checkpoint{Position: first.Still(t.Context(), func(func()) {})}
	first.respond("jklmn")
	first.Open(callOf(journal.Agent, "")).Add(&journalv1.Record{Checkpoint: files, Kind: &journalv1.Record_Value{}})

	second := start(t, run)
	second.Open(callOf(journal.Request, "m"))
	// Each row of letters is a request that is replayed, and those that are then prefetched.
	for _, row := range []string{"ab", "cdef", "g", "hi", "jkl"} {
		got := row[:1]
		for _, ahead := range second.Open(callOf(journal.Request, got)).Prefetch() {
			got += ahead.GetEffect().GetJson()
			taken := second.Open(callOf(journal.Request, ahead.GetEffect().GetJson()))
			if taken.TookPrefetched(); taken.Key() != ahead.GetEntry() {
				t.Errorf("%s has the key %s, and was sent ahead as %s", got, taken.Key(), ahead.GetEntry())
			}
		}
		if got != row {
			t.Errorf("got %q, want %q", got, row)
		}
	}
}

func TestEqualRequestsThatWereAnsweredOutOfOrderAreNotPrefetched(t *testing.T) {
	run := new(journaltest.Run)
	first := start(t, run)
	first.respond("a")
	overtaken := first.Open(callOf(journal.Request, "b"))
	first.respond("b")
	respondTo(first, overtaken, "late")
	if ahead := start(t, run).Open(callOf(journal.Request, "a")).Prefetch(); len(ahead) > 0 {
		t.Errorf("the first of the equal requests would take %v", ahead)
	}
}
