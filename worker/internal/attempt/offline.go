package attempt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/slots"
	"github.com/trestle-run/trestle/worker/internal/tools/exec"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
	"github.com/trestle-run/trestle/worker/internal/workspace"
)

// catchUpLimit is how long a program may take to get back to a wait.
const catchUpLimit = time.Minute

// These end an attempt that is offline, if its program does not end first.
var (
	errArrived = errors.New("the program has come to the end of its recording")
	errDiffers = errors.New("the program has departed from its recording")
	errStuck   = errors.New("the program waits for something that its recording does not answer")
	errTooSlow = errors.New("the program has not come to the end of its recording in time")
)

// playback is an attempt that is cut off from the world: a replay, or the trial before a program is parked.
type playback struct {
	limit time.Duration
	// arrived, if set, says whether the program has got far enough. Otherwise it must end by itself.
	arrived func(*hostv1.Alive) bool
	// pastEnd says that the program may make calls which the recorded one never got to.
	pastEnd bool
	// readAnew is set once the program has ended, as in ReplayResult.
	readAnew bool
	// refused is the first thing that the program tried outside its recording.
	refused      string
	noteRefusals sync.Once
}

func (p *playback) refuse(what string) { p.noteRefusals.Do(func() { p.refused = what }) }

// firstRefused must follow the end of the program.
func (p *playback) firstRefused() string {
	p.refuse("")
	return p.refused
}

// onEgress takes the events of the rules that refuse every connection.
func (p *playback) onEgress(e *runnerv1.Event) {
	if denied := e.GetEgressDenied(); denied != nil {
		p.refuse("a connection to " + denied.GetHost())
	}
}

// withoutRecords is the log of a playback, which adds nothing to the journal.
type withoutRecords struct{ journal.Log }

func (withoutRecords) Record(*runnerv1.JournalRecord, bool) journal.Stored {
	return context.Context.Err
}

// followPlayback ends the attempt once there is no more to learn from its program, until what it returns is called.
func (a *attempt) followPlayback(ctx context.Context, prog *program.Program) (end func()) {
	p := a.playback
	ctx, stop := context.WithCancel(ctx)
	limit := time.AfterFunc(p.limit, func() { a.kill(errTooSlow) })
	var following sync.WaitGroup
	following.Go(panics.Guard(ctx, func() {
		if prog.AwaitRest(ctx, func(alive *hostv1.Alive) bool { return p.arrived != nil && p.arrived(alive) }) {
			a.kill(errArrived)
		} else if ctx.Err() == nil {
			a.kill(errStuck)
		}
	}))
	following.Go(func() {
		select {
		case <-a.offline.Differs():
			if !p.pastEnd || !a.offline.First().Unanswered {
				a.kill(errDiffers)
			}
		case <-ctx.Done():
		}
	})
	return func() {
		limit.Stop()
		stop()
		following.Wait()
		p.readAnew = prog.ReadAnew()
	}
}

// madeAll reports whether the program has made every call of its recording.
func (a *attempt) madeAll() bool {
	_, missing := a.offline.Unmade()
	return !missing
}

// backAtCalls reports whether the program only waits, in the calls that were open where its recording ends.
func (a *attempt) backAtCalls(alive *hostv1.Alive) bool {
	return alive.GetHolds() == "" && a.offline.HoldsAllOpen() && a.madeAll()
}

// backAtWait reports whether the program is where it was parked, or is about to be.
func (a *attempt) backAtWait(alive *hostv1.Alive) bool {
	timers := func(of map[string]float64) []string { return slices.Sorted(maps.Keys(of)) }
	return a.backAtCalls(alive) && slices.Equal(timers(alive.GetTimers()), timers(a.journal.Standing().GetTimers()))
}

// trial replays the journal up to a length in a second process, with no network and files of its own.
// It returns how that went, unless it came to the wait that the program is in by the same calls, and with the same files.
func (a *attempt) trial(ctx context.Context, length int64, needsTemp bool) (differs string, err error) {
	as := proto.CloneOf(a.assignment)
	as.Attempt, as.JournalLength, as.PredatesRecording, as.Woken = as.GetAttempt()+1, length, false, false
	t := &attempt{Executor: a.Executor, assignment: as, slot: noSlot{}, began: time.Now(), mask: a.mask, env: a.env.clone()}
	t.playback = &playback{limit: catchUpLimit, arrived: t.backAtWait}
	alive, kill := context.WithCancelCause(ctx)
	defer t.cleanUp(ctx)
	defer kill(program.ErrEnded)
	t.wire(context.Background(), alive, kill, kill)
	t.reporter = report.Start(alive, t.mask, func(context.Context, *runnerv1.ReportRequest) error { return nil }, kill)
	t.audit.Mask, t.audit.Send = t.mask, func([]*authv1.RunAction) error { return nil }

	outcome, err := t.run(alive, alive)
	t.waits.Close()
	if alive.Err() != nil {
		err = context.Cause(alive)
	}
	refused := t.playback.firstRefused()
	switch {
	case t.offline == nil:
		return "", err
	case refused != "":
		return "It tried something that is not recorded, as code in fresh() may: " + refused, nil
	case t.offline.First() != nil:
		return withLine(t.offline.First()), nil
	case errors.Is(err, errArrived):
		return a.compareFiles(ctx, t, needsTemp)
	case errors.Is(err, errTooSlow):
		return "It had not got there after a minute", nil
	case errors.Is(err, errStuck):
		return "It came to another", nil
	case outcome.GetFailure() != nil:
		return fmt.Sprintf("It failed: %.300s", outcome.GetFailure().GetMessage()), nil
	case outcome != nil:
		return "It ran to its end", nil
	}
	return "", err
}

// compareFiles says which file a trial has not got back, if there is one. An agent's checkpoints cover only its own directories.
func (a *attempt) compareFiles(ctx context.Context, trial *attempt, needsTemp bool) (differs string, err error) {
	ctx, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	have, got := a.process.Dirs, trial.process.Dirs
	path, err := workspace.FirstUnlike(ctx, have.Workspace, got.Workspace, nil)
	if path != "" {
		return fmt.Sprintf("It did not get the file %q back as it is now", path), nil
	} else if err != nil || !needsTemp {
		return "", err
	}
	if path, err = workspace.FirstUnlike(ctx, have.Temp, got.Temp, isScratch); path != "" {
		return fmt.Sprintf(`It did not get the file %q in $TMPDIR back as it is now. If nothing there is needed, put "park": true in the descriptor`, path), nil
	}
	return "", err
}

// isScratch reports whether a path in $TMPDIR is Node's cache, or holds a tool's long result.
func isScratch(path string) bool {
	return path == "node-compile-cache" || strings.HasPrefix(path, files.SavedPrefix) || strings.HasPrefix(path, exec.LogPrefix)
}

// withLine is a difference as a part of a notice, which ends the sentence.
func withLine(d *journal.Difference) string {
	if d.Line == "" {
		return strings.TrimSuffix(d.Text, ".")
	}
	return d.Text + " See " + d.Line
}

// noSlot is the slot of a trial. Executor.Trials bounds those.
type noSlot struct{}

func (noSlot) Yield()                       {}
func (noSlot) Regain(context.Context) error { return nil }
func (noSlot) Follow(slots.Use)             {}

// stopAtWait cancels a program that was woken for that, once it is back where it waited.
func (a *attempt) stopAtWait(ctx context.Context, prog *program.Program) {
	defer panics.Catch(ctx, nil)
	catchingUp, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	// Its timers may have come due since, so only the calls count.
	if prog.AwaitRest(catchingUp, a.backAtCalls) {
		a.journal.CaughtUp()
	}
	a.stop(ctx)
}
