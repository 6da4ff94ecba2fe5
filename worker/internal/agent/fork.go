package agent

import (
	"context"
	"slices"
	"time"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/worker/internal/doubt"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/pauses"
)

// matchGrace is how long the program may take to call a kept agent after all, as it may beside another.
const matchGrace = 2 * time.Second

// confirmReplacing asks a person before an agent starts in the place of one that the fork kept, and that had written.
func (a *Agent) confirmReplacing(ctx context.Context) error {
	entry := a.log.Entry
	write, ask := entry.TakePlace(false)
	if !ask {
		return nil
	}
	defer a.team.Doubts.Open()()
	clock := pauses.Of(ctx)
	for deadline := clock.Now().Add(matchGrace); ask && clock.Now().Before(deadline); {
		if !chore.Pause(ctx, matchGrace/100) {
			return context.Cause(ctx)
		}
		write, ask = entry.TakePlace(false)
	}
	if !ask {
		return nil
	}
	if err := a.team.Doubts.Ask(ctx, doubt.Replaces(entry, a.label, write)); err != nil {
		return err
	}
	entry.TakePlace(true)
	return nil
}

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
