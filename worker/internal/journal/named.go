package journal

import (
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Named returns the entry of something that a declarative workflow does, which
// must be asked for once. Its name says where in the workflow that is, so it
// needs no place in the order of answers, and is neither given to Do nor closed.
func (j *Journal) Named(kind string, name ...string) *Entry {
	e := &Entry{journal: j, key: Hash(append(name, kind)...), begin: j.newBegin(kind, "")}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.claim(e)
	return e
}

// Note records a fact, and returns its position, or 0 if it was left out.
func (e *Entry) Note(factJSON string, omit runnerv1.Omit) (int64, Stored) {
	return e.add(&journalv1.Record{Kind: &journalv1.Record_FactJson{FactJson: factJSON}}, omit, true)
}

// Whole reports whether every record of this attempt was kept.
func (j *Journal) Whole() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return !j.spoiled
}
