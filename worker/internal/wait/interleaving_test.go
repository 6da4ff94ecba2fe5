package wait_test

import (
	"context"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/slots"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// task is a piece of a random program. It takes its time, and then opens its parts at once.
type task struct {
	// Reason is 0 for work.
	Reason wait.Reason
	Takes  time.Duration
	// Shares says that it waits in its parent's context, with no call of its own.
	Shares bool
	Parts  []task
}

// drawTask picks times on both sides of the moment that the tracker lets pass before it suspends.
func drawTask(t *rapid.T, depth int) task {
	drawn := task{
		Reason: wait.Reason(rapid.IntRange(0, int(wait.Human)).Draw(t, "reason")),
		Takes:  time.Duration(rapid.SampledFrom([]int{0, 5, 10, 15, 200, 1000}).Draw(t, "ms")) * time.Millisecond,
	}
	for range rapid.IntRange(0, depth).Draw(t, "parts") {
		drawn.Parts = append(drawn.Parts, drawTask(t, depth-1))
	}
	drawn.Shares = drawn.Reason != 0 && drawn.Parts == nil && rapid.Bool().Draw(t, "shares")
	return drawn
}

// length is how long the task takes if it never lacks a slot.
func (k task) length() (longest time.Duration) {
	for _, part := range k.Parts {
		longest = max(longest, part.length())
	}
	return k.Takes + longest
}

// attempt runs a task under a tracker, and writes one letter for each thing that the tracker does.
type attempt struct {
	t       *rapid.T
	slot    *slots.Slot
	tracker wait.Tracker
	// suspensions counts the starts and ends of suspensions, so it is odd during one.
	suspensions atomic.Int32
	log         string
}

func (a *attempt) Yield() {
	a.log += "Y"
	a.suspensions.Add(1)
	a.slot.Yield()
}

func (a *attempt) Regain(ctx context.Context) error {
	err := a.slot.Regain(ctx)
	if err == nil {
		a.log += "G"
		a.suspensions.Add(1)
	}
	return err
}

func (a *attempt) emit(event *runnerv1.Event) {
	if event.GetSuspended() != nil {
		a.log += "S"
	} else if event.GetResumed() != nil {
		a.log += "R"
	}
}

func (a *attempt) do(ctx context.Context, k task) {
	if k.Reason == 0 {
		time.Sleep(k.Takes)
	} else {
		var during int32
		err := a.tracker.Wait(ctx, k.Reason, time.Time{}, func() error {
			time.Sleep(k.Takes)
			during = a.suspensions.Load()
			return nil
		})
		if err == nil && during%2 == 1 && a.suspensions.Load() == during {
			a.t.Errorf("a wait returned although its attempt has no slot")
		}
	}
	a.open(ctx, k.Parts)
}

func (a *attempt) open(ctx context.Context, tasks []task) {
	var running sync.WaitGroup
	for _, k := range tasks {
		ctx, end := ctx, func() {}
		if !k.Shares {
			ctx, end = a.tracker.Begin(ctx, "")
		}
		running.Go(func() {
			defer end()
			a.do(ctx, k)
		})
	}
	running.Wait()
}

// execute returns the attempt when its task is done, or has given up because ctx ended.
func execute(ctx context.Context, t *rapid.T, slot *slots.Slot, k task) *attempt {
	a := &attempt{t: t, slot: slot}
	a.tracker = wait.Tracker{Wanted: ctx, Slot: a, Emit: a.emit, Save: func(context.Context) {
		a.log += "w"
		time.Sleep(3 * time.Millisecond)
	}}
	a.open(ctx, []task{k})
	a.tracker.Close()
	slot.Close()
	// A save comes before each suspension. Only the attempt's end may cut one short.
	if !regexp.MustCompile(`^(w+SYGR)*(w+(SY)?)?$`).MatchString(a.log) {
		t.Errorf("the tracker did %s", a.log)
	}
	return a
}

func TestSuspendingDelaysNothingWhileASlotIsFree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		k := drawTask(t, 3)
		rapid.SyncTest(t, func(t *rapid.T) {
			began := time.Now()
			ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
			defer cancel()
			a := execute(ctx, t, slots.New(slots.Config{Size: 1}).Take("org", "workflow"), k)
			finished := time.Since(began)
			// Close may wait for a look and a save that are under way.
			if late := finished - k.length(); late < 0 || late > 30*time.Millisecond {
				t.Errorf("a task of %s took %s; the tracker did %s", k.length(), finished, a.log)
			}
		})
	})
}

func TestAWaitEndsWithoutTheOthersInItsContext(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		reasons := rapid.SliceOfN(rapid.SampledFrom([]wait.Reason{wait.Nap, wait.Sleep, wait.Child, wait.Human}), 1, 4).Draw(t, "reasons")
		rapid.SyncTest(t, func(t *rapid.T) {
			tracker := &wait.Tracker{
				Wanted: context.Background(), Slot: slots.New(slots.Config{Size: 1}).Take("org", "workflow"), Emit: func(*runnerv1.Event) {}, Save: func(context.Context) {},
			}
			defer tracker.Close()
			ctx, end := tracker.Begin(context.Background(), "")
			defer end()
			began := time.Now()
			var waits sync.WaitGroup
			for i, reason := range reasons {
				waits.Go(func() {
					length := time.Duration(i+1) * time.Minute
					err := tracker.Wait(ctx, reason, time.Time{}, func() error { return wait.Until(ctx, began.Add(length)) })
					if took := time.Since(began); err != nil || took != length {
						t.Errorf("a wait of %s gave %v after %s", length, err, took)
					}
				})
			}
			waits.Wait()
			if want := time.Duration(len(reasons)) * time.Minute; tracker.Idle() != want {
				t.Errorf("idle for %s, want %s", tracker.Idle(), want)
			}
		})
	})
}

func TestAttemptsShareSlotsAndGiveThemAllBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 3).Draw(t, "slots")
		tasks := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) task { return drawTask(t, 2) }), 1, 6).Draw(t, "tasks")
		// Some attempts are cancelled, perhaps while they wait for a slot.
		lives := rapid.SliceOfN(rapid.SampledFrom([]time.Duration{
			time.Hour, time.Hour, 12 * time.Millisecond, 300 * time.Millisecond, 1100 * time.Millisecond,
		}), len(tasks), len(tasks)).Draw(t, "lives")
		rapid.SyncTest(t, func(t *rapid.T) {
			worker, began := slots.New(slots.Config{Size: size}), time.Now()
			var attempts sync.WaitGroup
			for i, k := range tasks {
				worker.AwaitRoom(context.Background())
				slot := worker.Take("org", "workflow")
				attempts.Go(func() {
					ctx, cancel := context.WithTimeout(context.Background(), lives[i])
					defer cancel()
					execute(ctx, t, slot, k)
				})
			}
			attempts.Wait()
			if used, waiting := worker.Count(); used != 0 || waiting != 0 || time.Since(began) >= time.Hour {
				t.Fatalf("after %s, %d slots are used and %d attempts wait", time.Since(began), used, waiting)
			}
		})
	})
}
