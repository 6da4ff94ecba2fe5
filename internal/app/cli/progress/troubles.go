package progress

import (
	"fmt"
	"io"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

const (
	maxBranchesTold = 10
	// All the agents of a fan-out meet a provider's trouble together, so only the first few of a period tell of it.
	maxToldInPeriod = 3
	tellingPeriod   = 30 * time.Second
)

// period counts the lines of one kind since a time.
type period struct {
	began time.Time
	lines int
}

// sparingly returns the line unless enough of its kind have just been told.
func (s *story) sparingly(kind string, e *runnerv1.Event, line string) string {
	if s.periods == nil {
		s.periods = map[string]period{}
	}
	now := e.GetTime().AsTime()
	p, known := s.periods[kind]
	if !known || now.Sub(p.began) >= tellingPeriod {
		p = period{began: now}
	}
	p.lines++
	s.periods[kind] = p
	switch {
	case s.Verbose || p.lines <= maxToldInPeriod:
		return line
	case p.lines == maxToldInPeriod+1:
		return line + " (more like this are not shown for a while)"
	}
	return ""
}

// beginWait tells of a wait, unless it only goes on for the same reason.
func (s *story) beginWait(a *agent, e *runnerv1.Event, started *runnerv1.ModelWaitStarted) string {
	model, before := started.GetProvider()+"/"+started.GetModel(), a.wait
	if a.wait = "waits for " + show.Line(model+": "+show.Clip(started.GetReason(), 200)); a.wait == before {
		return ""
	}
	return s.sparingly("wait "+model, e, a.wait)
}

// answered tells of a model that is not the one that last answered the agent.
func (s *story) answered(a *agent, e *runnerv1.Event, call *runnerv1.ModelCallEnded) string {
	before := a.model
	if a.model = show.Line(call.GetProvider() + "/" + call.GetModel()); before == "" || before == a.model {
		return ""
	}
	return s.sparingly("model "+a.model, e, "is now answered by "+a.model+", in place of "+before)
}

func (s *story) branchFailed(failed *runnerv1.BranchFailed) string {
	s.failedBranches++
	switch {
	case s.Verbose || s.failedBranches <= maxBranchesTold:
		return branchLine(failed)
	case s.failedBranches == maxBranchesTold+1:
		return "More branches of parallel() failed; --verbose shows them all."
	}
	return ""
}

func branchLine(failed *runnerv1.BranchFailed) string {
	why, outer := failed.GetError(), ""
	for _, index := range failed.GetWithin() {
		outer += fmt.Sprint(index, ".")
	}
	return show.Line(fmt.Sprintf("Branch %s%d of parallel() failed: %s: %s", outer, failed.GetIndex(), why.GetCode(), show.Clip(why.GetMessage(), 500)))
}

// FailedBranches says how many branches of a run have failed; empty for none.
func FailedBranches(run *runnerv1.Run) string {
	switch n := run.GetTroubles().GetFailedBranches(); n {
	case 0:
		return ""
	case 1:
		return "1 branch failed"
	default:
		return fmt.Sprintf("%d branches failed", n)
	}
}

// Troubles writes what a run's agents wait for, and its first failed branches.
func Troubles(w io.Writer, run *runnerv1.Run) {
	troubles := run.GetTroubles()
	for _, wait := range troubles.GetModelWaits() {
		who := fmt.Sprintf("%d agents wait", len(wait.GetAgentIds()))
		if len(wait.GetAgentIds()) == 1 {
			who = wait.GetAgentIds()[0] + " waits"
		}
		line := fmt.Sprintf("%s for %s/%s: %s", who, wait.GetProvider(), wait.GetModel(), wait.GetReason())
		if wait.GetUntil() != nil {
			line += " (next try at " + show.Time(wait.GetUntil()) + ")"
		}
		fmt.Fprintln(w, show.Line(line))
	}
	for _, failed := range troubles.GetFirstFailedBranches() {
		fmt.Fprintln(w, branchLine(failed))
	}
	if more := int(troubles.GetFailedBranches()) - len(troubles.GetFirstFailedBranches()); more > 0 {
		fmt.Fprintf(w, "%d more failed; `trestle runs %s --stream phase --verbose` shows them all.\n", more, run.GetId())
	}
}
