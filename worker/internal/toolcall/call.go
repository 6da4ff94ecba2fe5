package toolcall

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"strings"
	"sync"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// Call is one use of a tool, across its pauses and the run's attempts.
type Call struct {
	// ID is the model's, and empty for a node.
	ID     string
	Tool   *Tool
	Input  json.RawMessage
	Record Record
	// Refusal, if set, is the call's outcome, and its tool does not run.
	Refusal *facts.Outcome
	// Consent, if set, is asked for by RunAll.
	Consent *Consent
	// Started, if set, is called at least once, as soon as a later call may start.
	Started func()
	// Waiting, if set, is called around a wait for the call's approval.
	Waiting func() (end func())
	// Shown is what the event log adds about the result.
	Shown tools.Result

	reviewed bool
	// running is set from a start to the next pause, and paused while an answer is due.
	running bool
	paused  *facts.Pause
	pauses  int
	// approvalAsked is the last pause for the tool's own approval.
	approvalAsked *facts.Pause
	// mu is needed only while the tool runs, as its steps may end side by side.
	mu      sync.Mutex
	history History
}

// History is what a tool that runs again from the top is told of its earlier runs.
type History struct {
	// Redelivery says that a run was cut off.
	Redelivery bool
	Approval   *facts.Answer
	Answers    []Answered
	Steps      map[string]json.RawMessage
}

// Answered is the answer to a pause that the tool's code asked for.
type Answered struct {
	*facts.Answer
	To *facts.Pause `json:"-"`
}

// Record is where the journal keeps a call. Programs and declarative workflows each have a format.
type Record interface {
	// ID names the call in every attempt, and Scope a place within it.
	ID() string
	Scope(parts ...string) string
	// Past returns what earlier attempts recorded, with the outcome if there is one.
	Past() ([]facts.Fact, *facts.Outcome)
	// Hold records that the call has not started, where its reply alone would say that it may have.
	// ID is the same in every attempt once that is stored.
	Hold() journal.Stored
	// Note records the call's progress.
	Note(facts.Fact) journal.Stored
	// Checkpoint makes sure that the workspace is kept no later than what is recorded next.
	Checkpoint() error
	// End records an outcome, and may take secrets out of it first.
	End(*Call, *facts.Outcome)
	// Result is what a model is told of a call that has ended.
	Result(callID string) *agentloopv1.ToolResult
}

// NewCall returns a model's call, which is refused if it names none of the tools. It still needs its Record.
func (e *Executor) NewCall(request *agentloopv1.ToolCall, offered Toolset) *Call {
	c := &Call{ID: request.GetId(), Tool: offered.Find(request.GetName()), Input: json.RawMessage(request.GetInputJson())}
	if c.Tool == nil {
		c.Tool = &Tool{Tool: tools.Tool{Name: request.GetName(), NoFiles: true}}
		c.Refusal = &facts.Outcome{Error: failure.New(e.Errors.UnknownTool, "there is no tool named %q", request.GetName()).
			WithHint("the tools are: " + cmp.Or(strings.Join(offered.Names(), ", "), "none"))}
	}
	return c
}

// Finished reports whether an earlier attempt recorded the call's outcome.
func (c *Call) Finished() bool {
	_, outcome := c.Record.Past()
	return outcome != nil
}

// History returns a copy of what the call's tool is told.
func (c *Call) History() History {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.history
	h.Answers, h.Steps = append([]Answered{}, h.Answers...), maps.Clone(h.Steps)
	return h
}

const maxSteps = 10_000

// RecordStep keeps the result of a ctx.step() of the running tool, with the files that it changed.
func (c *Call) RecordStep(ctx context.Context, step *facts.Step) error {
	c.mu.Lock()
	full := len(c.history.Steps) >= maxSteps
	c.mu.Unlock()
	if full {
		return fault.New(fault.LimitExceeded, "a call may have %d steps", maxSteps).WithHint("use a Map")
	}
	if err := c.Record.Checkpoint(); err != nil {
		return err
	}
	return c.note(facts.Fact{Step: step})(ctx)
}

func (c *Call) markStarted() {
	if c.Started != nil {
		c.Started()
	}
}

// recall returns the call's recorded outcome, or else takes in its progress so far.
func (c *Call) recall() *facts.Outcome {
	progress, outcome := c.Record.Past()
	if outcome == nil {
		c.history.Steps = map[string]json.RawMessage{}
		for _, f := range progress {
			c.apply(f)
		}
	}
	return outcome
}

func (c *Call) note(f facts.Fact) journal.Stored {
	c.apply(f)
	return c.Record.Note(f)
}

// apply takes a fact in, whether it is new or recalled.
func (c *Call) apply(f facts.Fact) {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := &c.history
	switch {
	case f.Started:
		c.running = true
	case f.Failed:
		c.running, h.Redelivery = false, c.running
		if n := len(h.Answers); n > 0 && h.Answers[n-1].TimedOut {
			h.Answers = h.Answers[:n-1] // A retry waits again.
		}
	case f.Step != nil:
		h.Steps[f.Step.Name] = f.Step.Result
	case f.Pause != nil:
		if f.Pause.Purpose == facts.ForApproval {
			// The tool may have run before it needed an approval.
			c.approvalAsked, h.Approval, h.Redelivery = f.Pause, nil, h.Redelivery || c.running
		} else {
			h.Redelivery = false
		}
		if keep := f.Pause.KeepAnswers; keep != nil {
			h.Answers = h.Answers[:min(max(*keep, 0), len(h.Answers))]
		}
		c.paused, c.running = f.Pause, false
		c.pauses++
	case f.Answer != nil:
		switch c.paused.Purpose {
		case facts.ForApproval:
			h.Approval = f.Answer
		case facts.ForRerun:
			h.Redelivery = true
		default:
			h.Answers = append(h.Answers, Answered{f.Answer, c.paused})
		}
		c.paused = nil
	}
}
