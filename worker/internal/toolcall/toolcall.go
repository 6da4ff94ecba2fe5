// Package toolcall is the one way in which a tool runs, whether a program's agent,
// a declarative agent, a tool node or the code of run_code calls it.
//
// Every call takes the same steps: its input is validated, it is approved, its
// start is recorded, it runs, its files are checkpointed, and its result is
// recorded. So a recorded result is never computed again, no tool runs in any
// attempt before that attempt has admitted it, and a start with no result means
// that the call was cut off.
package toolcall

import (
	"cmp"
	"context"
	"errors"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/jobs"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// CutOffPolicy is what becomes of a call that was cut off, and is not safe to repeat.
type CutOffPolicy int

const (
	// TellModel ends the call with an error which says that its outcome is unknown.
	TellModel CutOffPolicy = iota
	// AskPerson asks whether to run it again or to fail. It needs Pauses.
	AskPerson
)

// Errors are the names that the manual gives to a caller's errors.
type Errors struct {
	// UnknownTool is a code, and so is Failed, for a tool's error that has none of its own.
	UnknownTool, Failed string
	OutcomeUnknown      failure.Error
}

// Executor runs the calls of one caller. It is safe for concurrent use.
type Executor struct {
	// Caller is an agent's ID, or a node's path.
	Caller string
	// AgentID is as in the event log, and empty for a node.
	AgentID  string
	IfCutOff CutOffPolicy
	Errors   Errors
	Mask     mask.Mask
	Waits    *wait.Tracker
	// Notify takes notices for the run. Emit takes the events of an agent's calls, and is nil for a node.
	Notify, Emit func(*runnerv1.Event)
	// Reserve, if set, waits until a tool may start.
	Reserve func(context.Context) (release func(), err error)
	// Fan, if set, runs the calls of a reply in place of plain goroutines.
	Fan func(ctx context.Context, n, width int, run func(context.Context, int) error) error
	// Pauses is nil for a caller that cannot pause.
	Pauses *Pauses
	// Review, if set, holds calls to the org's policy.
	Review *Review
	// Validate, if set, may refuse a call that the policy allows, before anyone is asked about it. It needs Review.
	Validate func(context.Context, *Call) error
	// WantsApproval, if set, returns what the workflow would have a person asked before a call, or "".
	WantsApproval func(context.Context, *Call) (prompt string, err error)
	// Writing, if set, is called around a tool through which a model may change files.
	Writing func() (end func())
	// Guard may be nil.
	Guard Guard
	// Jobs is nil for a node.
	Jobs *jobs.Set
}

// Guard keeps a second record of calls, for those that a later attempt may not get back to.
type Guard interface {
	// Begin comes before a tool's start is recorded, and end says whether the tool returned.
	Begin(ctx context.Context, caller string, c *Call, effects tools.Effects) (end func(returned bool))
	// MayRerun reports whether a person has already let a call that was cut off run again.
	MayRerun(*Call) bool
}

// Run returns the call's outcome, and records it if no earlier attempt has.
// A tool's failure is an outcome. An error leaves the call unfinished.
func (e *Executor) Run(ctx context.Context, c *Call) (*facts.Outcome, error) {
	defer c.markStarted()
	if recorded := c.recall(); recorded != nil {
		return recorded, context.Cause(ctx)
	}
	ctx, end := e.observe(ctx, c)
	o, err := e.advance(ctx, c)
	if own := failure.Of(err); own != nil && !errors.Is(err, ErrCannotPause) && ctx.Err() == nil {
		o, err = &facts.Outcome{Error: own}, nil
	}
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		end(nil, err)
		return nil, err
	}
	c.Record.End(c, o)
	end(o, nil)
	return o, nil
}

// advance takes a call from where earlier attempts left it to its outcome.
func (e *Executor) advance(ctx context.Context, c *Call) (*facts.Outcome, error) {
	if err := e.review(ctx, c); err != nil {
		return nil, err
	}
	if c.Refusal != nil {
		return c.Refusal, nil
	}
	traits, err := c.Tool.traits(ctx)
	switch {
	case c.running && failure.Of(err) != nil:
		return nil, new(e.Errors.OutcomeUnknown) // Which matters more than that the tool's server is down.
	case err != nil:
		return nil, err
	case c.running:
		if err := e.judgeCutOff(ctx, c, traits); err != nil {
			return nil, err
		}
	}
	e.emitExecuting(c)
	for admitted := false; ; {
		if !admitted && (c.paused == nil || c.paused.Purpose == facts.ForApproval) {
			if err := e.admit(ctx, c, traits); err != nil {
				return nil, err
			}
			admitted = true
		}
		if c.paused != nil {
			if o, err := e.resume(ctx, c); o != nil || err != nil {
				return o, err
			}
			continue
		}
		reply, err := e.runOnce(ctx, c, traits)
		if err != nil {
			return nil, err
		}
		if reply.Pause == nil {
			return &reply.Outcome, nil
		}
		if err := e.pause(ctx, c, reply.Pause); err != nil {
			return nil, err
		}
	}
}

// judgeCutOff decides about a call that an earlier attempt started, and did not see the end of.
func (e *Executor) judgeCutOff(ctx context.Context, c *Call, traits Traits) error {
	c.history.Redelivery = true
	switch {
	case traits.Effects.Repeatable(), e.Guard != nil && e.Guard.MayRerun(c):
		return nil
	case e.IfCutOff == AskPerson:
		return e.pause(ctx, c, &facts.Pause{
			Kind: facts.Question, Purpose: facts.ForRerun, Options: []string{rerun, "fail"},
			Text: e.Caller + " was cut off, and may or may not have had its effects. Run it again, or fail the turn?",
		})
	}
	e.Notify(report.Notice("CALL_CUT_OFF",
		"A call of %s by %s was cut off. It is not run again: the model is told that its outcome is unknown.", c.Tool.Name, e.Caller))
	return new(e.Errors.OutcomeUnknown)
}

// runOnce runs the tool up to its end or its next pause, between the record of its start and a checkpoint.
func (e *Executor) runOnce(ctx context.Context, c *Call, traits Traits) (_ *Reply, err error) {
	if e.Reserve != nil {
		release, err := e.Reserve(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	if e.Guard != nil {
		end := e.Guard.Begin(ctx, e.Caller, c, traits.Effects)
		defer func() { end(err == nil) }()
	}
	started := facts.Fact{Started: true}
	if c.Tool.MayWriteOutside(traits.Effects) {
		started.Write = e.Mask.Text("a call of " + c.Tool.Name + " by " + e.Caller)
	}
	if err := c.note(started)(ctx); err != nil {
		return nil, err
	}
	reply, err := e.invoke(ctx, c, traits)
	if err == nil && reply.Pause == nil {
		err = traits.checkOutput(&reply.Outcome)
	}
	if own := failure.Of(err); own != nil && ctx.Err() == nil {
		reply, err = &Reply{Outcome: facts.Outcome{Error: own}}, nil
	}
	if err != nil {
		return nil, err
	}
	if f := reply.Error; f != nil && f.Code == "tool.invalid-output" && traits.Effects == tools.Write {
		f.Fatal = true // It has done its work.
	}
	// A retry of the run makes a failed node again, from the files that it started with.
	if failedNode := c.ID == "" && !reply.Completed(); failedNode || traits.Effects == tools.Read {
		return reply, nil
	}
	return reply, c.Record.Checkpoint()
}

func (e *Executor) invoke(ctx context.Context, c *Call, traits Traits) (*Reply, error) {
	if c.Tool.Invoke != nil {
		return c.Tool.Invoke(ctx, c)
	}
	if e.Writing != nil && c.Tool.ModelWrites() && traits.Effects != tools.Read {
		defer e.Writing()()
	}
	result, err := c.Tool.Run(ctx, tools.Call{
		ID: c.ID, Scope: c.Record.Scope(), InputJSON: string(c.Input), Started: c.markStarted, Jobs: e.Jobs,
		Output: func(stream, text string) { e.emitOutput(c, stream, text) },
	})
	if err != nil {
		// Whatever such a tool fails with is for the model to read.
		return nil, cmp.Or(failure.Of(err), failure.New(e.Errors.Failed, "%v", err))
	}
	c.Shown = result
	reply := &Reply{Outcome: facts.Outcome{Value: jsonvalue.Encode(result.Text)}}
	for _, m := range result.Media {
		reply.Media = append(reply.Media, facts.File{Type: m.GetMimeType(), Data: m.GetData()})
	}
	return reply, nil
}
