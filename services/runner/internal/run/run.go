// Package run is the life of a run, as changes to a value. It does no I/O.
//
// A run ends once. Every change of status leaves an event, cursors rise by one,
// and a run holds a lease exactly while one of its attempts lives.
package run

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// The statuses of a run.
const (
	Queued     = runnerv1.RunStatus_RUN_STATUS_QUEUED
	Pending    = runnerv1.RunStatus_RUN_STATUS_PENDING
	Running    = runnerv1.RunStatus_RUN_STATUS_RUNNING
	Cancelling = runnerv1.RunStatus_RUN_STATUS_CANCELLING
	Completed  = runnerv1.RunStatus_RUN_STATUS_COMPLETED
	Failed     = runnerv1.RunStatus_RUN_STATUS_FAILED
	Cancelled  = runnerv1.RunStatus_RUN_STATUS_CANCELLED
)

// Origin is what is fixed when a run is stored.
type Origin struct {
	ID, OrgID                  string
	WorkflowID, Slug           string
	Version                    uint32
	PlacementID, Pool          string
	EnvironmentID, Environment string
	RequestID, RequestHash     string
	TriggerJSON, ActorJSON     string
	Traceparent, WorkspaceKey  string
	Scripted                   bool
	CreatedAt                  int64
	// Lane is empty if the run may overlap with others. RateLane and DebounceLane
	// name the runs that it shares a rate or a debounce with, if it has one.
	Lane, RateLane, DebounceLane string
	Priority                     int32
	// EvaluationID is that of the evaluation in Variant, which runs are found by.
	EvaluationID string
	// SessionID is set for a turn of a session.
	SessionID string
	// Variant is nil for an ordinary run.
	Variant *runnerv1.Variant
	// Discards is the variant's discard_workspace, where a query can see it.
	Discards bool
	Family
	Retry
}

// Run is a run's state. Times are microseconds, and 0 means none.
type Run struct {
	Origin
	Status           runnerv1.RunStatus
	Error            *apiv1.Error
	Attempt, Crashes uint32
	Holder           Holder
	LeaseUntil       int64
	// AttemptEvents counts what this attempt's worker has reported.
	AttemptEvents, Cursor, EventBytes       int64
	Usage                                   *apiv1.Usage
	ComputeMicros                           int64
	QueuedAt, ClaimedAt, StartedAt, EndedAt int64

	// WakeAt is when a parked run is queued again, unless an answer comes first, or when a debounce ends.
	WakeAt int64
	// ParkedProgram is set from the parking of a program that had started until the run's next claim.
	// Woken takes its place in that claim, and is not stored.
	ParkedProgram, Woken bool
	// Deadline is when it times out. Retries counts the failures that it has gone on from.
	Deadline int64
	Retries  uint32
	// Policy is its descriptor's retry. It is not stored with the run.
	Policy descriptor.Retry

	Journal     Journal
	Recording   Recording
	Transcripts Transcripts
	// Troubles is never nil.
	Troubles *runnerv1.Troubles
	Pin      Pin
	Tags     Tags
	// Inbox is nil until the run is sent a message.
	Inbox *runnerv1.Inbox

	// Blocked keeps a run that has not started from being claimed, and Hold says why.
	Blocked  bool
	Hold     Hold
	Children uint32

	// HasWorkspace says that the run's scope is stored, or must be with a new run.
	// Only a claim reads it back.
	HasWorkspace bool

	// NewEvents, NewOutput and NewListeners have yet to be stored, and Outcome to be acted on.
	Outcome      *runnerv1.Outcome
	NewEvents    []*runnerv1.Event
	NewOutput    string
	NewListeners []*runnerv1.Listener
	// Retrying says that this change began a backoff, so the failures have yet to be forgotten.
	Retrying bool
}

// Hold is what a blocked run waits for. It passes its debounce, then its lane, and then its rate.
type Hold int32

// These values are stored, and named in indexes.
const (
	ForLane     Hold = 0
	ForDebounce Hold = 1
	ForRate     Hold = 2
)

// Holder is the worker of a run's latest attempt.
type Holder struct{ ID, TokenID string }

// New returns a queued run.
func New(origin Origin, now time.Time) *Run {
	origin.CreatedAt, origin.Discards = now.UnixMicro(), origin.Variant.GetDiscardWorkspace()
	r := &Run{Origin: origin, Usage: &apiv1.Usage{}, Troubles: &runnerv1.Troubles{}}
	r.become(Queued, nil, now)
	return r
}

// Ended reports whether the run's status is final.
func (r *Run) Ended() bool { return r.EndedAt != 0 }

// ErrAttemptEnded refuses a worker whose attempt is no longer the run's.
var ErrAttemptEnded = fault.New(fault.AttemptEnded, "this token's attempt has ended, or has lost its lease to another").
	WithHint("stop the attempt's program")

// Fence refuses every attempt but the living one. A lease that has run out
// still counts until it is reaped.
func (r *Run) Fence(attempt uint32) error {
	if r.LeaseUntil == 0 || r.Attempt != attempt {
		return ErrAttemptEnded
	}
	return nil
}

// Claim begins the next attempt of a queued run.
func (r *Run) Claim(by Holder, lease time.Duration, now time.Time) {
	r.Attempt++
	r.Holder, r.AttemptEvents, r.Journal.Grew = by, 0, false
	r.ClaimedAt, r.LeaseUntil = now.UnixMicro(), now.Add(lease).UnixMicro()
	if r.StartedAt == 0 {
		r.StartedAt = r.ClaimedAt
	}
	r.Woken, r.ParkedProgram = r.ParkedProgram, false
	if r.Error != nil { // It was woken to clean up, and its log has said so.
		r.Status = Cancelling
		return
	}
	r.become(Pending, nil, now)
}

// Cancel ends the run at once if no worker is there to be told. A parked program
// is first woken to clean up, unless it is cancelled again before a worker has it.
func (r *Run) Cancel(now time.Time) error {
	switch {
	case r.Status == Cancelled:
	case r.Ended():
		return fault.New(fault.Conflict, "run %s has already ended", r.ID).WithHint("`trestle runs %s` shows how", r.ID)
	case r.ParkedProgram && r.Error == nil:
		r.wakeToStop(errCancelled.Proto(), now)
	case r.LeaseUntil < now.UnixMicro():
		r.become(Cancelled, errCancelled.Proto(), now)
	case r.Status != Cancelling:
		r.become(Cancelling, nil, now)
	}
	return nil
}

var errCancelled = fault.New(fault.Cancelled, "the run was cancelled")

// Expire ends an attempt whose lease has run out, and reports whether it did.
func (r *Run) Expire(now time.Time) bool {
	if r.LeaseUntil == 0 || r.LeaseUntil >= now.UnixMicro() {
		return false
	}
	lost := fault.New(fault.Crashed, "the run's worker stopped renewing its lease").
		WithHint("the worker died, froze or lost its network; its log may say which")
	if waiting(r.Status) { // A program that was idle cannot have caused it.
		r.become(Queued, lost.Proto(), now)
		return true
	}
	r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_Crash{Crash: lost.Proto()}}, now)
	return true
}

// Release queues the run again, with no crash counted.
func (r *Run) Release(now time.Time) {
	r.Finish(&runnerv1.Outcome{Kind: &runnerv1.Outcome_Released{}}, now)
}

// Finish ends the living attempt.
func (r *Run) Finish(outcome *runnerv1.Outcome, now time.Time) {
	r.Outcome = outcome
	if r.Status == Cancelling && r.Error != nil && r.Error.GetCode() != fault.Cancelled { // It was stopped.
		r.become(Failed, r.Error, now)
		return
	}
	if r.Status == Cancelling {
		r.become(Cancelled, errCancelled.Proto(), now)
		return
	}
	switch kind := outcome.GetKind().(type) {
	case *runnerv1.Outcome_OutputJson:
		if r.NewOutput = kind.OutputJson; r.NewOutput != "" {
			r.emit(&runnerv1.Event{Kind: &runnerv1.Event_Output{Output: &runnerv1.Output{ValueJson: r.NewOutput}}}, now)
		}
		r.become(Completed, nil, now)
	case *runnerv1.Outcome_Failure:
		r.fail(kind.Failure, now)
	case *runnerv1.Outcome_Parked:
		r.park(kind.Parked, now)
	case *runnerv1.Outcome_Crash:
		if r.crash() {
			r.become(Queued, kind.Crash, now)
			return
		}
		r.become(Failed, fault.New(fault.Crashed, "the run crashed %d times; the last time, %.8000s", r.Crashes, kind.Crash.GetMessage()).
			WithHint("%s", kind.Crash.GetHint()).Proto(), now)
	default:
		r.become(Queued, nil, now)
	}
}

func (r *Run) become(status runnerv1.RunStatus, why *apiv1.Error, now time.Time) {
	r.Status, r.WakeAt = status, 0
	switch status {
	case Queued:
		r.endAttempt(now)
		r.QueuedAt = now.UnixMicro()
	case Completed, Failed, Cancelled:
		r.endAttempt(now)
		r.Error, r.EndedAt = why, now.UnixMicro()
		r.endRecording()
		r.dropUnread(now)
	}
	r.emit(&runnerv1.Event{Kind: &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{Status: status, Error: why}}}, now)
}

func (r *Run) endAttempt(now time.Time) {
	r.Troubles.ModelWaits, r.Troubles.NotParked = nil, ""
	if r.LeaseUntil != 0 {
		r.stopClock(now)
		r.LeaseUntil = 0
	}
}

func (r *Run) emit(e *runnerv1.Event, now time.Time) {
	r.Cursor++
	e.RunId, e.Cursor, e.Attempt, e.Channel = r.ID, r.Cursor, r.Attempt, channel(e)
	if e.GetTime().CheckValid() != nil {
		e.Time = timestamppb.New(now)
	}
	r.NewEvents = append(r.NewEvents, e)
}
