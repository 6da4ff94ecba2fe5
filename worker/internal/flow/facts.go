package flow

import (
	"context"
	"encoding/json"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

// fact is a record of an entry, and so a stored format. One field is set.
type fact struct {
	// Started says that a tool is about to run, or that a turn has begun.
	Started bool    `json:"started,omitempty"`
	Pause   *pause  `json:"pause,omitempty"`
	Answer  *answer `json:"answer,omitempty"`
	Step    *step   `json:"step,omitempty"`
	// Outcome ends the entry.
	Outcome *outcome `json:"outcome,omitempty"`
	// Failed follows an outcome that a retry of the run leaves out.
	Failed bool `json:"failed,omitempty"`
}

// step is the result of a ctx.step().
type step struct {
	Name   string          `json:"name"`
	Result json.RawMessage `json:"result"`
}

// outcome is how a tool, a hook or a function ended.
type outcome struct {
	Value  json.RawMessage            `json:"value,omitempty"`
	Media  []file                     `json:"media,omitempty"`
	State  map[string]json.RawMessage `json:"state,omitempty"`
	Denied string                     `json:"denied,omitempty"`
	Error  *failure                   `json:"error,omitempty"`
	// Agent is the manifest that a decide gave.
	Agent json.RawMessage `json:"agent,omitempty"`
	// Version is that of the workflow whose hooks gave it.
	Version uint32 `json:"version,omitempty"`
	// position orders the writes to a state.
	position int64
}

func (o *outcome) completed() bool { return o.Error == nil && o.Denied == "" }

// file is an image or a PDF.
type file struct {
	Type string `json:"type"`
	Data []byte `json:"data"`
}

// entry is a part of the journal, with what earlier attempts left there.
type entry struct {
	*journal.Entry
	past  []fact
	ended *outcome
}

// The kinds are part of the entries' keys, and so must never change.
const (
	kindNode     = "node"
	kindTool     = "tool"
	kindFunction = "function"
	kindTurn     = "turn"
	kindModel    = "model"
	kindFiles    = "files"
)

func (in *Interpreter) open(kind string, name ...string) *entry {
	e := &entry{Entry: in.Team.Journal.Named(kind, name...)}
	for _, record := range e.Past() {
		var f fact
		if json.Unmarshal([]byte(record.GetFactJson()), &f) != nil {
			continue // A model's message.
		}
		if e.past = append(e.past, f); f.Outcome != nil {
			e.ended, f.Outcome.position = f.Outcome, record.Position
		}
	}
	return e
}

// id names this execution of the entry, alike in every attempt once it has a record.
func (e *entry) id() string { return journal.Hash(e.Key(), e.Begin().GetNonce()) }

// note does not wait. Records are stored in order, so waiting for one is waiting for all before it.
func (e *entry) note(f fact) journal.Stored {
	_, stored := e.Note(string(encode(f)), runnerv1.Omit_OMIT_UNSPECIFIED)
	return stored
}

func (e *entry) end(o *outcome) {
	o.position, _ = e.Note(string(encode(fact{Outcome: o})), runnerv1.Omit_OMIT_UNSPECIFIED)
}

// endTurn records an outcome that fails the turn. A retry keeps the entry's key, steps and answers.
func (e *entry) endTurn(o *outcome) {
	e.Note(string(encode(fact{Outcome: o})), runnerv1.Omit_OMIT_RECORD)
	e.note(fact{Failed: true})
}

// once returns the entry's recorded outcome, or else that of do, which is
// recorded unless it fails.
func (e *entry) once(ctx context.Context, do func() (*outcome, error)) (*outcome, error) {
	if e.ended != nil {
		return e.ended, context.Cause(ctx)
	}
	o, err := do()
	if err == nil {
		e.end(o)
	}
	return o, err
}
