package run

import (
	"fmt"
	"slices"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// These keep a run's row small, whatever its events say.
const (
	maxBranchesKept  = 5
	maxModelsAwaited = 10
	maxAgentsWaiting = 1000
	maxAgentIDBytes  = 20
)

// noteTrouble keeps the run's Troubles up with an event, so that nobody has to read the log for them.
func (r *Run) noteTrouble(e *runnerv1.Event) {
	switch kind := e.GetKind().(type) {
	case *runnerv1.Event_BranchFailed:
		r.Troubles.FailedBranches++
		if why := kind.BranchFailed.GetError(); len(r.Troubles.GetFirstFailedBranches()) < maxBranchesKept {
			r.Troubles.FirstFailedBranches = append(r.Troubles.FirstFailedBranches, &runnerv1.BranchFailed{
				Index: kind.BranchFailed.GetIndex(), Within: kind.BranchFailed.GetWithin(),
				Error: &apiv1.Error{Code: brief(why.GetCode()), Message: brief(why.GetMessage()), Hint: brief(why.GetHint())},
			})
		}
	case *runnerv1.Event_Notice:
		if kind.Notice.GetCode() == "NOT_PARKED" {
			r.Troubles.NotParked = brief(kind.Notice.GetText())
		}
	case *runnerv1.Event_ModelWaitStarted:
		r.endModelWait(e.GetAgentId())
		r.startModelWait(e.GetAgentId(), kind.ModelWaitStarted)
	case *runnerv1.Event_ModelWaitEnded, *runnerv1.Event_TurnEnded:
		r.endModelWait(e.GetAgentId())
	}
}

func (r *Run) startModelWait(agent string, started *runnerv1.ModelWaitStarted) {
	provider, model, waiting := brief(started.GetProvider()), brief(started.GetModel()), 0
	var wait *runnerv1.ModelWait
	for _, w := range r.Troubles.GetModelWaits() {
		waiting += len(w.GetAgentIds())
		if w.GetProvider() == provider && w.GetModel() == model {
			wait = w
		}
	}
	if waiting >= maxAgentsWaiting || len(agent) > maxAgentIDBytes || wait == nil && len(r.Troubles.GetModelWaits()) >= maxModelsAwaited {
		return
	}
	if wait == nil {
		wait = &runnerv1.ModelWait{Provider: provider, Model: model}
		r.Troubles.ModelWaits = append(r.Troubles.ModelWaits, wait)
	}
	wait.Reason, wait.Until, wait.AgentIds = brief(started.GetReason()), started.GetUntil(), append(wait.AgentIds, agent)
}

func (r *Run) endModelWait(agent string) {
	r.Troubles.ModelWaits = slices.DeleteFunc(r.Troubles.GetModelWaits(), func(w *runnerv1.ModelWait) bool {
		w.AgentIds = slices.DeleteFunc(w.GetAgentIds(), func(id string) bool { return id == agent })
		return len(w.GetAgentIds()) == 0
	})
}

func brief(text string) string { return fmt.Sprintf("%.500s", text) }
