package journal

import (
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
)

// NoteWrite records that a call has an effect outside the run, for each agent that is the call or lies around it.
// That is an entry beside the agent's own, so that it outlasts whatever has the agent start afresh.
func (e *Entry) NoteWrite(label string) {
	for ; e != nil; e = e.enclosing {
		if e.wrote != nil && !e.hasWritten.Swap(true) {
			e.wrote.Start(&journalv1.Started{Label: label}, false)
		}
	}
}

// WroteInEarlierTry returns the first write that an agent made before the run's automatic
// retry, unless a person has since let it start afresh.
func (e *Entry) WroteInEarlierTry() (Recorded, bool) {
	if len(e.wrote.past) == 0 {
		return Recorded{}, false
	}
	last := lastOf(e.wrote.past)
	return last, last.GetStarted() != nil && last.Position <= e.journal.retried
}

// ForgetWrites records that a person has let an agent start afresh.
func (e *Entry) ForgetWrites() {
	e.TakePlace(true)
	if _, wrote := e.WroteInEarlierTry(); wrote {
		e.wrote.past = nil
		e.wrote.Finish()
	}
}

// Finish ends an entry that has a start, and no outcome to keep.
func (e *Entry) Finish() {
	e.Add(&journalv1.Record{Kind: &journalv1.Record_Value{}})
}

// CutOffTimedWrites finishes the entries of KindTimedWrite that Doubts has listed, and returns their labels by name.
func (j *Journal) CutOffTimedWrites() map[string]string {
	labels := map[string]string{}
	j.mu.Lock()
	for _, past := range j.past {
		if kindOf(past) == KindTimedWrite && isUnfinished(past) {
			labels[past[0].GetValue()] = lastOf(past).GetStarted().GetLabel()
		}
	}
	j.mu.Unlock()
	for name := range labels {
		j.Named(KindTimedWrite, name).Finish()
	}
	return labels
}

// StartTimedWrite records the start of a tool that a slot's timeout may cut off. Finish ends it.
func (j *Journal) StartTimedWrite(name, label string) *Entry {
	e := j.Named(KindTimedWrite, name)
	e.AddSoon(&journalv1.Record{Kind: &journalv1.Record_Value{Value: name}})
	e.Start(&journalv1.Started{Label: label, Asks: true}, false)
	return e
}

func isUnfinished(past []Recorded) bool { return lastOf(past).GetStarted() != nil }
