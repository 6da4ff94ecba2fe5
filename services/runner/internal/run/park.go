package run

import (
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Parked reports whether the run waits with no worker.
func (r *Run) Parked() bool { return waiting(r.Status) && r.LeaseUntil == 0 }

func (r *Run) park(parked *runnerv1.Parked, now time.Time) {
	status := Sleeping
	if len(parked.GetGateEntries()) > 0 {
		status = AwaitingInput
	}
	if r.endAttempt(now); r.Status != status {
		r.become(status, nil, now)
	}
	if parked.GetWakeTime() != nil {
		r.WakeAt = max(1, parked.GetWakeTime().AsTime().UnixMicro())
	}
	// Its lease ended in good order, so its crashes so far say nothing of the next attempt.
	r.Crashes, r.Journal.IdleCrashes = 0, 0
}

// Wake queues a parked run again.
func (r *Run) Wake(now time.Time) {
	if r.Parked() {
		r.emit(&runnerv1.Event{Kind: &runnerv1.Event_Resumed{Resumed: &runnerv1.Resumed{}}}, now)
		r.become(Queued, nil, now)
	}
}
