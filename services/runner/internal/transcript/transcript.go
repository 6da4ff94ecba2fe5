// Package transcript rebuilds an agent's conversation, and any of its requests,
// from its steps. It folds the steps into digests first, so that only the parts
// that an answer needs are loaded. It does no I/O.
package transcript

import (
	"bytes"
	"slices"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Entry is a TranscriptEntry that still lacks the content of its parts.
type Entry struct {
	*runnerv1.TranscriptEntry
	Parts [][]byte
}

// Request is a model call that still lacks the content of its parts.
type Request struct {
	// call is nil if no model has answered.
	call            *runnerv1.TranscriptCall
	setup, messages [][]byte
}

// Parts returns the digests of what the request holds.
func (r Request) Parts() [][]byte {
	if aside := r.call.GetAside(); aside != nil {
		return [][]byte{aside}
	}
	return slices.Concat(r.setup, r.messages)
}

// Fold is a conversation as of the steps that it has been given.
type Fold struct {
	// Calls counts the model calls that were answered.
	Calls uint32

	setup, messages [][]byte
	// last is the newest step.
	last *runnerv1.TranscriptStep
	// unanswered says that the messages went to a model, which has not replied.
	unanswered bool
}

// Add takes the next step, and returns what a reader should be told of it.
func (f *Fold) Add(step *runnerv1.TranscriptStep) (entries []Entry) {
	add := func(entry *runnerv1.TranscriptEntry, parts ...[]byte) { entries = append(entries, Entry{entry, parts}) }
	if setup := step.GetSetup(); len(setup) > 0 && !slices.EqualFunc(setup, f.setup, bytes.Equal) {
		f.setup = setup
		add(&runnerv1.TranscriptEntry{Kind: &runnerv1.TranscriptEntry_Setup{}}, setup...)
	}
	kept, dropped := f.splice(step)
	f.last = step
	f.unanswered = step.GetAsks() || f.unanswered && kept == len(f.messages) && leavesUnanswered(step)
	if step.GetCompacted() {
		add(&runnerv1.TranscriptEntry{Kind: &runnerv1.TranscriptEntry_Compacted{Compacted: uint32(len(f.messages))}})
		return entries
	}
	if dropped > 0 {
		add(&runnerv1.TranscriptEntry{Kind: &runnerv1.TranscriptEntry_Dropped{Dropped: uint32(dropped)}})
	}
	for i := kept; i < len(f.messages); i++ {
		isHistory := kept == 0 && i < int(step.GetOpening().GetHistory())
		entry := &runnerv1.TranscriptEntry{History: isHistory, Kind: &runnerv1.TranscriptEntry_Message{}}
		if step.GetReply() != nil && i == len(f.messages)-1 {
			f.Calls++
			entry.Request, entry.Model = f.Calls, step.GetReply().GetModel()
		}
		add(entry, f.messages[i])
	}
	if call := step.GetAside(); call != nil {
		f.Calls++
		add(&runnerv1.TranscriptEntry{Request: f.Calls, Model: call.GetModel(), Kind: &runnerv1.TranscriptEntry_Summary{}}, call.GetAside())
	}
	if step.GetFailure() != nil {
		add(&runnerv1.TranscriptEntry{Kind: &runnerv1.TranscriptEntry_Error{Error: step.GetFailure()}})
	}
	return entries
}

// leavesUnanswered reports whether a step is the provider's failure. Any other ends an agent before its model is called.
func leavesUnanswered(step *runnerv1.TranscriptStep) bool {
	return step.GetFailure().GetCode() == fault.ProviderError
}

// splice applies a step's change, and says how many messages stayed and how many went.
// A new attempt names all of its messages again, so most of those stay too.
func (f *Fold) splice(step *runnerv1.TranscriptStep) (kept, dropped int) {
	kept, added := min(int(step.GetKeep()), len(f.messages)), step.GetAdd()
	for len(added) > 0 && kept < len(f.messages) && bytes.Equal(added[0], f.messages[kept]) {
		kept, added = kept+1, added[1:]
	}
	dropped = len(f.messages) - kept
	f.messages = append(f.messages[:kept], added...)
	return kept, dropped
}

// Answered returns the request of the call that the newest step counted.
func (f *Fold) Answered() Request {
	if call := f.last.GetAside(); call != nil {
		return Request{call: call}
	}
	return Request{call: f.last.GetReply(), setup: f.setup, messages: f.messages[:len(f.messages)-1]}
}

// Unanswered returns the request that is under way or has failed, if there is one.
func (f *Fold) Unanswered() (Request, bool) {
	return Request{setup: f.setup, messages: f.messages}, f.unanswered
}
