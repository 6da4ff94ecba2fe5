package branches_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/budget"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/wait/branches"
)

const parkAfter = 30 * time.Second

type freeSlot struct{}

func (freeSlot) Yield()                       {}
func (freeSlot) Regain(context.Context) error { return nil }

// turn is a Group, and what its branches are doing.
type turn struct {
	*branches.Group
	ctx context.Context

	mu                sync.Mutex
	working, mostBusy int
	gates             map[string]bool
	sleeps            map[string]time.Time
	lastChange        time.Time
	started           []string
	// atPark describes the turn at the moment when it was parked.
	atPark struct {
		working int
		idleFor time.Duration
		gates   []string
		wake    time.Time
	}
}

// newTurn must be called in a synctest bubble, and end before that is left.
func newTurn(seats int) (_ *turn, end func()) {
	ctx, stop := context.WithCancelCause(context.Background())
	tn := &turn{ctx: ctx, gates: map[string]bool{}, sleeps: map[string]time.Time{}}
	waits := &wait.Tracker{Wanted: ctx, Slot: freeSlot{}, Emit: func(*runnerv1.Event) {}, Save: func(context.Context) {}}
	spending := &budget.Budget{Spent: func() *hostv1.Spending { return &hostv1.Spending{Tokens: 10} }}
	spending.Set(descriptor.Budget{})
	tn.Group = branches.New(branches.Config{
		Waits: waits, Budget: spending, Seats: seats, BeforeWait: func(context.Context) error { return nil },
		ParkAfter: parkAfter, CanPark: func() bool { return true }, Park: func() {
			tn.mu.Lock()
			defer tn.mu.Unlock()
			tn.atPark.working, tn.atPark.idleFor = tn.working, time.Since(tn.lastChange)
			for gate := range tn.gates {
				tn.atPark.gates = append(tn.atPark.gates, gate)
			}
			slices.Sort(tn.atPark.gates)
			for _, until := range tn.sleeps {
				if tn.atPark.wake.IsZero() || until.Before(tn.atPark.wake) {
					tn.atPark.wake = until
				}
			}
			stop(branches.ErrParked)
		},
	})
	return tn, func() {
		stop(nil)
		waits.Close()
	}
}

func (tn *turn) note(change func()) {
	tn.mu.Lock()
	defer tn.mu.Unlock()
	change()
	tn.lastChange = time.Now()
}

func pass(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (tn *turn) work(ctx context.Context, name string, d time.Duration) error {
	release, err := tn.TakeSeat(ctx)
	if err != nil {
		return err
	}
	defer release()
	tn.note(func() {
		tn.working++
		tn.mostBusy, tn.started = max(tn.mostBusy, tn.working), append(tn.started, name)
	})
	defer tn.note(func() { tn.working-- })
	return pass(ctx, d)
}

// ask waits for a person who answers after d.
func (tn *turn) ask(ctx context.Context, name string, d time.Duration) error {
	return tn.Wait(ctx, branches.Wait{Reason: wait.Human, Gate: name}, func() error {
		return pass(ctx, d)
	})
}

// node is a leaf, a chain of nodes, or with a width, a fan of them.
type node struct {
	Kind     string
	Duration time.Duration
	Width    int
	Children []node
}

func drawNode(t *rapid.T, depth int, kinds []string) node {
	if depth == 0 || depth < 3 && rapid.Bool().Draw(t, "leaf") {
		// No sum of these is parkAfter, so no wait ends at the very moment of parking.
		durations := []time.Duration{0, 7 * time.Millisecond, 11 * time.Second, 47 * time.Second, time.Hour}
		return node{Kind: rapid.SampledFrom(kinds).Draw(t, "kind"), Duration: rapid.SampledFrom(durations).Draw(t, "duration")}
	}
	n := node{Width: rapid.IntRange(0, 3).Draw(t, "width")}
	for range rapid.IntRange(0, 4).Draw(t, "children") {
		n.Children = append(n.Children, drawNode(t, depth-1, kinds))
	}
	return n
}

func (n node) count(kind string) (total int) {
	if n.Kind == kind {
		return 1
	}
	for _, child := range n.Children {
		total += child.count(kind)
	}
	return total
}

var errFailed = errors.New("the node failed")

func (tn *turn) walk(ctx context.Context, n node, name string) error {
	child := func(ctx context.Context, i int) error { return tn.walk(ctx, n.Children[i], fmt.Sprint(name, "/", i)) }
	switch {
	case n.Kind == "work":
		return tn.work(ctx, name, n.Duration)
	case n.Kind == "fail":
		if err := tn.work(ctx, "fail", n.Duration); err != nil {
			return err
		}
		return errFailed
	case n.Kind == "ask":
		tn.note(func() { tn.gates[name] = true })
		defer tn.note(func() { delete(tn.gates, name) })
		return tn.ask(ctx, name, n.Duration)
	case n.Kind == "sleep":
		until := time.Now().Add(n.Duration)
		tn.note(func() { tn.sleeps[name] = until })
		defer tn.note(func() { delete(tn.sleeps, name) })
		return tn.Wait(ctx, branches.Wait{Reason: wait.Sleep, Until: until}, func() error { return pass(ctx, n.Duration) })
	case n.Width > 0:
		return tn.Fan(ctx, len(n.Children), n.Width, child)
	}
	for i := range n.Children {
		if err := child(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

func TestATurnIsParkedOnlyWhenEveryBranchHasWaitedLongEnough(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		root, seats := drawNode(t, 3, []string{"work", "work", "ask", "sleep"}), rapid.IntRange(1, 3).Draw(t, "seats")
		rapid.SyncTest(t, func(t *rapid.T) {
			tn, end := newTurn(seats)
			defer end()
			err := tn.walk(tn.ctx, root, "")
			if tn.mostBusy > seats {
				t.Fatalf("%d were at work with %d seats", tn.mostBusy, seats)
			}
			parked := tn.Parked()
			if parked == nil {
				if err != nil || len(tn.started) != root.count("work") {
					t.Fatalf("the walk gave %v after %d of %d pieces of work", err, len(tn.started), root.count("work"))
				}
				return
			}
			if !errors.Is(err, branches.ErrParked) || tn.atPark.working > 0 || tn.atPark.idleFor != parkAfter {
				t.Fatalf("the walk gave %v, and was parked at %+v", err, tn.atPark)
			}
			wake := parked.GetWakeTime()
			if !slices.Equal(parked.GetGateEntries(), tn.atPark.gates) || (wake == nil) != tn.atPark.wake.IsZero() ||
				wake != nil && !wake.AsTime().Equal(tn.atPark.wake) {
				t.Fatalf("it is woken by %v, but waited for %+v", parked, tn.atPark)
			}
		})
	})
}

func TestAFailureIsNeverLostToParking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		root := drawNode(t, 3, []string{"work", "ask", "ask", "sleep", "fail"})
		rapid.SyncTest(t, func(t *rapid.T) {
			tn, end := newTurn(2)
			defer end()
			tn.ParkAfter = time.Millisecond // Sooner than a failure is reported.
			err := tn.walk(tn.ctx, root, "")
			failed := slices.Contains(tn.started, "fail")
			if failed != errors.Is(err, errFailed) || failed && tn.Parked() != nil {
				t.Fatalf("a node failed: %t; the walk gave %v; parked: %v", failed, err, tn.Parked())
			}
		})
	})
}

func TestBranchesThatWaitLeaveRoomForAllTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tn, end := newTurn(1)
		defer end()
		began := time.Now()
		err := tn.Fan(tn.ctx, 30, 2, func(ctx context.Context, i int) error {
			return tn.Fan(ctx, 30, 2, func(ctx context.Context, j int) error { return tn.ask(ctx, fmt.Sprint(i, "-", j), time.Hour) })
		})
		if !errors.Is(err, branches.ErrParked) || len(tn.Parked().GetGateEntries()) != 900 || time.Since(began) != parkAfter {
			t.Errorf("got %v after %s, with %d questions open", err, time.Since(began), len(tn.Parked().GetGateEntries()))
		}
	})
}

func TestATurnThatCannotBeParkedGoesOnWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tn, end := newTurn(1)
		defer end()
		tn.CanPark = func() bool { return false }
		if err := tn.ask(tn.ctx, "gate", time.Hour); err != nil || tn.Parked() != nil {
			t.Errorf("got %v, and parked: %v", err, tn.Parked())
		}
	})
}

func TestOfCloseFailuresTheEarliestBranchIsReported(t *testing.T) {
	for later, want := range map[time.Duration]string{49 * time.Millisecond: "branch 0", 51 * time.Millisecond: "branch 2"} {
		synctest.Test(t, func(t *testing.T) {
			tn, end := newTurn(4)
			defer end()
			err := tn.Fan(tn.ctx, 5, 3, func(ctx context.Context, i int) error {
				if err := pass(ctx, []time.Duration{later, time.Millisecond, 0, 0, 0}[i]); err != nil {
					return err
				}
				if i == 0 || i == 2 {
					return fmt.Errorf("branch %d", i)
				}
				return tn.work(ctx, fmt.Sprint(i), 0)
			})
			if err == nil || err.Error() != want || len(tn.started) > 0 {
				t.Errorf("with %s between them: got %v, want %s; work began after the failure: %v", later, err, want, tn.started)
			}
		})
	}
}

func TestBranchesAtTheBudgetAreParkedOnOneQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tn, end := newTurn(2)
		defer end()
		tn.Budget.Set(descriptor.Budget{MaxTokens: 5})
		tn.Budget.Ask = func(ctx context.Context, req *runnerv1.AskRequest) (*runnerv1.AskResponse, error) {
			if req.GetNoWait() {
				return new(runnerv1.AskResponse), nil
			}
			return nil, pass(ctx, time.Hour)
		}
		err := tn.Fan(tn.ctx, 20, 8, func(ctx context.Context, _ int) error { return tn.work(ctx, "spending", 0) })
		if !errors.Is(err, branches.ErrParked) || len(tn.Parked().GetGateEntries()) != 1 || len(tn.started) > 0 {
			t.Errorf("got %v, parked on %v, after %v", err, tn.Parked(), tn.started)
		}
	})
}
