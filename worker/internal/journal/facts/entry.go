package facts

import (
	"context"
	"encoding/json"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

// The kinds of entry. They are part of the entries' keys, and so must never change.
const (
	KindNode     = "node"
	KindTool     = "tool"
	KindFunction = "function"
	KindTurn     = "turn"
	KindModel    = "model"
	KindTries    = "tries"
	KindFiles    = "files"
)

// Entry is a part of the journal, with what earlier attempts left there.
type Entry struct {
	*journal.Entry
	Facts []Fact
	// Outcome is set if an earlier attempt finished the entry.
	Outcome *Outcome
}

// Open returns the entry whose name says where in the workflow it lies.
func Open(j *journal.Journal, kind string, name ...string) *Entry {
	e := &Entry{Entry: j.Named(kind, name...)}
	for _, record := range e.Past() {
		var f Fact
		if json.Unmarshal([]byte(record.GetFactJson()), &f) != nil {
			continue // A model's message.
		}
		e.Facts = append(e.Facts, f)
		if f.Outcome != nil {
			e.Outcome, f.Outcome.Position = f.Outcome, record.Position
		}
	}
	return e
}

// ID names this execution of the entry, alike in every attempt once it has a record.
func (e *Entry) ID() string { return journal.Hash(e.Key(), e.Begin().GetNonce()) }

// Record does not wait. Records are stored in order, so waiting for one is waiting for all before it.
func (e *Entry) Record(f Fact) journal.Stored {
	_, stored := e.Note(string(jsonvalue.Encode(f)), runnerv1.Omit_OMIT_UNSPECIFIED)
	return stored
}

// RecordForThisRun is Record for a fact that a retry of the run must not inherit. It cannot be the entry's first.
func (e *Entry) RecordForThisRun(f Fact) journal.Stored {
	_, stored := e.Note(string(jsonvalue.Encode(f)), runnerv1.Omit_OMIT_RECORD)
	return stored
}

// End records the entry's outcome.
func (e *Entry) End(o *Outcome) {
	o.Position, _ = e.Note(string(jsonvalue.Encode(Fact{Outcome: o})), runnerv1.Omit_OMIT_UNSPECIFIED)
}

// Fail records an outcome that fails the run. A retry leaves it out, and keeps the entry's key, steps and answers.
func (e *Entry) Fail(o *Outcome) {
	e.Note(string(jsonvalue.Encode(Fact{Outcome: o})), runnerv1.Omit_OMIT_RECORD)
	e.Record(Fact{Failed: true})
}

// Once returns the entry's recorded outcome, or else that of do, which is recorded unless it fails.
func (e *Entry) Once(ctx context.Context, do func() (*Outcome, error)) (*Outcome, error) {
	if e.Outcome != nil {
		return e.Outcome, context.Cause(ctx)
	}
	o, err := do()
	if err == nil {
		e.End(o)
	}
	return o, err
}
