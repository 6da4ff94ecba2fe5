package journal

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// maxRecordBytes leaves room for the Begin under the runner's limit of 32 MiB.
const maxRecordBytes = 31 << 20

// ErrStartOver ends an attempt that a person has let go on, but whose files or journal no longer fit that. That is no crash.
var ErrStartOver = fault.New(fault.Cancelled, "the run starts over, to do again what a person has allowed")

// noWait is the Stored of a record that is left out.
func noWait(context.Context) error { return nil }

// Add records a step of the call. One that is too large or holds a secret
// spoils the entry instead.
func (e *Entry) Add(record *journalv1.Record) Stored {
	_, stored := e.add(record, runnerv1.Omit_OMIT_UNSPECIFIED, true)
	return stored
}

// AddSoon is Add for a step that costs nothing to take again.
func (e *Entry) AddSoon(record *journalv1.Record) {
	e.add(record, runnerv1.Omit_OMIT_UNSPECIFIED, false)
}

// AddToThisRun records what a retry must not inherit.
func (e *Entry) AddToThisRun(record *journalv1.Record, urgent bool) Stored {
	_, stored := e.add(record, runnerv1.Omit_OMIT_RECORD, urgent)
	return stored
}

// add also returns the record's position, or 0 if it was left out.
func (e *Entry) add(record *journalv1.Record, omit runnerv1.Omit, urgent bool) (int64, Stored) {
	if !e.Kept() {
		return 0, noWait
	}
	if proto.Size(record) > maxRecordBytes {
		return 0, e.Spoil("what it got was over the 31 MiB that one record may hold")
	}
	record, private := split(e.Begin().GetKind(), record)
	if name, found := e.journal.mask.Holds(record); found {
		return 0, e.Spoil("what it got held the secret " + name + ", which is never recorded")
	}
	var sealed []byte
	if private != nil {
		var err error
		if sealed, err = e.journal.seal(e.key, private); err != nil {
			// Going on would hand the program what a later attempt cannot have.
			e.journal.Abort(fault.New(fault.Crashed, "the run cannot be recorded: %s", fault.From(err).Message))
			return 0, func(context.Context) error { return err }
		}
	}
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	return e.write(record, sealed, omit, urgent)
}

// write needs the journal's lock, which keeps the log in the order of positions.
func (e *Entry) write(record *journalv1.Record, sealed []byte, omit runnerv1.Omit, urgent bool) (int64, Stored) {
	if e.discarded {
		return 0, noWait
	}
	if !e.begun && record.GetBegin() == nil {
		record.Begin, e.begun = e.begin, true
	}
	body, err := proto.Marshal(record)
	if err != nil {
		return 0, func(context.Context) error { return err }
	}
	j := e.journal
	j.length++
	j.bytes += int64(len(body) + len(sealed))
	if record.GetEnd() != nil || record.GetHead() != nil {
		j.turns.rank(&e.ticket, rankOf(j.length))
	}
	stored := &runnerv1.JournalRecord{Position: j.length, Key: e.key, Format: format, Body: body, Sealed: sealed, Omit: omit}
	return j.length, j.log.Record(stored, urgent)
}

// Spoil makes later attempts execute the call afresh, and say why.
func (e *Entry) Spoil(why string) Stored {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	return e.spoil(why)
}

func (e *Entry) spoil(why string) Stored {
	_, stored := e.write(&journalv1.Record{
		Begin: &journalv1.Begin{
			Kind: e.begin.GetKind(), Scope: e.begin.GetScope(), Owner: e.begin.GetOwner(),
			Path: e.begin.GetPath(), MadeAfter: e.begin.MadeAfter, Name: e.begin.GetName(), Order: e.begin.GetOrder(),
		},
		Kind: &journalv1.Record_Spoiled{Spoiled: why},
	}, nil, runnerv1.Omit_OMIT_UNSPECIFIED, true)
	e.discarded, e.journal.spoiled = true, true
	return stored
}

// Abandon ends the attempt, for a call whose files could only be restored in part. After an
// outage the next attempt tries again. Otherwise the call executes afresh there, if ask agrees.
func (e *Entry) Abandon(ctx context.Context, why error, ask func(why error) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	message := e.journal.mask.Text(fault.From(why).Message)
	if fault.Is(why, fault.Unavailable) {
		e.journal.Abort(fault.New(fault.Crashed, "a checkpoint could not be restored: %s", message))
		return context.Cause(ctx)
	}
	lost := fmt.Errorf("its files could not be restored (%s)", message)
	if err := ask(lost); err != nil {
		return err
	}
	if err := e.Spoil(lost.Error())(ctx); err != nil {
		return err
	}
	e.journal.Abort(ErrStartOver)
	return context.Cause(ctx)
}

// Kept reports whether the call's records are still being kept.
func (e *Entry) Kept() bool {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	return !e.discarded
}

// Unrecorded has the call execute afresh, and leave no record.
func (e *Entry) Unrecorded() {
	e.Forget("")
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	e.discarded = true
}

// Remember returns the value that an earlier attempt recorded for the call. If
// there is none it records this one, and returns it.
func (e *Entry) Remember(ctx context.Context, value string) (string, error) {
	if first, ok := e.Remembered(); ok {
		return first, nil
	}
	return value, e.Add(&journalv1.Record{Kind: &journalv1.Record_Value{Value: value}})(ctx)
}

// Remembered returns the value that an earlier attempt gave to Remember, if there is one.
func (e *Entry) Remembered() (string, bool) {
	for _, record := range e.past {
		if first, ok := record.GetKind().(*journalv1.Record_Value); ok {
			return first.Value, true
		}
	}
	return "", false
}

// EndWith makes the call's outcome commit with a checkpoint.
func (e *Entry) EndWith(checkpoint *journalv1.Checkpoint) { e.checkpoint = checkpoint }

// KeepSteps says that if the call now fails, a retry should go on from its last step.
func (e *Entry) KeepSteps() { e.resumable = true }

// ChangedFiles keeps the agents that are called after this one's end from using
// what was recorded before the attempt in which it started afresh.
func (e *Entry) ChangedFiles() {
	e.floor = e.begin.GetHorizon()
	if e.journal.Retry {
		e.floor = e.journal.horizon
	}
}
