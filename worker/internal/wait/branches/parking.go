package branches

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/tries"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// ErrParked ends every branch of a turn that has been parked.
var ErrParked = errors.New("the turn waits without a process")

// Wait is what a branch waits for: a gate, named by its entry, or else the end of a sleep.
type Wait struct {
	Reason wait.Reason
	Gate   string
	Until  time.Time
	// deadline is that of the try in which the branch waits, if it has one.
	deadline time.Time
}

// Wait runs fn as a branch that cannot go on. It fails if the turn has been parked meanwhile.
func (g *Group) Wait(ctx context.Context, w Wait, fn func() error) error {
	if err := g.BeforeWait(ctx); err != nil {
		return err
	}
	w.deadline = tries.Of(ctx).Deadline()
	for b := branchOf(ctx); b != nil; b = b.outer {
		b.makeRoom()
	}
	return g.Waits.Wait(ctx, w.Reason, w.Until, func() error {
		g.mu.Lock()
		g.waiting[&w] = true
		g.addActiveLocked(-1)
		g.mu.Unlock()

		err := fn()

		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.waiting, &w)
		g.addActiveLocked(1)
		if g.parked != nil {
			return ErrParked
		}
		return err
	})
}

// Parked returns what the turn waits for, if it has been parked.
func (g *Group) Parked() *runnerv1.Parked {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.parked
}

func (g *Group) addActive(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.addActiveLocked(n)
}

func (g *Group) addActiveLocked(n int) {
	if g.parkTimer != nil {
		g.parkTimer.Stop()
	}
	g.active += n
	if g.active == 0 && g.parked == nil {
		g.idlePeriods++
		period := g.idlePeriods
		g.parkTimer = time.AfterFunc(g.ParkAfter, func() { g.park(period) })
	}
}

// park does nothing if the idle period that set its timer has ended.
func (g *Group) park(period int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.active > 0 || g.idlePeriods != period || !g.CanPark() {
		return
	}
	g.parked = new(runnerv1.Parked)
	wakeBy := func(t time.Time) {
		if g.parked.GetWakeTime() == nil || t.Before(g.parked.GetWakeTime().AsTime()) {
			g.parked.WakeTime = timestamppb.New(t)
		}
	}
	for w := range g.waiting {
		if w.Gate != "" {
			g.parked.GateEntries = append(g.parked.GateEntries, w.Gate)
		} else {
			wakeBy(w.Until)
		}
		if !w.deadline.IsZero() {
			wakeBy(w.deadline)
		}
	}
	slices.Sort(g.parked.GateEntries)
	g.parked.GateEntries = slices.Compact(g.parked.GateEntries) // Branches share a budget's gate.
	g.Park()
}
