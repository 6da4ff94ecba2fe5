package journal_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
)

// open begins a call such as "POST a", "step b" or "child c@/1.0", whose scope follows the @.
func (s *serial) open(name string) *journal.Entry {
	name, scope, _ := strings.Cut(name, "@")
	word, _, _ := strings.Cut(name, " ")
	call := callOf(map[string]string{"POST": journal.Request, "step": journal.Step, "child": "workflows.call", "agent": journal.Agent}[word], name)
	call.Scope, call.Label = scope, name
	return s.Open(call)
}

// end finishes a call that, if it executes, ends as "ok", "fails", "final" or "timeout" says.
func (s *serial) end(entry *journal.Entry, how string) (executed bool) {
	s.Quiet(s.heard)
	reply, err := entry.Do(s.Context, func(context.Context) (*hostv1.Reply, error) {
		executed = true
		kind := entry.Begin().GetKind()
		if kind == journal.Request || kind == journal.Step {
			entry.Start(&journalv1.Started{Label: kind, Write: true, Asks: true}, true)
		}
		entry.Conclude(&journalv1.Outcome{Status: map[string]int32{"ok": 200, "fails": 503}[how], TimedOut: how == "timeout"})
		if how == "ok" || how == "fails" && kind == journal.Request {
			return text(how), nil
		}
		return nil, &failure.Error{Code: "FAILED", Message: how, Fatal: how == "final"}
	})
	if err != nil {
		s.t.Fatal(err)
	}
	s.heard = reply.GetTurn()
	return executed
}

// play makes calls such as "POST a=fails" in turn, and returns those that executed.
func (s *serial) play(calls string) string {
	var executed []string
	for call := range strings.SplitSeq(calls, ", ") {
		name, how, _ := strings.Cut(call, "=")
		if s.end(s.open(name), how) {
			executed = append(executed, name)
		}
	}
	return strings.Join(executed, ", ")
}

func TestWhichFailuresAnAutomaticRetryMakesAgain(t *testing.T) {
	for name, test := range map[string]struct {
		// second is the retry's program, if it differs from the first.
		first, second, again string
		maxAttempts          uint32
		asks, cutOff         int
	}{
		"the last write":        {first: "POST a=ok, POST b=fails", again: "POST b"},
		"a fallback":            {first: "POST card=fails, POST wallet=ok, POST end=fails", again: "POST end"},
		"a loop of steps":       {first: "step 1=fails, step 2=fails, step 3=ok, POST end=fails", again: "POST end"},
		"another child":         {first: "child a=fails, child b=ok, step end=fails", again: "step end"},
		"no later failure":      {first: "POST pay=fails, POST failed=ok", asks: 1},
		"the last try":          {first: "POST card=fails, POST wallet=ok, POST end=fails", again: "POST end", maxAttempts: 2, asks: 1},
		"equal children":        {first: "child a=fails, child a=ok", second: "child a=ok"},
		"branches":              {first: "POST a@/1.1=fails, POST b@/1.12=ok, POST c@/1.2/1.0=ok", again: "POST a@/1.1"},
		"after the branches":    {first: "POST a@/1.0=fails, POST b=ok", asks: 1},
		"a later parallel":      {first: "POST a@/1.0=fails, POST b@/12.0=ok", asks: 1},
		"a final failure":       {first: "child a=final, POST end=fails", again: "POST end"},
		"a timeout":             {first: "step a=timeout", again: "step a", cutOff: 1},
		"a timeout, then other": {first: "step a=timeout, step b=ok", asks: 1},
	} {
		t.Run(name, func(t *testing.T) {
			run := &journaltest.Run{MaxAttempts: test.maxAttempts}
			start(t, run).play(test.first)
			s := start(t, run.RetryItself())
			if cutOff, _ := s.Doubts(); len(cutOff) != test.cutOff || len(s.Recoveries()) != test.asks {
				t.Errorf("cut off: %v; recoveries: %v", cutOff, s.Recoveries())
			}
			if test.second == "" {
				test.second = test.first
			}
			if again := s.play(test.second); again != test.again {
				t.Errorf("made again: %q, want %q", again, test.again)
			}
		})
	}
}

func TestCallsMadeSideBySideAreNoRecovery(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	a, b := s.open("POST a"), s.open("POST b")
	s.end(a, "fails")
	s.end(b, "ok")
	if asked := start(t, run.RetryItself()).Recoveries(); len(asked) > 0 {
		t.Errorf("asks about %v", asked)
	}
}

func TestAPersonIsAskedOnceAboutARecovery(t *testing.T) {
	const program = "POST pay=fails, POST failed=ok"
	for answer, again := range map[string]string{journal.AnswerKeep: "", journal.AnswerRedo: "POST pay"} {
		run := new(journaltest.Run)
		start(t, run).play(program)
		run = run.RetryItself()
		s := start(t, run)
		if err := s.Resolve(s.Context, answer); errors.Is(err, journal.ErrStartOver) != (answer == journal.AnswerRedo) {
			t.Fatalf("%s gave %v", answer, err)
		}
		for range 2 {
			s = start(t, run)
			other := s.open("POST done")
			_, displaced := other.Displaced()
			other.Close()
			if got := s.play(program); got != again || len(s.Recoveries()) > 0 || displaced != (answer == journal.AnswerKeep) {
				t.Errorf("after %s: made %q again, asks about %v, displaced = %v", answer, got, s.Recoveries(), displaced)
			}
			run = run.RetryItself()
		}
	}
}

func TestAPersonsRetryRedoesARecoveryWithANotice(t *testing.T) {
	const program = "child a=final, POST b=ok"
	run := new(journaltest.Run)
	start(t, run).play(program)
	s := start(t, run.Retry())
	if again := s.play(program); again != "child a" || len(s.Events()) != 1 || s.Events()[0].GetNotice().GetCode() != "MAY_REPEAT" {
		t.Errorf("made %q again, with the events %v", again, s.Events())
	}
}

func TestFailuresWithinAFinishedToolCallAreKept(t *testing.T) {
	program := func(s *serial) []string {
		agent := s.open("agent a")
		defer agent.Close()
		if agent.Past() == nil {
			results := &journalv1.Results{Results: []*agentloopv1.ToolResult{{CallId: "finished"}}}
			agent.Add(&journalv1.Record{Kind: &journalv1.Record_Results{Results: results}})
		}
		var executed []string
		for _, id := range []string{"finished", "open"} {
			for _, name := range []string{"POST a", "step b", "child c"} {
				if s.end(s.open(name+"@"+agent.Scope("", id)+"/1.0"), "fails") {
					executed = append(executed, id)
				}
			}
		}
		return executed
	}
	run := new(journaltest.Run)
	program(start(t, run))
	for _, retry := range []*journaltest.Run{run.Retry(), run.RetryItself()} {
		if again := program(start(t, retry)); !slices.Equal(again, []string{"open", "open", "open"}) {
			t.Errorf("made calls again in %q", again)
		}
	}
}

func TestAnAgentsWritesOutlastItsEntry(t *testing.T) {
	run := new(journaltest.Run)
	s := start(t, run)
	agent := s.open("agent a")
	s.end(s.open("POST a@"+agent.Scope("", "call")), "ok")
	s.end(agent, "fails")
	wrote := func(run *journaltest.Run) bool {
		entry := start(t, run).open("agent a")
		_, wrote := entry.WroteInEarlierTry()
		entry.ForgetWrites()
		return wrote && entry.Past() == nil
	}
	automatic := run.RetryItself()
	if got := []bool{wrote(run.Retry()), wrote(automatic), wrote(automatic)}; !slices.Equal(got, []bool{false, true, false}) {
		t.Errorf("asks in a person's retry, in an automatic one, and after the answer: %v", got)
	}
}
