// Package wait notices when an attempt does nothing but wait, and suspends it:
// it saves the workspace, says so, gives up the slot and stops the clock.
//
// What is open forms a tree, as a tool or a step may itself make calls. The
// attempt is idle when every leaf is a wait.
package wait

import (
	"context"
	"strings"
	"sync"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/panics"
)

// Reason is what is waited for. Of several, the highest names the run's status.
type Reason int

// A Nap is too short to suspend for, but keeps nothing else from it. A wait for
// a Model may end at any moment, so it costs nothing but suspends nothing.
const (
	Nap Reason = iota + 1
	Sleep
	Child
	Human
	Model
)

// Slot is the attempt's share of its worker.
type Slot interface {
	Yield()
	Regain(context.Context) error
}

// Tracker serves one attempt. Set its fields before use.
type Tracker struct {
	// Wanted ends when the attempt's calls do.
	Wanted context.Context
	Slot   Slot
	Emit   func(*runnerv1.Event)
	// Save saves the workspace.
	Save func(context.Context)

	mu        sync.Mutex
	busy      int // Leaves that are no wait.
	holds     int // Open calls of Hold, during which nothing counts as busy.
	waits     map[*node]struct{}
	scopes    map[string]*node
	longWaits int // Waits that are no Nap.
	// idle runs while the attempt only waits, and napping while those waits are all naps.
	idle, napping Stopwatch
	// resumed is set from the start of a suspension, and closed at its end.
	resumed chan struct{}
	// changes counts the times that something was opened or closed, the last of them at changedAt.
	changes   int64
	changedAt time.Time
	// frozen says that the attempt is being parked.
	frozen bool

	changed  chan struct{}
	stop     context.CancelFunc
	watching sync.WaitGroup
}

type node struct {
	parent   *node
	children int
	closed   bool
	reason   Reason
	until    time.Time
	// on is the entry of the gate, or the ID of the child, that it waits for.
	on   string
	hold bool
}

func (n *node) busy() int {
	if n != nil && !n.closed && n.children == 0 && n.reason == 0 {
		return 1
	}
	return 0
}

type nodeKey struct{}

func nodeOf(ctx context.Context) *node {
	n, _ := ctx.Value(nodeKey{}).(*node)
	return n
}

// link opens or closes n. It needs the lock.
func (t *Tracker) link(n *node, open bool) {
	t.changes, t.changedAt = t.changes+1, time.Now()
	t.busy -= n.busy() + n.parent.busy()
	step := 1
	if n.closed = !open; n.closed {
		step = -1
	}
	if n.hold {
		t.holds += step
	}
	if n.parent != nil {
		n.parent.children += step
	}
	t.busy += n.busy() + n.parent.busy()
	if n.reason != 0 && open {
		t.waits[n] = struct{}{}
	} else {
		delete(t.waits, n)
	}
	if n.reason > Nap {
		t.longWaits += step
	}
	idle := !t.working() && len(t.waits) > 0
	t.idle.Set(idle)
	t.napping.Set(idle && t.longWaits == 0)
	chore.Wake(t.changed)
}

// working needs the lock.
func (t *Tracker) working() bool { return t.busy > 0 && t.holds == 0 }

// Begin opens some work. It lies within the work that encloses the program's
// scope, if there is any, and else within that of ctx.
func (t *Tracker) Begin(ctx context.Context, scope string) (_ context.Context, end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := &node{parent: nodeOf(ctx), closed: true}
	for ; scope != ""; scope = scope[:max(0, strings.LastIndexByte(scope, '/'))] {
		if enclosing, ok := t.scopes[scope]; ok {
			n.parent = enclosing
			break
		}
	}
	t.link(n, true)
	return context.WithValue(ctx, nodeKey{}, n), func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.link(n, false)
	}
}

// Enclose puts the calls that the program makes in a scope within the work of ctx.
func (t *Tracker) Enclose(ctx context.Context, scope string) (end func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.scopes == nil {
		t.scopes = map[string]*node{}
	}
	t.scopes[scope] = nodeOf(ctx)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.scopes, scope)
	}
}

// Wait runs fn as a wait within the work of ctx, and returns once the attempt
// has a slot again. until is a sleep's end.
func (t *Tracker) Wait(ctx context.Context, reason Reason, until time.Time, fn func() error) error {
	return t.wait(ctx, &node{reason: reason, until: until}, fn)
}

// WaitOn is Wait for the gate with an entry, or for the child with an ID, which the runner can watch for a parked run.
func (t *Tracker) WaitOn(ctx context.Context, reason Reason, id string, fn func() error) error {
	return t.wait(ctx, &node{reason: reason, on: id}, fn)
}

// Hold runs fn as a wait for a person that suspends the attempt whatever else is
// open. The caller must have paused that work.
func (t *Tracker) Hold(ctx context.Context, fn func() error) error {
	return t.wait(ctx, &node{reason: Human, hold: true}, fn)
}

// BeginModelWait opens a wait for a model within the work of ctx.
func (t *Tracker) BeginModelWait(ctx context.Context) (end func()) {
	n := &node{reason: Model}
	t.open(ctx, n)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.link(n, false)
	}
}

func (t *Tracker) open(ctx context.Context, n *node) {
	n.parent, n.closed = nodeOf(ctx), true
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waits == nil { // A run that never waits pays for none of this.
		t.waits, t.changed = map[*node]struct{}{}, make(chan struct{}, 1)
		var watch context.Context
		watch, t.stop = context.WithCancel(t.Wanted)
		t.watching.Go(panics.Guard(watch, func() { t.watch(watch) }))
	}
	t.link(n, true)
}

func (t *Tracker) wait(ctx context.Context, n *node, fn func() error) error {
	ctx, end := t.Begin(ctx, "") // Which is busy once fn returns, and so ends the suspension.
	defer end()
	t.open(ctx, n)

	err := fn()

	t.mu.Lock()
	if t.frozen {
		t.mu.Unlock()
		<-ctx.Done()
		return context.Cause(ctx)
	}
	t.link(n, false)
	resumed := t.resumed
	t.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return err
}

// Until returns at a time of the clock.
func Until(ctx context.Context, deadline time.Time) error {
	for time.Until(deadline) > 0 {
		if !chore.Pause(ctx, min(time.Until(deadline), 10*time.Second)) { // A timer stands still while a laptop sleeps.
			return context.Cause(ctx)
		}
	}
	return nil
}

// Idle returns how long the attempt has only waited.
func (t *Tracker) Idle() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.idle.Read()
}

// Napped returns the part of Idle in which the attempt kept its slot, as all its waits were naps.
func (t *Tracker) Napped() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.napping.Read()
}

// Stopwatch adds up the times for which it runs.
type Stopwatch struct {
	since time.Time
	total time.Duration
}

// Set starts or stops it.
func (s *Stopwatch) Set(running bool) {
	switch {
	case running && s.since.IsZero():
		s.since = time.Now()
	case !running:
		s.total, s.since = s.Read(), time.Time{}
	}
}

// Read returns the total so far.
func (s *Stopwatch) Read() time.Duration {
	if s.since.IsZero() {
		return s.total
	}
	return s.total + time.Since(s.since)
}

// Close must follow the end of every Wait.
func (t *Tracker) Close() {
	if t.stop != nil {
		t.stop()
		t.watching.Wait()
	}
}
