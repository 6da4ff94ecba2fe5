package attempt

import (
	"context"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

func (a *attempt) loadJournal(ctx context.Context) (err error) {
	a.journal, err = journal.Load(ctx, a.Journals, a.assignment.GetJournalLength(), a.mask, a.reporter)
	if err == nil && a.journal.Resuming() {
		a.journal.Abort, a.journal.Retry = a.kill, a.assignment.GetRetry()
		if !a.assignment.GetDeclarative() {
			a.notice("RESUMING", "The program starts from the top, and what it had finished is answered from its journal.")
		}
	}
	return a.heed(err)
}

func (a *attempt) notice(code, format string, args ...any) {
	a.reporter.Emit(journal.Notice(code, format, args...))
}

// journaled answers a call from the journal, or else executes it and records
// its reply or its failure. Call it from accept. kind and args make the entry's
// key, so they must be the same in every attempt.
//
// The reply has its place in the order of answers: what the call must wait for
// belongs within execute, and the reply must reach the program unchanged.
func (h *host) journaled(call *hostv1.Call, kind string, args proto.Message, execute func(context.Context, *journal.Entry) (*hostv1.Reply, error)) work {
	entry := h.journal.Open(journal.Call{Kind: kind, Scope: call.GetScope(), Args: args})
	return func(ctx context.Context) (*hostv1.Reply, error) {
		return entry.Do(ctx, func(ctx context.Context) (*hostv1.Reply, error) { return execute(ctx, entry) })
	}
}
