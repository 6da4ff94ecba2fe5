package program

import (
	"context"
	"fmt"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/tags"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// runTags keeps a resumed program from setting a tag back to an earlier value.
// Only the goroutine that reads the program's messages uses it.
type runTags struct {
	// entry is nil until the program has called tag() in this attempt.
	entry *journal.Entry
	// before counts the calls of earlier attempts that this one has not made, by their hashes.
	before map[string]int
	// stored waits until the runner has every tag so far. It is nil if none has been sent.
	stored journal.Stored
}

func (p *Program) tag(given *hostv1.Tag) {
	t := &p.tags
	if t.entry == nil {
		t.entry, t.before = p.Journal.Named(journal.KindTags), map[string]int{}
		for _, record := range t.entry.Past() {
			t.before[record.GetValue()]++
		}
	}
	name, value := p.Mask.Text(given.GetName()), fmt.Sprintf("%.*s", tags.MaxValueChars, p.Mask.Text(given.GetValue()))
	key := journal.Hash(given.GetScope(), name, value)
	switch {
	case p.triedIn(given.GetScope()).try.Failed(), p.Refused != nil:
	case t.before[key] > 0:
		t.before[key]--
	default:
		p.Emit(&runnerv1.Event{Kind: &runnerv1.Event_Tagged{Tagged: &runnerv1.Tagged{Name: name, Value: value}}})
		t.stored = t.entry.AddToThisRun(&journalv1.Record{Kind: &journalv1.Record_Value{Value: key}}, false)
	}
}

// afterTags has work wait until the run has the tags that the program has set by now.
func (p *Program) afterTags(do work) work {
	stored := p.tags.stored
	if stored == nil {
		return do
	}
	return func(ctx context.Context) (*hostv1.Reply, error) {
		if err := stored(ctx); err != nil {
			return nil, err
		}
		return do(ctx)
	}
}
