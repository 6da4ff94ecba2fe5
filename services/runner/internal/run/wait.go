package run

import (
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// The statuses of a run whose program is only waiting.
const (
	Sleeping        = runnerv1.RunStatus_RUN_STATUS_SLEEPING
	AwaitingInput   = runnerv1.RunStatus_RUN_STATUS_AWAITING_INPUT
	WaitingForChild = runnerv1.RunStatus_RUN_STATUS_WAITING_FOR_CHILD
)

func waiting(status runnerv1.RunStatus) bool {
	return status == Sleeping || status == AwaitingInput || status == WaitingForChild
}

// shift applies a worker's change of status, unless a cancel came first. The
// clock of compute runs only outside waits.
func (r *Run) shift(e *runnerv1.Event, now time.Time) {
	to := e.GetRunStatus().GetStatus()
	if r.Status == Cancelling || r.Status == to {
		return
	}
	r.stopClock(now)
	if !waiting(to) {
		r.ClaimedAt = now.UnixMicro()
	}
	r.Status = to
	r.emit(e, now)
}

// raiseCompute brings the compute time up to the worker's total, so a repeated report adds nothing.
func (r *Run) raiseCompute(total time.Duration, now time.Time) {
	counted := r.ComputeMicros
	if r.ClaimedAt != 0 {
		counted += max(0, now.UnixMicro()-r.ClaimedAt)
	}
	r.ComputeMicros += max(0, total.Microseconds()-counted)
}

// stopClock adds the time since ClaimedAt, which is 0 during a wait.
func (r *Run) stopClock(now time.Time) {
	if r.ClaimedAt != 0 {
		r.ComputeMicros += max(0, min(now.UnixMicro(), r.LeaseUntil)-r.ClaimedAt)
		r.ClaimedAt = 0
	}
}

// Waiting reports whether the run only waits.
func (r *Run) Waiting() bool { return waiting(r.Status) }

// Parked reports whether the run waits with no worker.
func (r *Run) Parked() bool { return waiting(r.Status) && r.LeaseUntil == 0 }

func (r *Run) park(parked *runnerv1.Parked, now time.Time) {
	status := Sleeping
	if len(parked.GetGateEntries()) > 0 {
		status = AwaitingInput
	} else if len(parked.GetChildRunIds()) > 0 {
		status = WaitingForChild
	}
	if r.endAttempt(now); r.Status != status {
		r.become(status, nil, now)
	}
	if parked.GetWakeTime() != nil {
		r.WakeAt = max(1, parked.GetWakeTime().AsTime().UnixMicro())
	}
	// Its lease ended in good order, so its crashes so far say nothing of the next attempt.
	r.Crashes, r.Journal.IdleCrashes = 0, 0
	r.ParkedProgram = parked.GetStarted()
	if !parked.GetProgram() { // A declarative run has saved, makes no write again, and wakes to the newest save.
		r.Pin.followHead(r.Discards)
	}
}

// wakeToStop queues a parked program that is to end for a reason, so that it can clean up as one
// that had kept its process would. Only the queue knows it as queued: see ShownStatus.
func (r *Run) wakeToStop(why *apiv1.Error, now time.Time) {
	r.become(Cancelling, nil, now)
	r.Status, r.QueuedAt, r.Error = Queued, now.UnixMicro(), why
}

// ShownStatus is the status that clients see.
func (r *Run) ShownStatus() runnerv1.RunStatus {
	if r.Status == Queued && r.Error != nil {
		return Cancelling
	}
	return r.Status
}

// WakeBy has a parked run wake no later than a time, unless that is 0.
func (r *Run) WakeBy(micros int64) {
	if micros != 0 && (r.WakeAt == 0 || micros < r.WakeAt) {
		r.WakeAt = micros
	}
}

// Wake queues a parked run again.
func (r *Run) Wake(now time.Time) {
	if r.Parked() {
		r.emit(&runnerv1.Event{Kind: &runnerv1.Event_Resumed{Resumed: &runnerv1.Resumed{}}}, now)
		r.become(Queued, nil, now)
	}
}
