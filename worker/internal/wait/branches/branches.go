// Package branches runs the parts of a declarative turn side by side, and parks
// the turn when all of them only wait.
//
// It counts exactly which branches can go on, so parking never cuts off a tool
// or a model call.
package branches

import (
	"context"
	"sync"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/budget"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// Config is what a Group works with. Every field is required.
type Config struct {
	Waits  *wait.Tracker
	Budget *budget.Budget
	// Seats is how many tool nodes and model calls may be at work at once.
	Seats int
	// BeforeWait keeps what would otherwise be lost if the turn were parked.
	BeforeWait func(context.Context) error
	// Park is called once every branch has waited for ParkAfter, if CanPark agrees.
	// It must end the branches' context.
	ParkAfter time.Duration
	CanPark   func() bool
	Park      func()
}

// Group is the branches of one attempt. The goroutine that makes it is the first.
type Group struct {
	Config
	// seats holds a token for each seat that is taken.
	seats chan struct{}

	mu sync.Mutex
	// active counts the branches that can go on, and idlePeriods the times that it has fallen to 0.
	active, idlePeriods int
	waiting             map[*Wait]bool
	parkTimer           *time.Timer
	parked              *runnerv1.Parked
}

// New returns a Group of one branch.
func New(c Config) *Group {
	return &Group{Config: c, seats: make(chan struct{}, c.Seats), active: 1, waiting: map[*Wait]bool{}}
}

// TakeSeat is Proceed for work that counts towards Seats. No seat is held while a
// person is asked about the budget, so that all branches come to wait and can be parked.
func (g *Group) TakeSeat(ctx context.Context) (release func(), err error) {
	release = func() { <-g.seats }
	for {
		if err := g.awaitSeat(ctx); err != nil {
			return nil, err
		}
		if g.Budget.Allows() {
			break
		}
		release()
		if err := g.checkBudget(ctx); err != nil {
			return nil, err
		}
	}
	if err := stopIfSiblingFailed(ctx); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (g *Group) awaitSeat(ctx context.Context) error {
	select {
	case g.seats <- struct{}{}:
		return nil
	default:
	}
	// The run is at work only if a seat's holder is, and those may all be waiting for their models.
	defer g.Waits.BeginModelWait(ctx)()
	select {
	case g.seats <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Proceed returns when a branch may start more work: the budget allows it, and no other branch has failed.
func (g *Group) Proceed(ctx context.Context) (release func(), err error) {
	if err := g.checkBudget(ctx); err != nil {
		return nil, err
	}
	return func() {}, stopIfSiblingFailed(ctx)
}

func (g *Group) checkBudget(ctx context.Context) error {
	return g.Budget.CheckWith(ctx, func(ctx context.Context, entry string, fn func() error) error {
		return g.Wait(ctx, Wait{Reason: wait.Human, Gate: entry}, fn)
	})
}
