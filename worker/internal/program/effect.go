package program

import (
	"context"
	"errors"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/pauses"
)

const (
	// matchGrace is how long other work may take to get to a recorded write, before the program counts as having left it out.
	matchGrace = 2 * time.Second
	// maxEffectEvents bounds an attempt's events for requests and commands.
	maxEffectEvents = 10_000
)

// effect is a request, a command or a step: something that must happen once.
type effect struct {
	call  *hostv1.Call
	entry *journal.Entry
	start *journalv1.Started
	// cutOff says that an earlier attempt started it, and known that one made the same call.
	cutOff, known bool
}

func (p *Program) newEffect(call *hostv1.Call, identity journal.Call, start *journalv1.Started) *effect {
	start.Label = p.Mask.Text(start.GetLabel())
	identity.Label, identity.Scope, identity.Line, identity.Blocking = start.GetLabel(), call.GetScope(), call.GetLine(), call.GetBlocking()
	entry := p.Journal.Open(identity)
	e := &effect{call: call, entry: entry, start: start, cutOff: entry.CutOff(), known: entry.Known()}
	// A person has been asked about these, if need be, before the program started.
	if end, _ := entry.Ended(); e.cutOff && entry.FailedTry() == nil || end.Lost || end.GetEnd().GetOutcome().GetTooLarge() {
		entry.Forget("")
	}
	return e
}

// do returns the recorded answer, with its files in place, or else has perform get one.
func (p *Program) do(ctx context.Context, e *effect, perform work) (*hostv1.Reply, error) {
	defer e.entry.Close()
	if err := p.restoreFiles(ctx, e); err != nil {
		return nil, err
	}
	reply, err := e.entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
		if p.Drain.Holds(e.call.GetScope()) {
			return nil, p.Drain.Hold(ctx)
		}
		p.stopServersBefore(e.entry)
		return perform(ctx)
	})
	if err == nil {
		reply.Diverged = e.start.GetDiverged()
	}
	return reply, err
}

// announce comes right before an effect, and records its start. What it returns must be called at its end.
func (p *Program) announce(ctx context.Context, e *effect) (end func(), err error) {
	if e.cutOff {
		p.notice("CALL_CUT_OFF", "This was cut off in an earlier attempt, and it runs again: %s.", e.start.GetLabel())
		e.cutOff = false // A step's next try is a new one.
	}
	if e.start.GetWrite() && !e.known && !p.Repeatable.Covers(e.start.GetHost(), uint16(e.start.GetPort())) {
		if err := p.checkDiverged(ctx, e); err != nil {
			return nil, err
		}
	}
	if e.call.GetStep() == nil && !e.entry.IfRoom() && e.start.GetWrite() {
		past := &hostv1.UnrecordedCall{What: "a call past what a journal may record", Host: e.start.GetHost(), Port: e.start.GetPort()}
		if err := p.noteUnrecorded(ctx, past); err != nil {
			return nil, err
		}
	}
	end = p.Drain.Begin()
	// A read waits for its start too, or a crash could have it sent again with no notice.
	if err := e.entry.Start(e.start, true)(ctx); err != nil {
		end()
		return nil, err
	}
	return end, nil
}

// checkDiverged asks a person about a write, if the program has not made one that it made before at this point.
func (p *Program) checkDiverged(ctx context.Context, e *effect) error {
	before, found := e.entry.Displaced()
	if !found {
		return nil
	}
	defer p.Doubts.Open()()
	clock := pauses.Of(ctx)
	for deadline := clock.Now().Add(matchGrace); found && clock.Now().Before(deadline); {
		if !chore.Pause(ctx, matchGrace/100) {
			return context.Cause(ctx)
		}
		before, found = e.entry.Displaced()
	}
	if !found {
		return nil
	}
	if err := p.askAbout(ctx, e, doubt.Diverged(e.entry, e.start.GetLabel(), before)); err != nil {
		return err
	}
	e.entry.Dismiss()
	e.start.Diverged = true
	return nil
}

func (p *Program) askAbout(ctx context.Context, e *effect, q doubt.Question) error {
	if runsInProgram(e.call) { // The question must lie within any tool that made the call.
		var end func()
		ctx, end = p.Waits.Begin(ctx, e.call.GetScope())
		defer end()
	}
	return p.Doubts.Ask(ctx, q)
}

// keepingFiles runs perform, and has the files that it changed recorded with its end, if wanted says so then.
func (p *Program) keepingFiles(ctx context.Context, e *effect, perform work, wanted func(*checkpoint.Watch) bool) (*hostv1.Reply, error) {
	watch := p.Checkpoints.WatchCall()
	watch.Begin()
	reply, err := perform(ctx)
	if files := watch.Look(); files.GetChanged() && ctx.Err() == nil && e.entry.Kept() && wanted(watch) {
		watch.Store(ctx, files)
		if files.GetSnapshot() == "" && ctx.Err() == nil {
			p.notice("FILES_NOT_KEPT", "The files that %s changed cannot be kept, so after a restart a person would be asked whether to run it again: %s.",
				e.start.GetLabel(), files.GetProblem())
		}
		e.entry.EndWith(files)
	}
	return reply, err
}

// restoreFiles puts back the files of a finished call. If they cannot be had, a person may have it run again.
func (p *Program) restoreFiles(ctx context.Context, e *effect) error {
	end, ended := e.entry.Ended()
	files := end.GetCheckpoint()
	if !ended || files == nil {
		return nil
	}
	ask := func(why error) error { return p.askAbout(ctx, e, doubt.FilesLost(e.entry, e.start.GetLabel(), why)) }
	if why := p.Checkpoints.Check(ctx, files); why != nil {
		if err := ask(why); err != nil {
			return err
		}
		e.entry.Forget(why.Error())
		return nil
	}
	after := end.Position - 1
	if files.GetPosition() > 0 {
		after = files.GetPosition()
	}
	err := e.entry.After(ctx, after, end.Position, func() error { return p.Checkpoints.Restore(ctx, files) })
	if errors.Is(err, checkpoint.ErrOverwritten) {
		p.notice("FILES_NOT_KEPT", "This is not run again, but newer work takes the place of some of its changes to files: %s.", e.start.GetLabel())
	} else if err != nil {
		return e.entry.Abandon(ctx, err, ask)
	}
	return nil
}

// still is the checkpoints' way to read files that the program is not in the middle of changing.
func (p *Program) still(ctx context.Context, capture func()) int64 {
	if p.blocked.Load() > 0 { // It could not say that it is quiet.
		var stop context.CancelFunc
		ctx, stop = context.WithCancel(ctx)
		stop()
	}
	return p.Journal.Still(ctx, func(awaitQuiet func()) {
		p.toolStarts.Lock()
		defer p.toolStarts.Unlock()
		awaitQuiet()
		capture()
	})
}

func (p *Program) emitEffect(event *runnerv1.Event) {
	// A run that is parked often would otherwise fill its log with the same calls.
	if p.Assignment.GetWoken() && (event.GetRequest().GetReplayed() || event.GetCommand().GetReplayed()) {
		return
	}
	switch count := p.effectEvents.Add(1); {
	case count <= maxEffectEvents:
		p.Emit(event)
	case count == maxEffectEvents+1:
		p.notice("", "This attempt has logged 10,000 requests and commands, which is the limit. The rest are recorded, but not logged.")
	}
}
