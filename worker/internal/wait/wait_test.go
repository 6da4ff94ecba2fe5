package wait_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/slots"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

func TestAnAttemptIsSuspendedExactlyWhileEveryLeafWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		worker, log := slots.New(slots.Config{Size: 1}), make(chan string, 100)
		tracker := &wait.Tracker{
			Wanted: t.Context(), Slot: worker.Take("org", "workflow"), Save: func(context.Context) { log <- "save" },
			Emit: func(e *runnerv1.Event) {
				if change := e.GetRunStatus(); change != nil {
					log <- strings.TrimPrefix(change.GetStatus().String(), "RUN_STATUS_")
				}
			},
		}
		defer tracker.Close()
		expect := func(after, want string) {
			t.Helper()
			time.Sleep(time.Second) // Of the bubble's clock.
			var got []string
			for len(log) > 0 {
				got = append(got, <-log)
			}
			if strings.Join(got, " ") != want {
				t.Fatalf("%s: got %q, want %q", after, got, want)
			}
		}
		// begin opens a call that waits until the result is called.
		begin := func(scope string, reason wait.Reason) func() {
			ctx, end := tracker.Begin(t.Context(), scope)
			over := make(chan struct{})
			go func() {
				defer end()
				_ = tracker.Wait(ctx, reason, time.Time{}, func() error { <-over; return nil })
			}()
			return func() { close(over) }
		}

		endNap := begin("", wait.Nap)
		expect("a nap alone", "")
		step, endStep := tracker.Begin(t.Context(), "")
		leave := tracker.Enclose(step, "step-1")
		endSleep := begin("", wait.Sleep)
		expect("a sleep beside a step at work", "")
		idle := tracker.Idle()
		answer := begin("step-1/branch-0", wait.Human)
		expect("the step asks", "save AWAITING_INPUT")
		if got := tracker.Idle() - idle; got != time.Second {
			t.Errorf("idle for %s", got)
		}

		worker.AwaitRoom(t.Context())
		other := worker.Take("org", "workflow")
		answer()
		expect("an answer while another run has the slot", "")
		other.Close()
		expect("the slot is free", "RUNNING")
		leave()
		endStep()
		expect("the step ends", "save SLEEPING")
		endSleep()
		expect("the sleep ends", "RUNNING")
		endNap()
		expect("the nap ends", "")
		if used, waiting := worker.Count(); used != 1 || waiting != 0 {
			t.Errorf("%d slots are used, and %d runs wait", used, waiting)
		}
	})
}

func TestAHoldSuspendsAnAttemptWhoseWorkIsPausedAndSavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		worker := slots.New(slots.Config{Size: 1})
		tracker := &wait.Tracker{
			Wanted: t.Context(), Slot: worker.Take("org", "workflow"), Emit: func(*runnerv1.Event) {},
			Save: func(context.Context) { t.Error("files that may be half written were saved") },
		}
		defer tracker.Close()
		_, end := tracker.Begin(t.Context(), "")
		defer end()
		var usedMeanwhile int
		err := tracker.Hold(t.Context(), func() error {
			time.Sleep(time.Minute)
			usedMeanwhile, _ = worker.Count()
			return nil
		})
		if used, _ := worker.Count(); err != nil || usedMeanwhile != 0 || used != 1 || tracker.Idle() != time.Minute {
			t.Errorf("got %v; %d slots were used and %d are; idle for %s", err, usedMeanwhile, used, tracker.Idle())
		}
	})
}
