package toolcall_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/journal/journaltest"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/wait/branches"
)

var testErrors = toolcall.Errors{UnknownTool: "no-tool", Failed: "failed", OutcomeUnknown: failure.Error{Code: "unknown", Message: "unknown"}}

func agentExecutor(a *journaltest.Attempt, m mask.Mask) *toolcall.Executor {
	return &toolcall.Executor{Caller: "agent", Errors: testErrors, Mask: m, Waits: new(wait.Tracker), Notify: a.Emit, Emit: a.Emit}
}

// plan is a declarative tool, and how people treat its call.
type plan struct {
	Effects tools.Effects
	Node    bool
	// Consent and Approval are a person's answers, or empty if they are not asked for. Rerun is always at hand.
	Consent, Approval, Rerun string
	// Questions counts the pauses of the tool's own code, so it runs once more than that.
	Questions         int
	BadInput, Failing bool
}

// world is what lies outside the attempts of a run.
type world struct {
	plan
	mu sync.Mutex
	// gates holds each question's prompt by its entry, and runs counts the tool's runs by how many answers it had.
	gates map[string]string
	runs  map[int]int
	// unkept is set from a run that may have changed files until the next checkpoint.
	unkept bool
	faults []string
}

func (w *world) asked(prompt string) (n int) {
	for _, text := range w.gates {
		if strings.Contains(text, prompt) {
			n++
		}
	}
	return n
}

func (w *world) ask(_ context.Context, req *runnerv1.AskRequest) (*runnerv1.AskResponse, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.gates[req.GetEntry()] = req.GetPrompt()
	answer := map[string]string{"consent": w.Consent, "approval": w.Approval}[req.GetPrompt()]
	if strings.Contains(req.GetPrompt(), "cut off") {
		answer = w.Rerun
	}
	return &runnerv1.AskResponse{AnswerJson: fmt.Sprintf(`{"value": %q}`, answer)}, nil
}

func (w *world) tool() *toolcall.Tool {
	traits := toolcall.Traits{Effects: w.Effects}
	if w.BadInput {
		traits.CheckInput = func(json.RawMessage) error { return failure.New("bad-input", "bad input") }
	}
	if w.Approval != "" {
		traits.Approval = func(context.Context, *toolcall.Call) (*facts.Pause, error) {
			return &facts.Pause{Kind: facts.Approval, Text: "approval"}, nil
		}
	}
	return &toolcall.Tool{
		Tool:   tools.Tool{Name: "tool"},
		Traits: func(context.Context) (toolcall.Traits, error) { return traits, nil },
		Invoke: func(_ context.Context, c *toolcall.Call) (*toolcall.Reply, error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			history := c.History()
			part := len(history.Answers)
			if w.Consent != "" && w.asked("consent") == 0 || w.Approval != "" && w.asked("approval") == 0 {
				w.faults = append(w.faults, "it ran before it was approved")
			}
			if w.runs[part] > 0 && !history.Redelivery {
				w.faults = append(w.faults, "it was not told that it runs again")
			}
			w.runs[part]++
			w.unkept = w.Effects != tools.Read
			switch {
			case part < w.Questions:
				return &toolcall.Reply{Pause: &facts.Pause{Kind: facts.Question, Text: fmt.Sprint("question ", part)}}, nil
			case w.Failing:
				w.unkept = w.unkept && !w.Node // A retry makes a failed node again, without its files.
				return nil, failure.New("failing", "it failed")
			}
			return &toolcall.Reply{Outcome: facts.Outcome{Value: json.RawMessage(`"done"`)}}, nil
		},
	}
}

// attempt makes the call, and names its outcome.
func (w *world) attempt(a *journaltest.Attempt, run *runnerv1.Assignment) (string, error) {
	m := mask.New()
	e := agentExecutor(a, m)
	e.Pauses = &toolcall.Pauses{Run: run, Branches: branches.New(branches.Config{}), Ask: w.ask}
	call := &toolcall.Call{ID: "call", Tool: w.tool(), Input: json.RawMessage("{}"), Record: &toolcall.FactRecord{
		Entry: facts.Open(a.Journal, facts.KindTool, "call"), Mask: m,
		KeepFiles: func() error {
			w.unkept = false
			return nil
		},
	}}
	if w.Node {
		call.ID, e.Emit, e.IfCutOff = "", nil, toolcall.AskPerson
	} else if w.Consent != "" {
		call.Consent = &toolcall.Consent{Prompt: "consent", Entry: facts.Open(a.Journal, facts.KindTool, "consent")}
	}
	outcomes, err := e.RunAll(a.Context, []*toolcall.Call{call})
	switch {
	case err != nil || a.Context.Err() != nil:
		return "", errors.Join(err, context.Cause(a.Context))
	case outcomes[0].Error != nil:
		return outcomes[0].Error.Code, nil //nolint:nilerr // A tool's failure is an outcome.
	case outcomes[0].Denied != "":
		return "denied", nil
	}
	return string(outcomes[0].Value), nil
}

func newWorld(p plan) *world { return &world{plan: p, gates: map[string]string{}, runs: map[int]int{}} }

func drawPlan(t *rapid.T) plan {
	answers, rarely := rapid.SampledFrom([]string{"", "approve", "approve", "deny"}), rapid.SampledFrom([]bool{false, false, false, true})
	p := plan{
		Effects: rapid.SampledFrom([]tools.Effects{"", "write", tools.Idempotent, tools.Read}).Draw(t, "effects"),
		Node:    rapid.Bool().Draw(t, "node"), Approval: answers.Draw(t, "approval"), Questions: rapid.IntRange(0, 2).Draw(t, "questions"),
		Rerun:    rapid.SampledFrom([]string{"retry", "fail"}).Draw(t, "rerun"),
		BadInput: rarely.Draw(t, "bad input"), Failing: rarely.Draw(t, "failing"),
	}
	if !p.Node {
		p.Consent = answers.Draw(t, "consent")
	}
	return p
}

// undisturbed is the outcome of a call that nothing cuts off, and whether its tool runs.
func (p plan) undisturbed() (outcome string, runs bool) {
	switch {
	case p.Consent == "deny":
		return "denied", false
	case p.BadInput:
		return "bad-input", false
	case p.Approval == "deny":
		return "denied", false
	case p.Failing:
		return "failing", true
	}
	return `"done"`, true
}

func TestNoCrashRepeatsAnEffectOrAQuestionUnasked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, crashes := newWorld(drawPlan(t)), rapid.SliceOfN(rapid.IntRange(0, 6), 0, 4).Draw(t, "records before each crash")
		var run journaltest.Run
		for _, records := range crashes {
			a := run.Start(t.Context(), mask.New())
			a.CrashAfter(records)
			_, _ = w.attempt(a, nil)
		}
		got, err := w.attempt(run.Start(t.Context(), mask.New()), nil)
		if err != nil || len(w.faults) > 0 || w.unkept {
			t.Fatalf("got %v, with the faults %q; files not kept: %t", err, w.faults, w.unkept)
		}

		want, mayRun := w.undisturbed()
		mayBeUnknown := mayRun && len(crashes) > 0 && !w.Effects.Repeatable() && (!w.Node || w.Rerun == "fail")
		if got != want && (got != "unknown" || !mayBeUnknown) || !mayRun && len(w.runs) > 0 {
			t.Fatalf("got %s after the runs %v, want %s", got, w.runs, want)
		}
		repeats := 0
		for _, n := range w.runs {
			repeats += n - 1
		}
		if !w.Effects.Repeatable() && (repeats > w.asked("cut off") || repeats > 0 && w.Rerun != "retry") {
			t.Fatalf("it ran %v, and a person was asked %d times", w.runs, w.asked("cut off"))
		}
		for _, prompt := range []string{"consent", "approval", "question 0", "question 1"} {
			if w.asked(prompt) > 1 {
				t.Fatalf("%q was asked %d times", prompt, w.asked(prompt))
			}
		}

		before := fmt.Sprint(w.runs, w.gates)
		if again, err := w.attempt(run.Start(t.Context(), mask.New()), nil); again != got || err != nil || fmt.Sprint(w.runs, w.gates) != before {
			t.Fatalf("a later attempt got %s and %v, with the runs %v", again, err, w.runs)
		}
	})
}

func TestARetryKeepsAnApprovalUnlessItsVersionAsksForANewOne(t *testing.T) {
	for name, c := range map[string]struct {
		before, now string
		want        string
		approvals   int
	}{
		"the same":  {"approve", "deny", `"done"`, 1},
		"a new one": {"", "deny", "denied", 1},
	} {
		t.Run(name, func(t *testing.T) {
			w, failed := newWorld(plan{Node: true, Approval: c.before, Failing: true}), new(journaltest.Run)
			if got, _ := w.attempt(failed.Start(t.Context(), mask.New()), &runnerv1.Assignment{WorkflowVersion: 1}); got != "failing" {
				t.Fatalf("the first run gave %s", got)
			}
			w.Approval, w.Failing = c.now, false
			got, err := w.attempt(failed.Retry().Start(t.Context(), mask.New()), &runnerv1.Assignment{WorkflowVersion: 2, Retry: true})
			if got != c.want || err != nil || w.asked("approval") != c.approvals {
				t.Errorf("got %s and %v after %d approvals, want %s after %d", got, err, w.asked("approval"), c.want, c.approvals)
			}
		})
	}
}

func TestACallerThatCannotPauseRunsNothingThatNeedsApproval(t *testing.T) {
	w, a := newWorld(plan{Approval: "approve"}), new(journaltest.Run).Start(t.Context(), mask.New())
	record := &toolcall.FactRecord{Entry: facts.Open(a.Journal, facts.KindTool, "call"), Mask: mask.New()}
	_, err := agentExecutor(a, mask.New()).Run(a.Context, &toolcall.Call{ID: "call", Tool: w.tool(), Record: record})
	if !errors.Is(err, toolcall.ErrCannotPause) || len(w.runs) > 0 {
		t.Errorf("got %v after the runs %v", err, w.runs)
	}
}

func TestAReplysCallsKeepTheOrderThatTheirToolsNeed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.SampledFrom([]string{"inline", "ordered", "free", "missing"}), 1, 100).Draw(t, "tools")
		delays := rapid.SliceOfN(rapid.IntRange(1, 9), len(names), len(names)).Draw(t, "delays")
		rapid.SyncTest(t, func(t *rapid.T) {
			var mu sync.Mutex
			seen, running, most := map[string][]string{}, 0, 0
			var offered toolcall.Toolset
			for _, name := range []string{"inline", "ordered", "free"} {
				offered.Add(tools.Tool{Name: name, Effects: tools.Read, InOrder: name == "ordered", Run: func(_ context.Context, c tools.Call) (tools.Result, error) {
					count := func(change int) {
						mu.Lock()
						defer mu.Unlock()
						running += change
						most = max(most, running)
						if change > 0 || name == "ordered" {
							seen[name] = append(seen[name], c.ID)
						}
					}
					delay, _ := time.ParseDuration(c.InputJSON)
					time.Sleep(delay)
					count(1)
					c.Started()
					time.Sleep(time.Second)
					count(-1)
					return tools.Result{Text: c.ID}, nil
				}})
			}
			offered[0].Inline = true

			a := new(journaltest.Run).Start(context.Background(), mask.New())
			defer a.Crash()
			e, log := agentExecutor(a, mask.New()), &toolcall.AgentLog{Entry: a.Named("agent"), Mask: mask.New()}
			var calls []*toolcall.Call
			want := map[string][]string{}
			for i, name := range names {
				calls = append(calls, e.NewCall(&agentloopv1.ToolCall{Id: fmt.Sprint(i), Name: name, InputJson: fmt.Sprint(delays[i], "ms")}, offered))
				want[name] = append(want[name], fmt.Sprint(i))
				if name == "ordered" { // Its end comes before the next one's start.
					want[name] = append(want[name], fmt.Sprint(i))
				}
			}
			log.Open(a.Context, calls)
			if _, err := e.RunAll(a.Context, calls); err != nil || most > 64 {
				t.Fatalf("got %v, with %d at once", err, most)
			}
			for _, name := range []string{"inline", "ordered"} {
				if fmt.Sprint(seen[name]) != fmt.Sprint(want[name]) {
					t.Fatalf("the %s calls went %v, want %v", name, seen[name], want[name])
				}
			}
			for i, call := range calls {
				if result := call.Record.Result(call.ID); result.GetIsError() != (names[i] == "missing") || !result.GetIsError() && result.GetText() != call.ID {
					t.Fatalf("the call %d of %s gave %v", i, names[i], result)
				}
			}
		})
	})
}
