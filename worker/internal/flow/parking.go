package flow

import (
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// parking counts the branches of a walk that can go on, and ends the attempt
// when there has been none for a while. The count is exact, so no tool is ever
// cut off by it.
type parking struct {
	after   time.Duration
	allowed func() bool
	stop    func()

	mu     sync.Mutex
	active int
	waits  map[*waiting]bool
	// idle counts the times that active has fallen to 0.
	idle   int
	timer  *time.Timer
	parked *runnerv1.Parked
}

// waiting is a gate's entry, or else the end of a sleep.
type waiting struct {
	gate  string
	until time.Time
}

func (p *parking) begin(after time.Duration, allowed func() bool, stop func()) {
	p.after, p.allowed, p.stop, p.active, p.waits = after, allowed, stop, 1, map[*waiting]bool{}
}

// add counts branches that begin or end.
func (p *parking) add(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count(n)
}

func (p *parking) count(n int) {
	if p.timer != nil {
		p.timer.Stop()
	}
	if p.active += n; p.active == 0 && p.parked == nil {
		p.idle++
		idle := p.idle
		p.timer = time.AfterFunc(p.after, func() { p.park(idle) })
	}
}

func (p *parking) park(idle int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.active > 0 || p.idle != idle || !p.allowed() {
		return
	}
	p.parked = new(runnerv1.Parked)
	for w := range p.waits {
		if w.gate != "" {
			p.parked.GateEntries = append(p.parked.GateEntries, w.gate)
		} else if p.parked.GetWakeTime() == nil || w.until.Before(p.parked.GetWakeTime().AsTime()) {
			p.parked.WakeTime = timestamppb.New(w.until)
		}
	}
	slices.Sort(p.parked.GateEntries)
	p.parked.GateEntries = slices.Compact(p.parked.GateEntries) // Branches share a budget's gate.
	p.stop()
}

// wait runs fn as a branch that cannot go on. It fails if the attempt has been parked meanwhile.
func (p *parking) wait(w waiting, fn func() error) error {
	p.mu.Lock()
	p.waits[&w] = true
	p.count(-1)
	p.mu.Unlock()

	err := fn()

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waits, &w)
	if p.count(1); p.parked != nil {
		return errParked
	}
	return err
}

// end returns what the attempt waits for, if it has been parked.
func (p *parking) end() *runnerv1.Parked {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.parked
}
