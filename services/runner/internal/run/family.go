package run

import (
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// MaxDepth bounds a chain of runs that start runs.
const MaxDepth = 16

// Family is a run's place among the runs that caused it.
type Family struct {
	// ParentID and RootID are set for a child run.
	ParentID, RootID string
	// Awaited means that the parent's end cancels it.
	Awaited bool
	// Depth counts the runs that led to it, by any means.
	Depth uint32
}

// Refuse fails a new run that cannot start, for when there is no caller to tell.
func (r *Run) Refuse(why *fault.Error, now time.Time) { r.become(Failed, why.Proto(), now) }

// Supersede cancels a queued run in favour of a newer one in its lane or its debounce.
func (r *Run) Supersede(by string, now time.Time) {
	r.become(Cancelled, fault.New(fault.Cancelled, "the newer run %s took this one's place", by).Proto(), now)
}

// Record adds an event of the runner's own.
func (r *Run) Record(e *runnerv1.Event, now time.Time) { r.emit(e, now) }

// Conclusion is how triggers name the end of a run.
func (r *Run) Conclusion() string {
	return map[runnerv1.RunStatus]string{Completed: "success", Failed: "failure", Cancelled: "cancelled"}[r.Status]
}
