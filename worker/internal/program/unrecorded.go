package program

import (
	"context"
	"fmt"
	"sync"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// maxUnrecorded is how many destinations of unrecorded effects an attempt tells apart.
const maxUnrecorded = 100

// unrecordedEffects are those that a restart would repeat.
type unrecordedEffects struct {
	entry *journal.Entry

	mu sync.Mutex
	// noted holds what waits for each record, by its destination.
	noted map[string]journal.Stored
}

func (p *Program) unrecordedEffect(ctx context.Context, call *hostv1.UnrecordedCall) (*hostv1.Reply, error) {
	if call.GetThread() {
		p.connects.expectThread(call)
		return new(hostv1.Reply), nil
	}
	if p.servers.has(call.GetHost(), uint16(call.GetPort())) {
		return new(hostv1.Reply), nil
	}
	return new(hostv1.Reply), p.noteUnrecorded(ctx, call)
}

// noteUnrecorded returns once the journal says that the run has had an effect which is not recorded.
func (p *Program) noteUnrecorded(ctx context.Context, call *hostv1.UnrecordedCall) error {
	label := p.Mask.Text(call.GetWhat())
	if call.GetLine() != "" {
		label += ", at " + abridge(p.Mask.Text(call.GetLine()))
	}
	if p.Refused != nil {
		p.Refused(label)
		return nil
	}
	u, repeatable := &p.unrecorded, p.Repeatable.Covers(call.GetHost(), uint16(call.GetPort()))
	destination := fmt.Sprint(call.GetHost(), " ", call.GetPort())
	u.mu.Lock()
	if len(u.noted) >= maxUnrecorded {
		destination = fmt.Sprint(repeatable)
	}
	stored := u.noted[destination]
	if stored == nil {
		stored = func(context.Context) error { return nil }
		if repeatable {
			p.notice("NOT_RECORDED", "This is not recorded, and would happen again after a restart, as `repeatable` allows: %s.", label)
		} else {
			p.notice("NOT_RECORDED", "This is not recorded, so after a restart a person is asked before the program starts again: %s. "+
				"Put it in a step(), or list its host under `repeatable` if it may happen twice.", label)
			p.Drain.Exempt()
			stored = u.entry.Add(&journalv1.Record{Kind: &journalv1.Record_Started{Started: &journalv1.Started{Label: label}}})
		}
		u.noted[destination] = stored
	}
	u.mu.Unlock()
	return stored(ctx)
}
