package program

import (
	"fmt"
	"strings"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// failedBranches keeps a resumed program from reporting a branch of parallel() twice.
type failedBranches struct {
	// entry is nil until a branch has failed in this attempt.
	entry *journal.Entry
	// before holds the hashes of the scopes of those that earlier attempts reported.
	before map[string]bool
}

func (p *Program) reportBranch(failed *hostv1.BranchFailed) {
	b := &p.failedBranches
	if b.entry == nil {
		b.entry, b.before = p.Journal.Named(journal.KindFailedBranches), map[string]bool{}
		for _, record := range b.entry.Past() {
			b.before[record.GetValue()] = true
		}
	}
	key := journal.Hash(failed.GetScope())
	if b.before[key] {
		return
	}
	// Thousands may fail, so each says less than a run's own error may.
	cut := func(text string) string { return fmt.Sprintf("%.2000s", p.Mask.Text(text)) }
	why := failed.GetFailure()
	p.Emit(&runnerv1.Event{Kind: &runnerv1.Event_BranchFailed{BranchFailed: &runnerv1.BranchFailed{
		Index: failed.GetIndex(), Within: outerBranches(failed.GetScope()),
		Error: &apiv1.Error{Code: why.GetCode(), Message: cut(why.GetMessage()), Hint: cut(why.GetHint()), Stack: cut(why.GetStack())},
	}}})
	if p.Journal.HasRoom(journal.KindFailedBranches) {
		b.entry.AddToThisRun(&journalv1.Record{Kind: &journalv1.Record_Value{Value: key}}, false)
	}
}

const maxOuterBranches = 20

// outerBranches reads a branch's scope, which has "/NUMBER.INDEX" for each parallel() on the way to it.
func outerBranches(scope string) (indexes []uint32) {
	parts := strings.Split(scope, "/")
	for _, part := range parts[max(0, len(parts)-1-maxOuterBranches) : len(parts)-1] {
		var number, index uint32
		if _, err := fmt.Sscanf(part, "%d.%d", &number, &index); err == nil {
			indexes = append(indexes, index)
		}
	}
	return indexes
}
