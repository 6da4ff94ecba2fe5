package tries_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trestle-run/trestle/worker/internal/tries"
)

func TestBackoffGrowsUpToItsMax(t *testing.T) {
	p := tries.Policy{Initial: time.Second, Factor: 2, Max: time.Hour}
	for try, want := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 12: 2048 * time.Second, 13: time.Hour, 5000: time.Hour} {
		if got := p.Backoff(try); got != want {
			t.Errorf("after try %d: %s, want %s", try, got, want)
		}
	}
}

func TestATimeoutEndsTheWorkOfInnerTries(t *testing.T) {
	for stopsAfter, stillRunning := range map[time.Duration]bool{time.Second / 2: false, time.Minute: true} {
		synctest.Test(t, func(t *testing.T) {
			deadline, stopped := time.Now().Add(time.Hour), make(chan error)
			got := tries.Run(t.Context(), deadline, func(ctx context.Context) error {
				// The inner try succeeds, and leaves a call open.
				tries.Run(ctx, time.Now().Add(time.Second), func(ctx context.Context) error {
					call, leave := tries.Of(ctx).Join(t.Context())
					go func() {
						<-call.Done()
						time.Sleep(stopsAfter)
						leave()
						stopped <- context.Cause(call)
					}()
					return nil
				})
				<-ctx.Done()
				return nil // Too late to count.
			})
			if !got.TimedOut || got.StillRunning != stillRunning || time.Now().Before(deadline.Add(time.Second/2)) {
				t.Errorf("got %+v, %s after the deadline", got, time.Since(deadline))
			}
			if cause := <-stopped; !errors.Is(cause, tries.ErrEnded) {
				t.Errorf("the call ended with %v", cause)
			}
		})
	}
}
