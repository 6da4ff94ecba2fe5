package declarative

import (
	"context"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tries"
)

// TimedWrites follows the tools that must not run twice, within slots that have a timeout.
//
// A try that is out of time never gets back to such a tool, whose own record could
// have a person asked. So each is also recorded where the next attempt looks before it starts.
type TimedWrites struct {
	journal *journal.Journal
	// rerun holds, by call, the paths of those that a person has let run again. It is only read.
	rerun map[string]string

	mu sync.Mutex
	// cutOff holds the paths of this attempt's calls that did not see their end.
	cutOff map[*journal.Entry]string
}

func newTimedWrites(j *journal.Journal) *TimedWrites {
	return &TimedWrites{journal: j, rerun: j.CutOffTimedWrites(), cutOff: map[*journal.Entry]string{}}
}

// Begin implements toolcall.Guard.
func (w *TimedWrites) Begin(ctx context.Context, path string, c *toolcall.Call, effects tools.Effects) (end func(returned bool)) {
	try, isNode := tries.Of(ctx), c.ID == ""
	if try.Deadline().IsZero() || effects.Repeatable() || !isNode && effects != tools.Write {
		return func(bool) {}
	}
	label := path
	if !isNode {
		label += "/" + c.Tool.Name
	}
	entry := w.journal.StartTimedWrite(c.Record.ID(), label)
	return func(returned bool) {
		if returned || try.Failed() && effects != tools.Write { // As for a step, only a declared write makes a timeout a doubt.
			entry.Finish()
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.cutOff[entry] = label
	}
}

// MayRerun implements toolcall.Guard.
func (w *TimedWrites) MayRerun(c *toolcall.Call) bool { return w.rerun[c.Record.ID()] != "" }

// RerunsWithin reports whether a person has just let a tool within a slot run again.
func (w *TimedWrites) RerunsWithin(slot string) bool {
	for _, path := range w.rerun {
		if liesIn(path, slot) {
			return true
		}
	}
	return false
}

// CutOffWithin reports whether this attempt has cut off a write within a slot.
func (w *TimedWrites) CutOffWithin(slot string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range w.cutOff {
		if liesIn(path, slot) {
			return true
		}
	}
	return false
}

// Release ends the doubt about those writes, as the slot's own retries allow another try.
func (w *TimedWrites) Release(slot string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for entry, path := range w.cutOff {
		if liesIn(path, slot) {
			entry.Finish()
			delete(w.cutOff, entry)
		}
	}
}

func liesIn(path, slot string) bool {
	rest, found := strings.CutPrefix(path, slot)
	return found && (rest == "" || rest[0] == '/' || rest[0] == '[')
}
