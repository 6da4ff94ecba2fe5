package attempt

import (
	"context"

	"github.com/trestle-run/trestle/worker/internal/journal"
)

func (a *attempt) loadJournal(ctx context.Context) (err error) {
	a.journal, err = journal.Load(ctx, a.Journals, a.assignment.GetJournalLength(), a.mask, a.reporter)
	if err == nil && a.journal.Resuming() {
		a.journal.Abort, a.journal.Retry = a.kill, a.assignment.GetRetry()
		if !a.assignment.GetDeclarative() {
			a.reporter.Emit(journal.Notice("RESUMING", "The program starts from the top, and what it had finished is answered from its journal."))
		}
	}
	return a.Observe(err)
}
