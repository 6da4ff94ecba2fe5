package agent

import (
	"context"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/compaction"
)

// extend adds a message to the transcript, and keeps what must outlast it there.
func (a *Agent) extend(message *agentloopv1.Message) {
	a.transcript = append(a.transcript, message)
	for _, call := range callsOf(message) {
		if call.GetName() == findTools {
			a.searches = append(a.searches, call)
		}
	}
}

func (a *Agent) compacting(why *agentloopv1.Compacting) {
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_CompactionStarted{CompactionStarted: &runnerv1.CompactionStarted{
		Tokens: why.GetTokens(), Budget: why.GetBudget(), ContextTokens: why.GetContextTokens(),
	}}})
}

// compact edits the transcript and records the edit, so that its summary is paid for once.
func (a *Agent) compact(ctx context.Context, s stream, done *agentloopv1.Compacted) error {
	a.transcript = compaction.Apply(a.transcript, done.GetEdit())
	if call := done.GetCall(); call != nil {
		a.spend(call)
		a.emit(&runnerv1.Event{Kind: &runnerv1.Event_ModelCallEnded{ModelCallEnded: &runnerv1.ModelCallEnded{
			Provider: call.GetProvider(), Model: call.GetModel(), Usage: call.GetUsage(), Summary: true,
		}}})
	}
	a.emit(&runnerv1.Event{Kind: &runnerv1.Event_CompactionEnded{CompactionEnded: &runnerv1.CompactionEnded{
		Tokens: done.GetTokens(), Reclaimed: done.GetReclaimed(), Method: done.GetMethod(),
	}}})
	a.note(ctx, &journalv1.Record{Kind: &journalv1.Record_Compaction{Compaction: done.GetEdit()}})
	_, _ = s.Recv() // Reading to the end keeps the call from being traced as cancelled.
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := a.stored(ctx); err != nil {
		return err
	}
	return errReopen
}
