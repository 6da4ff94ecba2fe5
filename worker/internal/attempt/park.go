package attempt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/program"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

const (
	// waitsPerReplay is how many times as long as its replay a wait must be. So replays
	// take a bounded share of a run's time, however many waits it has.
	waitsPerReplay = 10
	// wakeAhead lets the program be back before its time comes, so that its timers fire on time and in their order.
	wakeAhead = 1500 * time.Millisecond
	// These bound how often a parker looks at its attempt.
	soonestParkLook = 20 * time.Millisecond
	lookAgainAfter  = time.Second
	// retryTrialAfter follows a trial that an outage has spoiled.
	retryTrialAfter = time.Minute
	// maxReasons bounds an attempt's notices.
	maxReasons = 20
)

// parkedError ends the attempt of a program that is parked.
type parkedError struct{ parked *runnerv1.Parked }

func (parkedError) Error() string { return "the run waits without a process" }

// parker parks a program that only waits, if that is safe and pays.
type parker struct {
	*attempt
	program    *program.Program
	descriptor *descriptor.Descriptor
	started    atomic.Bool

	// trialTook is the time of the last trial replay, and never what it found if it went another way.
	trialTook time.Duration
	never     string
	// last is the reason that the looks have found since lastSince, and told holds those that are in the log.
	last      string
	lastSince time.Time
	told      map[string]bool
}

// watch looks at the attempt until what it returns is called.
func (p *parker) watch(ctx context.Context) (end func()) {
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(panics.Guard(ctx, func() {
		for pause := p.ParkAfter; chore.Pause(ctx, max(pause, soonestParkLook)); {
			pause = p.look(ctx)
		}
	}))
	return func() {
		stop()
		watching.Wait()
	}
}

// shortest is the shortest wait that is worth a replay.
func (p *parker) shortest() time.Duration {
	return max(p.ParkAfter, waitsPerReplay*p.journal.ReplayTook())
}

func (p *parker) endsSoon(rest wait.Rest) bool {
	return !rest.Until.IsZero() && time.Until(rest.Until) < max(p.shortest(), p.LongSleep/2, 2*wakeAhead)
}

// look parks the program if it can, and otherwise returns when to look again.
func (p *parker) look(ctx context.Context) time.Duration {
	rest, resting := p.waits.Resting()
	waited := min(time.Since(rest.Since), time.Since(p.began))
	switch {
	case rest.Held && waited >= p.ParkAfter:
		p.tell(rest, "as it is paused in the middle of its work, at its compute cap")
		return max(p.ParkAfter, lookAgainAfter)
	case !resting:
		return p.ParkAfter / 2
	case waited < p.ParkAfter:
		return p.ParkAfter - waited
	case !p.started.Load(): // A person is being asked whether it may start, and there is nothing to lose.
		if rest.Suspended && p.descriptor.MayPark() && p.waits.Freeze(rest) {
			_ = p.park(rest, false) // It has ended the attempt.
		}
		return p.ParkAfter
	}
	alive, err := p.program.Probe(ctx, nil)
	for _, due := range alive.GetTimers() {
		rest.WakeBy(time.UnixMilli(int64(due)))
	}
	if err != nil || !rest.Suspended && (rest.Until.IsZero() || !alive.GetAwaitsTimer() || p.program.HasEffectsOpen()) || p.endsSoon(rest) {
		return p.ParkAfter / 2
	}
	if why := p.obstacle(alive); why != "" {
		return p.keep(rest, why)
	}
	p.last = ""
	if waited < p.shortest() {
		if p.journal.ReplayTook() > time.Second {
			p.tell(rest, "for now, as a replay takes over a second, and the wait is not yet ten times as long")
		}
		return min(p.shortest()-waited, max(p.ParkAfter, lookAgainAfter))
	}
	return p.tryToPark(ctx, rest, alive)
}

// obstacle says why the program cannot be parked, as far as that shows without a trial.
func (p *parker) obstacle(alive *hostv1.Alive) string {
	switch {
	case !p.descriptor.MayPark():
		return `as its descriptor has "park": false`
	case p.Pool.Sandbox().Kind() != sandbox.Bubblewrap:
		return "as this worker has no bubblewrap, without which a replay cannot be tried with no network"
	case p.never != "":
		return p.never
	case p.drain.Exempted():
		return "as it has had an effect that is not recorded, which a replay would repeat"
	case !p.journal.HasRoom(journal.Timer):
		return "as its journal is too full to record all that it does"
	case p.doubts.Pending() != nil:
		return "as a person is being asked about a call that it has open"
	}
	if holds := p.program.Holds(alive); holds != "" {
		return "as this would be lost: " + holds
	}
	unkept, hasUnkept := p.journal.Unkept()
	switch skipped := p.program.Unreplayed(); {
	case p.drain.UnderWay() || p.program.HasEffectsOpen():
		return "as it waits within or beside a step(), a fresh(), a request or a command, which would run again"
	case hasUnkept:
		return "as this call is not recorded, and would start afresh: " + unkept
	case skipped != "" && p.descriptor.Park == nil:
		return fmt.Sprintf(`as a replay would skip the function of %s, which may have set variables. If no step or tool that writes sets any, put "park": true in the descriptor`, skipped)
	case alive.GetUsedUnrecorded() != "" && p.descriptor.Park == nil:
		return fmt.Sprintf(`as it has used %s, whose result is not recorded and may differ in a replay. If that does no harm, put "park": true in the descriptor`, p.mask.Text(alive.GetUsedUnrecorded()))
	case p.strandsFiles():
		return "as its checkpoints lie on this worker's own disk, and another worker might wake it. A workspace that persists would tie it to this one"
	}
	return ""
}

// strandsFiles reports whether the run could be woken by a self-hosted worker that lacks its files.
func (p *parker) strandsFiles() bool {
	persist := p.descriptor.Workspace.Persist
	return p.CheckpointDisk != nil && (p.journal.Checkpoints > 0 || p.heldCheckpoint.Load()) && !persist.All && len(persist.Paths) == 0
}

// keep tells of a reason once it has lasted, since a look may catch the program at work.
func (p *parker) keep(rest wait.Rest, why string) (lookAgain time.Duration) {
	if why != p.last {
		p.last, p.lastSince = why, time.Now()
	}
	if time.Since(p.lastSince) < lookAgainAfter/2 {
		return lookAgainAfter / 4
	}
	p.tell(rest, why)
	return max(p.ParkAfter, lookAgainAfter)
}

func (p *parker) tell(rest wait.Rest, why string) {
	if !p.told[why] && len(p.told) < maxReasons && p.waits.Lasts(rest) {
		p.told[why] = true
		p.reporter.Emit(report.Notice("NOT_PARKED", "The program keeps its process while it waits, %s.", why))
	}
}

// tryToPark parks the program if a trial replay comes to the same wait, and the program is still in it.
func (p *parker) tryToPark(ctx context.Context, rest wait.Rest, alive *hostv1.Alive) (lookAgain time.Duration) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for chore.Pause(ctx, soonestParkLook) {
			if !p.waits.Lasts(rest) {
				stop()
			}
		}
	}()
	select {
	case p.Trials <- struct{}{}:
		defer func() { <-p.Trials }()
	case <-ctx.Done():
		return p.ParkAfter
	}
	standing := p.program.Standing()
	standing.Timers = alive.GetTimers()
	if p.noteStanding(standing)(ctx) != nil {
		return p.ParkAfter
	}
	length, began := p.journal.Length(), time.Now()
	differs, err := p.trial(ctx, length, p.descriptor.Park == nil)
	switch {
	case ctx.Err() != nil || length != p.journal.Length():
		return p.ParkAfter
	case err != nil:
		p.tell(rest, "for now, as a replay could not be tried: "+fault.From(err).Message)
		return retryTrialAfter
	case differs != "":
		p.never = "as a trial replay with no network did not come to the same wait. " + differs
		return 0
	}
	p.trialTook = time.Since(began)
	if !rest.Until.IsZero() && time.Until(rest.Until) < wakeAhead+2*p.trialTook { // It would be woken at once.
		return p.ParkAfter
	}
	// The answer is handled before any later message, so the program can start nothing in between.
	_, _ = p.program.Probe(ctx, func(now *hostv1.Alive) error {
		same := now.GetHolds() == "" && maps.Equal(now.GetTimers(), alive.GetTimers()) && length == p.journal.Length()
		if same && !p.program.HasEffectsOpen() && ctx.Err() == nil && p.waits.Freeze(rest) {
			p.journal.CaughtUp()
			return p.park(rest, true)
		}
		return nil
	})
	return max(p.ParkAfter, lookAgainAfter)
}

// park ends the attempt, whose waits must have been frozen, and returns its cause.
func (p *parker) park(rest wait.Rest, started bool) error {
	parked := rest.Parked()
	parked.Program, parked.Started = true, started
	if !rest.Until.IsZero() {
		parked.WakeTime = timestamppb.New(rest.Until.Add(-wakeAhead - p.trialTook))
	}
	p.reporter.Mute() // Its agents would say that they were cancelled.
	p.kill(parkedError{parked})
	return parkedError{parked}
}

func parkedBy(err error) *runnerv1.Parked {
	why, _ := errors.AsType[parkedError](err)
	return why.parked
}

// noteStanding records what a replay needs to come to where the program is now.
func (a *attempt) noteStanding(s *journalv1.Standing) func(context.Context) error {
	a.noting.Lock()
	defer a.noting.Unlock()
	variables := map[string]string{}
	maps.Copy(variables, a.env.variables)
	maps.DeleteFunc(variables, func(_, value string) bool { return a.holdsSecret(value) })
	a.journal.NoteVariables(variables)
	return a.journal.NoteStanding(s)
}

// noteEnd readies the recording of a program that has ended for a replay. One that failed
// before it recorded anything is left so, as its retry then starts from the newest files.
func (a *attempt) noteEnd(s *journalv1.Standing, completed bool) {
	worthIt := a.journal.Length() > 0 || completed && len(a.env.variables) > 0
	if a.offline == nil && worthIt && a.journal.HasRoom(journal.Request) {
		a.noteStanding(s)
	}
}
