package journal_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
)

// replaysAsTheSame makes some calls offline, and reports whether those are the recorded ones.
func replaysAsTheSame(t rapid.TB, run *journaltest.Run, calls []string) bool {
	s := start(t, run)
	offline := s.GoOffline()
	for _, call := range calls {
		entry := s.Open(callOf("step", call))
		if offline.First() != nil {
			return false
		}
		if got := s.finish(entry, "executed", nil); got != "recorded" {
			t.Fatalf("%s gave %q", call, got)
		}
	}
	_, missing := offline.Unmade()
	return !missing
}

func TestOfflineOnlyTheRecordedCallsInTheirOrderAreTheSame(t *testing.T) {
	names := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		recorded, run := names.Draw(t, "recorded"), new(journaltest.Run)
		s := start(t, run)
		for _, call := range recorded {
			s.hears(callOf("step", call), "recorded", "recorded")
		}
		replayed := rapid.OneOf(names, rapid.Permutation(recorded)).Draw(t, "replayed")
		if same := replaysAsTheSame(t, run, replayed); same != slices.Equal(recorded, replayed) {
			t.Fatalf("the same: %t", same)
		}
	})
}

func TestACallThatTheRunItselfLeftOutIsNotMissed(t *testing.T) {
	run := new(journaltest.Run)
	for attempt := range 2 {
		s := start(t, run)
		s.hears(callOf("step", "first"), "recorded", "recorded")
		s.hears(callOf("step", fmt.Sprint("in attempt ", attempt)), "recorded", "recorded")
		if err := s.NoteStanding(new(journalv1.Standing))(s.Context); err != nil {
			t.Fatal(err)
		}
	}
	if !replaysAsTheSame(t, run, []string{"first", "in attempt 1"}) || replaysAsTheSame(t, run, []string{"first", "in attempt 0"}) {
		t.Error("a replay must make the calls of the last attempt")
	}
}
