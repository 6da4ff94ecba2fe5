package journal_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// serial is an attempt whose program waits for each answer before it goes on.
type serial struct {
	*journaltest.Attempt
	t     rapid.TB
	heard uint32
}

// start begins an attempt, in which the secret KEY has a value if one is given.
func start(t rapid.TB, run *journaltest.Run, secret ...string) *serial {
	m := mask.New()
	for _, value := range secret {
		m.Add("KEY", value)
	}
	return &serial{Attempt: run.Start(context.Background(), m), t: t}
}

func callOf(kind, args string) journal.Call {
	return journal.Call{Kind: kind, Args: &hostv1.AgentCall{Prompt: args}}
}

func text(s string) *hostv1.Reply { return &hostv1.Reply{Kind: &hostv1.Reply_Text{Text: s}} }

func progress(value string) *journalv1.Record {
	return &journalv1.Record{Kind: &journalv1.Record_Value{Value: value}}
}

// finish returns what the program hears of a call whose execution gives result and failure.
func (s *serial) finish(entry *journal.Entry, result string, failure error) string {
	s.Quiet(s.heard)
	reply, err := entry.Do(s.Context, func(context.Context) (*hostv1.Reply, error) { return text(result), failure })
	if err != nil {
		return "unrecorded: " + err.Error()
	}
	s.heard = reply.GetTurn()
	return reply.GetText() + reply.GetError().GetMessage()
}

// hears makes a call whose execution would give fresh, and checks what the program hears.
func (s *serial) hears(call journal.Call, fresh, want string) {
	s.t.Helper()
	if got := s.finish(s.Open(call), fresh, nil); got != want {
		s.t.Fatalf("%s(%v) gave %q, want %q", call.Kind, call.Args, got, want)
	}
}

// explained checks that there is one RUNS_ANEW notice for each reason.
func (s *serial) explained(reasons ...string) {
	s.t.Helper()
	if !slices.EqualFunc(s.Events(), reasons, func(event *runnerv1.Event, reason string) bool {
		return event.GetNotice().GetCode() == "RUNS_ANEW" && strings.Contains(event.GetNotice().GetText(), reason)
	}) {
		s.t.Fatalf("got the notices %v, want %q", s.Events(), reasons)
	}
}

func TestACallIsKnownByItsKindScopeArgumentsAndNumber(t *testing.T) {
	type identity struct{ Kind, Scope, Args, Digest string }
	// The parts are alike, so that a key which merely joined them would confuse two calls.
	part := rapid.SampledFrom([]string{"", "a", "aa"})
	pool := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) identity {
		return identity{part.Draw(t, "kind"), part.Draw(t, "scope"), part.Draw(t, "args"), part.Draw(t, "digest")}
	}), 1, 6)
	rapid.Check(t, func(t *rapid.T) {
		programs := rapid.SliceOf(rapid.SampledFrom(pool.Draw(t, "calls")))
		run, recorded := new(journaltest.Run), map[identity][]string{}
		for attempt := range 3 {
			s, made := start(t, run), map[identity]int{}
			for i, id := range programs.Draw(t, "program") {
				fresh := fmt.Sprintf("call %d of attempt %d", i, attempt)
				if made[id] == len(recorded[id]) {
					recorded[id] = append(recorded[id], fresh)
				}
				call := callOf(id.Kind, id.Args)
				call.Scope, call.Digest = id.Scope, id.Digest
				s.hears(call, fresh, recorded[id][made[id]])
				made[id]++
			}
		}
	})
}

func TestEachStaleEntryExplainsOneCallThatRunsAnew(t *testing.T) {
	run := new(journaltest.Run)
	first := start(t, run)
	first.hears(callOf(journal.Agent, "monday"), "old", "old")
	first.hears(callOf(journal.Step, "a"), "old", "old")
	first.explained()

	second := start(t, run)
	elsewhere := callOf(journal.Agent, "tuesday")
	elsewhere.Scope = "branch-1"
	second.hears(elsewhere, "new", "new")
	second.explained()
	second.hears(callOf(journal.Agent, "tuesday"), "new", "new")
	second.hears(callOf(journal.Agent, "wednesday"), "new", "new")
	second.hears(callOf(journal.Step, "b"), "new", "new")
	second.explained("its arguments match no call", "a step of another name")
}

func TestNoRecordHoldsASecretAndARotatedOneStillMatches(t *testing.T) {
	run := new(journaltest.Run)
	first := start(t, run, "swordfish")
	first.hears(callOf("sleep", "use swordfish"), "old", "old")
	first.hears(callOf("leak", ""), "it is swordfish", "it is swordfish")
	failure := fault.New(fault.Validation, "swordfish is wrong")
	if got := first.finish(first.Open(callOf("fail", "")), "", failure); got != "[redacted:KEY] is wrong" {
		t.Errorf("a failure gave %q", got)
	}
	for _, record := range run.Records() {
		if bytes.Contains(record.GetBody(), []byte("swordfish")) {
			t.Errorf("record %d holds the secret", record.GetPosition())
		}
	}

	second := start(t, run, "barracuda")
	second.hears(callOf("sleep", "use barracuda"), "new", "old")
	second.hears(callOf("leak", ""), "new", "new")
	second.hears(callOf("fail", ""), "new", "[redacted:KEY] is wrong")
	second.explained("held the secret KEY")
}

func TestBlindCallsAreSpoiledOnlyIfTheyOverlap(t *testing.T) {
	twin := callOf(journal.Agent, "same")
	twin.Blind = true
	run := new(journaltest.Run)
	first := start(t, run)
	first.hears(twin, "alone", "alone")
	a, b, c := first.Open(twin), first.Open(twin), first.Open(twin)
	for _, entry := range []*journal.Entry{c, a, b} {
		if got := first.finish(entry, entry.Key(), nil); got != entry.Key() {
			t.Errorf("%s heard %q", entry.Key(), got)
		}
	}
	first.hears(twin, "alone again", "alone again")

	second := start(t, run)
	for _, want := range []string{"alone", "new", "new", "new", "alone again"} {
		second.hears(twin, "new", want)
	}
	second.explained("overlapped", "overlapped", "overlapped")

	// Calls that were recorded one after the other may overlap in a later attempt.
	third := start(t, run)
	a, b = third.Open(twin), third.Open(twin)
	if got := third.finish(a, "newest", nil) + " " + third.finish(b, "newest", nil); got != "alone newest" {
		t.Errorf("the overlapping calls heard %q", got)
	}
}

func TestASpoiledCallRunsAnewOnce(t *testing.T) {
	for reason, spoil := range map[string]func(*journal.Entry){
		"a reason":        func(e *journal.Entry) { e.Spoil("a reason") },
		"over the 31 MiB": func(e *journal.Entry) { e.Add(progress(strings.Repeat("x", 31<<20))) },
		"could not be restored (no disk)": func(e *journal.Entry) {
			_ = e.Abandon(t.Context(), fault.New(fault.Internal, "no disk"), func(error) error { return nil })
		},
	} {
		t.Run(reason, func(t *testing.T) {
			run, call := new(journaltest.Run), callOf(journal.Agent, "")
			first := start(t, run)
			entry := first.Open(call)
			entry.Add(progress("a step"))
			spoil(entry)
			first.finish(entry, "old", nil)
			if entry.Kept() || first.Whole() {
				t.Error("the spoiled entry counts as kept")
			}

			second := start(t, run)
			second.hears(call, "new", "new")
			second.explained(reason)
			third := start(t, run)
			third.hears(call, "newest", "new")
			third.explained()
		})
	}
}

func TestAnEntryWithAnyUnreadableRecordRunsAnew(t *testing.T) {
	for name, damage := range map[string]func(*runnerv1.JournalRecord){
		"a later format": func(r *runnerv1.JournalRecord) { r.Format++ },
		"a broken body":  func(r *runnerv1.JournalRecord) { r.Body = []byte{0xff} },
		"no known kind":  func(r *runnerv1.JournalRecord) { r.Body = nil },
	} {
		for damaged := range 3 {
			t.Run(fmt.Sprintf("%s in record %d", name, damaged), func(t *testing.T) {
				run, call := new(journaltest.Run), callOf(journal.Agent, "")
				first := start(t, run)
				entry := first.Open(call)
				entry.Add(progress("one"))
				entry.Add(progress("two"))
				first.finish(entry, "old", nil)
				first.hears(callOf("sleep", ""), "old", "old")
				damage(run.Records()[damaged])

				second := start(t, run)
				second.hears(call, "new", "new")
				second.hears(callOf("sleep", ""), "new", "old")
				second.explained("cannot read its record")
				start(t, run).hears(call, "newest", "new")
			})
		}
	}
}

func TestAgentsAfterOneThatChangedFilesAfreshSeeItsWork(t *testing.T) {
	reviewer, step := callOf(journal.Agent, "review"), callOf(journal.Step, "")
	write := func(s *serial, prompt string) {
		entry := s.Open(callOf(journal.Agent, prompt))
		entry.ChangedFiles()
		s.finish(entry, "written", nil)
	}
	run := new(journaltest.Run)
	first := start(t, run)
	write(first, "write on monday")
	first.hears(step, "old", "old")
	first.hears(reviewer, "old", "old")

	// This attempt crashes before its reviewer, so the next must learn the floor from the writer's record.
	write(start(t, run), "write on tuesday")

	third := start(t, run)
	write(third, "write on tuesday")
	third.hears(step, "new", "old")
	third.hears(reviewer, "new", "new")
	third.explained("it must see the new work")

	fourth := start(t, run)
	write(fourth, "write on tuesday")
	fourth.hears(reviewer, "newest", "new")
}

func TestAFailureOfThePlatformIsNotRecorded(t *testing.T) {
	for code, want := range map[string]string{
		fault.Unavailable: "new", fault.Internal: "new", fault.AttemptEnded: "new", fault.Unauthorized: "new",
		fault.Validation: "failed",
	} {
		run, call := new(journaltest.Run), callOf("sleep", code)
		first := start(t, run)
		first.finish(first.Open(call), "", fault.New(code, "failed"))
		start(t, run).hears(call, "new", want)
	}
}

func TestARetryKeepsSuccessesAndOnlyTheStepsThatItWasToldTo(t *testing.T) {
	run := new(journaltest.Run)
	failed := start(t, run)
	for _, name := range []string{"succeeds", "keeps its steps", "starts afresh"} {
		entry := failed.Open(callOf(journal.Agent, name))
		if _, err := entry.Remember(t.Context(), "old step"); err != nil {
			t.Fatal(err)
		}
		var failure error
		if name != "succeeds" {
			failure = fault.New(fault.Validation, "failed")
		}
		if name == "keeps its steps" {
			entry.KeepSteps()
		}
		failed.finish(entry, "old", failure)
	}

	retry := start(t, run.Retry())
	for name, want := range map[string]string{
		"succeeds": "old step, old", "keeps its steps": "old step, new", "starts afresh": "new step, new",
	} {
		entry := retry.Open(callOf(journal.Agent, name))
		step, err := entry.Remember(t.Context(), "new step")
		if got := step + ", " + retry.finish(entry, "new", nil); got != want || err != nil {
			t.Errorf("the call that %s got %q and %v, want %q", name, got, err, want)
		}
	}
}

func TestAForgottenCallGetsNewScopesAndAnUnrecordedOneLeavesNothing(t *testing.T) {
	run, call := new(journaltest.Run), callOf(journal.Agent, "")
	entry := start(t, run).Open(call)
	entry.Add(progress("a step"))
	scope := entry.Scope("tool")

	second := start(t, run)
	entry = second.Open(call)
	if entry.Scope("tool") != scope {
		t.Error("a resumed call's tool has another scope")
	}
	entry.Unrecorded()
	if entry.Scope("tool") == scope || entry.Past() != nil {
		t.Error("a call that starts afresh shares its past")
	}
	if got := second.finish(entry, "new", nil); got != "new" || len(run.Records()) != 1 {
		t.Errorf("it heard %q, and the journal has %d records", got, len(run.Records()))
	}
}

func TestAnAnswerThatIsNotStoredIsNotHeard(t *testing.T) {
	s := start(t, new(journaltest.Run))
	s.CrashAfter(0)
	reply, err := s.Open(callOf("sleep", "")).Do(s.Context, func(context.Context) (*hostv1.Reply, error) { return text("lost"), nil })
	if reply != nil || !errors.Is(err, journaltest.ErrCrashed) {
		t.Errorf("got %v and %v", reply, err)
	}
}

func TestACallWhoseFilesCannotBeRestoredIsKeptUnlessAPersonAgrees(t *testing.T) {
	for code, wantAsked := range map[string]bool{fault.Unavailable: false, fault.StorageDamaged: true} {
		run, call := new(journaltest.Run), callOf(journal.Step, "")
		start(t, run).hears(call, "first", "first")
		asked := false
		_ = start(t, run).Open(call).Abandon(t.Context(), fault.New(code, "no files"), func(error) error {
			asked = true
			return fault.New(fault.OutcomeUnknown, "a person said no")
		})
		if asked != wantAsked {
			t.Errorf("after %s, a person was asked = %t", code, asked)
		}
		start(t, run).hears(call, "second", "first")
	}
}
