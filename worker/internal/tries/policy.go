// Package tries is what a step and a flow's slot share when they are tried again:
// the waits between tries, the time that each has, and the log's words for both.
//
// A try that has failed is over. All that it started is cancelled, it can start
// nothing more, and if its code runs on all the same, the log says so.
package tries

import (
	"context"
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/wait"
)

// Policy is the options of a step or a slot.
type Policy struct {
	// Label names the step or the slot for people.
	Label   string
	Retries int
	// Timeout is 0 for none.
	Timeout time.Duration
	// The first wait is Initial, and each is Factor times the last, up to Max.
	Initial, Max time.Duration
	Factor       float64
}

// Plain reports whether there is one try, which may take any time.
func (p Policy) Plain() bool { return p.Retries == 0 && p.Timeout == 0 }

// Deadline is that of a try which starts now, or zero for none.
func (p Policy) Deadline() time.Time {
	if p.Timeout == 0 {
		return time.Time{}
	}
	return time.Now().Add(p.Timeout)
}

// Backoff is the wait that follows a failed try, counted from 1.
func (p Policy) Backoff(try int) time.Duration {
	if p.Initial == 0 { // The power may be infinite.
		return 0
	}
	return time.Duration(math.Ceil(min(float64(p.Initial)*math.Pow(p.Factor, float64(try-1)), float64(p.Max))))
}

// Reason says whether the wait after a failed try is long enough to give up the worker's slot for.
func (p Policy) Reason(try int, longSleep time.Duration) wait.Reason {
	if p.Backoff(try) >= longSleep {
		return wait.Sleep
	}
	return wait.Nap
}

// TimedOut is the message of a try that passed its timeout.
func (p Policy) TimedOut() string {
	return fmt.Sprintf("%s took longer than its timeout of %s", p.Label, p.Timeout)
}

// Failed is the notice of a try that another follows. why must be masked, as it is cut.
func (p Policy) Failed(try int, why string) *runnerv1.Event {
	return report.Notice("TRY_FAILED", "Try %d of %d of %s failed, and the next is in %s: %.500s",
		try, p.Retries+1, p.Label, p.Backoff(try).Round(time.Millisecond), why)
}

// StillRunning is the notice of a try whose code has not stopped.
func (p Policy) StillRunning(try int) *runnerv1.Event {
	return report.Notice("TRY_STILL_RUNNING", "Try %d of %s is over, but its code has not stopped, and runs beside what comes next. "+
		"Its result is dropped. Hand its signal to whatever it awaits.", try, p.Label)
}

// Bound has a question close by itself when the try that asks it runs out of time.
func Bound(ctx context.Context, req *runnerv1.AskRequest) {
	deadline := Of(ctx).Deadline()
	if deadline.IsZero() {
		return
	}
	// The try must be the first to time out, or it would take the closing for an answer.
	left := min(max(time.Until(deadline), 0)+250*time.Millisecond, 365*24*time.Hour)
	if req.GetTimeout() == nil || left < req.GetTimeout().AsDuration() {
		req.Timeout = durationpb.New(left)
	}
}
