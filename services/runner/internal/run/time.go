package run

import (
	"fmt"
	"slices"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// TimeOut stops a run that is past its deadline.
func (r *Run) TimeOut(now time.Time) {
	if r.Deadline == 0 || r.Deadline > now.UnixMicro() {
		return
	}
	why := fault.New(fault.Timeout, "the run did not end within its timeout of %s", time.Duration(r.Deadline-r.StartedAt)*time.Microsecond).
		WithHint("raise timeout in the descriptor; `trestle runs retry %s` goes on from what it has finished", r.ID).Proto()
	r.Stop(why, now)
}

// Stop fails a run, unless it is ending already. A living attempt is first told to stop, as
// in a cancel, so that the run keeps its lane until it has, and reports what it has spent.
func (r *Run) Stop(why *apiv1.Error, now time.Time) {
	if r.Ended() || r.Status == Cancelling || r.Error != nil {
		return
	}
	if r.ParkedProgram {
		r.wakeToStop(why, now)
		return
	}
	if r.LeaseUntil < now.UnixMicro() {
		r.become(Failed, why, now)
		return
	}
	r.Error = why
	r.become(Cancelling, why, now)
}

// final lists the failures that a person has chosen, or that another try could only repeat.
var final = []string{fault.BudgetExceeded, fault.OutcomeUnknown, fault.LimitExceeded, fault.Unanswered}

// fail ends the run, unless its policy has it sleep and then go on from its journal.
func (r *Run) fail(why *apiv1.Error, now time.Time) {
	failures := r.Retries + 1
	if failures >= r.Policy.MaxAttempts || why.GetFatal() || r.Variant.GetReplay() != nil || slices.Contains(final, why.GetCode()) {
		r.become(Failed, why, now)
		return
	}
	wait := r.Policy.Backoff.After(failures)
	wake := now.Add(wait).UnixMicro()
	if r.Deadline != 0 && wake >= r.Deadline { // The failure says more than the timeout would.
		r.Notice("NOT_RETRIED", fmt.Sprintf("The next try, in %s, would come after the run's timeout.", wait), now)
		r.become(Failed, why, now)
		return
	}
	r.Notice("RETRYING", fmt.Sprintf("Try %d of %d failed, and the next begins in %s. %s: %.2000s",
		failures, r.Policy.MaxAttempts, wait, why.GetCode(), why.GetMessage()), now)
	r.endAttempt(now)
	r.become(Sleeping, nil, now)
	r.Retries, r.Retrying, r.WakeAt = failures, true, wake
	r.Crashes, r.Journal.IdleCrashes = 0, 0
}

// Notice adds a remark of the runner's to the run's log.
func (r *Run) Notice(code, text string, now time.Time) {
	r.emit(&runnerv1.Event{Kind: &runnerv1.Event_Notice{Notice: &runnerv1.Notice{Code: code, Text: text}}}, now)
}
