package agent

import (
	"slices"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// writingTools names the tools whose calls may change something outside the run. Of an inline
// tool that may be called again, the journal has each request and command.
func (a *Agent) writingTools() (names []string) {
	for _, tool := range a.tools {
		if tool.MayWriteOutside(tool.Effects) && !tool.Replayed() {
			names = append(names, tool.Name)
		}
	}
	return names
}

// holdForkedCalls counts the calls that were under way at a fork's point as not started, until the fork
// starts them. So they are made again, and the model is not told that their outcome is unknown.
func (a *Agent) holdForkedCalls(reply journal.Recorded, following []journal.Recorded) {
	j := a.team.Journal
	if a.log.Interrupted == nil || !j.BeforeFork(reply) {
		return
	}
	for _, call := range callsOf(reply.GetMessage()) {
		a.log.Held[call.GetId()] = !slices.ContainsFunc(following, func(r journal.Recorded) bool {
			released, ok := r.GetKind().(*journalv1.Record_Released)
			return ok && released.Released == call.GetId() && !j.BeforeFork(r)
		})
	}
}
