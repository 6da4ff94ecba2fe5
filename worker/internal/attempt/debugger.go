package attempt

import (
	"context"
	"io"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/pauses"
)

// Debugger is given the inspector of a program's process. Both directions carry the messages of the Chrome
// DevTools Protocol, one on each line. It returns when the program may start, and calls paused from then on.
type Debugger func(ctx context.Context, messages io.Reader, commands io.Writer, paused func(bool)) error

// debugging is what an attempt has under a debugger. Otherwise its clocks are nil.
type debugging struct {
	// wall measures the pauses, and work the part of them that would count as compute time.
	wall, work *pauses.Clock
}

func (a *attempt) debugged() bool { return a.debugging.wall != nil }

// withDebugging gives the attempt's limits their clock, if its run is the one to debug.
func (a *attempt) withDebugging(ctx context.Context) context.Context {
	if a.Debugger == nil || a.assignment.GetRunId() != a.DebuggedRun || a.assignment.GetStopping() {
		return ctx
	}
	a.debugging.wall = pauses.New(func() time.Duration { return time.Since(a.began) })
	a.debugging.work = pauses.New(func() time.Duration { return time.Since(a.began) - a.freeTime() })
	return pauses.With(ctx, a.debugging.wall)
}

// awaitDebugger returns once a debugger has attached. The runner gives such a run no deadline, since it knows
// of no pause, so the descriptor's timeout is held here until end is called.
func (a *attempt) awaitDebugger(wanted context.Context, d *descriptor.Descriptor) (end func(), err error) {
	if !a.debugged() {
		return func() {}, nil
	}
	d.Park = new(false) // Parking would end the process that is being debugged.
	setPaused := func(paused bool) {
		a.debugging.wall.Set(paused)
		a.debugging.work.Set(paused)
		if paused && wanted.Err() != nil {
			a.kill(context.Cause(wanted))
		}
	}
	// A program that is paused cannot hear that it is cancelled, and must not go on as if it were not.
	context.AfterFunc(wanted, func() {
		if a.debugging.wall.Paused() {
			a.kill(context.Cause(wanted))
		}
	})
	setPaused(true)
	messages, commands := a.process.Inspector()
	if err := a.Debugger(wanted, messages, commands, setPaused); err != nil {
		return nil, err
	}
	setPaused(false)
	timeout := d.Timeout.Value()
	if timeout == 0 {
		return func() {}, nil
	}
	stop := a.debugging.wall.AfterFunc(timeout, func() {
		a.kill(fault.New(fault.Timeout, "the run did not end within its timeout of %s, not counting its pauses", timeout).
			WithHint("raise timeout in the descriptor"))
	})
	return func() { stop() }, nil
}
