package attempt

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// The compute cap is looked at when it could first have been reached, within these bounds.
const (
	soonestLook             = 20 * time.Millisecond
	latestLook              = 5 * time.Second
	latestLookWithoutBudget = time.Minute
)

const (
	// storeEvery is how much processor time during waits is worth a report.
	storeEvery = 250 * time.Millisecond
	// storeTimeout bounds how long an absent runner holds up the watch.
	storeTimeout = time.Second
)

// computeClock is what an attempt needs to hold its run to max_compute_seconds.
type computeClock struct {
	// whileWaiting is the processor time, in nanoseconds, that the run used while it counted as waiting.
	whileWaiting atomic.Int64
	// stop ends the watch, and lets paused processes go on.
	stop context.CancelFunc
}

func (a *attempt) setBudget(caps descriptor.Budget, team *agent.Team) {
	a.budget.Set(caps)
	a.budget.Evaluated = a.evaluation() != nil
	a.budget.Ask = a.askOnce
	a.budget.Wait = func(ctx context.Context, entry string, fn func() error) error {
		return a.waits.WaitOn(ctx, wait.Human, entry, fn)
	}
	// A program that catches the refusal gets as long to clean up as a cancelled one.
	a.budget.Cancelled = func(refusal error) { time.AfterFunc(a.CancelGrace, func() { a.kill(refusal) }) }
	a.budget.Spent = func() *hostv1.Spending {
		before, now := a.assignment.GetUsage(), team.Usage()
		return &hostv1.Spending{
			Usd:            before.GetCostUsd() + now.GetCostUsd(),
			Tokens:         float64(before.GetInputTokens() + before.GetOutputTokens() + now.GetInputTokens() + now.GetOutputTokens()),
			ComputeSeconds: a.computeTime().Seconds(),
		}
	}
}

// computeTime is what counts against max_compute_seconds, over all attempts.
func (a *attempt) computeTime() time.Duration {
	outsideWaits := time.Since(a.began) - a.freeTime() - a.debugging.work.PausedFor()
	return a.assignment.GetComputeTime().AsDuration() + outsideWaits + time.Duration(a.compute.whileWaiting.Load())
}

// storeCompute sends a report with nothing but the compute time, as a waiting run sends no others.
// If that fails, the next report carries the total.
func (a *attempt) storeCompute(ctx context.Context) {
	ctx, cancel := context.WithTimeout(telemetry.Untraced(ctx), storeTimeout)
	defer cancel()
	_ = a.sendReport(ctx, &runnerv1.ReportRequest{})
}

// freeTime is how long the attempt has waited at no cost. Short sleeps keep their slot, so
// they are free only until they add up to a long one, or an endless loop of them would never end.
func (a *attempt) freeTime() time.Duration {
	return a.waits.Idle() - max(0, a.waits.Napped()-a.LongSleep)
}

// watchCompute pauses the run whenever it reaches its compute cap, whatever it
// is doing, until a person has answered. With no cap it fails the run at the operator's. What it returns ends the watch.
func (a *attempt) watchCompute(ctx context.Context) (end func()) {
	ctx, a.compute.stop = context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(panics.Guard(ctx, func() {
		if err := a.enforceCompute(ctx); err != nil && ctx.Err() == nil {
			a.kill(err)
		}
	}))
	return func() {
		a.compute.stop()
		watching.Wait()
	}
}

func (a *attempt) enforceCompute(ctx context.Context) error {
	last, slowest := useSample{at: time.Now(), idle: a.freeTime()}, latestLook
	hasBudget := a.budget.Snapshot().GetComputeSecondsCap() > 0
	if hasBudget {
		last = a.sampleUse()
	} else {
		slowest = latestLookWithoutBudget
	}
	var unstored time.Duration
	for {
		s := a.budget.Snapshot()
		limit := s.GetComputeSecondsCap()
		if !hasBudget {
			limit = a.Resources.Compute.Seconds()
		}
		switch left := limit - s.GetComputeSeconds(); {
		case limit == 0:
			return nil
		case left <= 0 && !hasBudget:
			return fault.New(fault.BudgetExceeded, "the run has worked for %s, which is the limit for one with no budget", a.Resources.Compute).
				WithHint("set budget.max_compute_seconds in its descriptor")
		case left <= 0:
			if err := a.pauseAtCap(ctx); err != nil {
				return err
			}
		case !chore.Pause(ctx, max(soonestLook, time.Duration(min(left, slowest.Seconds())*float64(time.Second)))):
			return nil
		}
		now := a.sampleUse()
		used := now.usedWhileWaiting(last)
		a.compute.whileWaiting.Add(int64(used))
		last, unstored = now, unstored+used
		if unstored >= storeEvery {
			a.storeCompute(ctx)
			unstored = 0
		}
	}
}

// pauseAtCap leaves the processes paused if the answer is to cancel, since they are then killed.
func (a *attempt) pauseAtCap(ctx context.Context) error {
	a.cells.pause()
	a.storeCompute(ctx)
	err := a.waits.Hold(ctx, func() error {
		return a.budget.CheckWith(ctx, func(_ context.Context, _ string, fn func() error) error { return fn() })
	})
	if err == nil || ctx.Err() != nil {
		a.cells.resume()
	}
	return err
}

// useSample is what an attempt had used at one time.
type useSample struct {
	at              time.Time
	idle, processor time.Duration
}

func (a *attempt) sampleUse() useSample {
	processor, _ := a.cells.activity()
	return useSample{at: time.Now(), idle: a.freeTime(), processor: processor}
}

// usedWhileWaiting is the processor time since an earlier sample that the time
// outside waits does not explain, as when a loop spins beside an open sleep.
func (s useSample) usedWhileWaiting(earlier useSample) time.Duration {
	idle := s.idle - earlier.idle
	busy := s.at.Sub(earlier.at) - idle
	return max(0, min(idle, s.processor-earlier.processor-busy))
}
