// Package journaltest keeps a run's journal in memory, in place of the runner,
// so that a test can crash an attempt at any record and resume it.
package journaltest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// pageSize is small, so that most tests read several pages.
const pageSize = 3

// ErrCrashed is the cause of the end of a crashed attempt's context.
var ErrCrashed = errors.New("the attempt crashed")

// Run is what the runner keeps of one run. The zero value is a new run.
type Run struct {
	// Latency is how long a worker waits to hear that a record is stored.
	Latency time.Duration
	// Secrets are the run's, by name.
	Secrets map[string]string
	// MaxAttempts is the descriptor's.
	MaxAttempts uint32

	mu      sync.Mutex
	records []*runnerv1.JournalRecord
	length  int64
	retryID string
	retries uint32
	living  *Attempt
}

// Attempt is one attempt at a Run, and its journal's Log.
type Attempt struct {
	*journal.Journal
	// Context ends when the attempt crashes, or the next one starts.
	Context context.Context

	run   *Run
	crash context.CancelCauseFunc
	// room is how many more records are stored before a crash; -1 means all.
	room   int
	events []*runnerv1.Event
}

// Start crashes the living attempt, if there is one, and begins the next.
func (r *Run) Start(ctx context.Context, m mask.Mask) *Attempt {
	a := &Attempt{run: r, room: -1}
	a.Context, a.crash = context.WithCancelCause(ctx)
	r.mu.Lock()
	if r.living != nil {
		r.living.Crash()
	}
	r.living = a
	length := r.length
	r.mu.Unlock()

	var err error
	a.Journal, err = journal.Load(a.Context, journal.Config{
		Client: reader{run: r}, Length: length, Mask: m, Log: a, Secrets: r.Secrets,
		RunID: r.retryID, Retry: r.retryID != "", Retries: r.retries, MaxAttempts: r.MaxAttempts,
		Key: func() ([]byte, error) { return make([]byte, 32), nil },
	})
	if err != nil {
		panic(err) // The reader cannot fail.
	}
	a.Abort, a.Retry = a.crash, r.retryID != "" || r.retries > 0
	return a
}

// SkipTo makes the journal longer between attempts, as the records that a retry has left out do.
func (r *Run) SkipTo(length int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.length = length
}

// Records returns the stored records. A test may alter them between attempts.
func (r *Run) Records() []*runnerv1.JournalRecord {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.records)
}

// Retry returns a new run with this one's journal, less its failures.
func (r *Run) Retry() *Run {
	r.mu.Lock()
	defer r.mu.Unlock()
	retry := &Run{Latency: r.Latency, MaxAttempts: r.MaxAttempts, length: r.length, retryID: r.retryID + "r"}
	for _, record := range r.records {
		switch record.GetOmit() {
		case runnerv1.Omit_OMIT_UNSPECIFIED:
			retry.records = append(retry.records, record)
		case runnerv1.Omit_OMIT_ENTRY:
			retry.records = slices.DeleteFunc(retry.records, func(earlier *runnerv1.JournalRecord) bool {
				return earlier.GetKey() == record.GetKey()
			})
		}
	}
	return retry
}

// RetryItself returns the run as its descriptor's retry leaves it.
func (r *Run) RetryItself() *Run {
	same := r.Retry()
	same.retryID, same.retries = r.retryID, r.retries+1
	return same
}

// Crash ends the attempt. What it records from now on is lost.
func (a *Attempt) Crash() { a.crash(ErrCrashed) }

// CrashAfter lets n more records be stored. The one after them is lost, and crashes the attempt.
func (a *Attempt) CrashAfter(n int) {
	a.run.mu.Lock()
	defer a.run.mu.Unlock()
	a.room = n
}

// Events returns what the attempt has emitted.
func (a *Attempt) Events() []*runnerv1.Event {
	a.run.mu.Lock()
	defer a.run.mu.Unlock()
	return slices.Clone(a.events)
}

// Emit implements journal.Log.
func (a *Attempt) Emit(event *runnerv1.Event) {
	a.run.mu.Lock()
	defer a.run.mu.Unlock()
	a.events = append(a.events, event)
}

// Record implements journal.Log. It panics at a position that the runner would refuse.
func (a *Attempt) Record(record *runnerv1.JournalRecord, _ bool) journal.Stored {
	r := a.run
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.room == 0 {
		a.Crash()
	}
	var acknowledged <-chan struct{} // Stays nil for a record that is lost.
	if a.Context.Err() == nil {
		if record.GetPosition() != r.length+1 {
			panic(fmt.Sprintf("record %d follows record %d", record.GetPosition(), r.length))
		}
		r.records = append(r.records, record)
		r.length++
		a.room--
		acknowledged = after(r.Latency)
	}
	return func(ctx context.Context) error {
		select {
		case <-acknowledged:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// after returns a channel that any number of goroutines can wait on.
func after(d time.Duration) <-chan struct{} {
	passed := make(chan struct{})
	if d == 0 {
		close(passed)
	} else {
		time.AfterFunc(d, func() { close(passed) })
	}
	return passed
}

type reader struct {
	runnerv1.JournalServiceClient
	run *Run
}

func (r reader) ReadJournal(
	_ context.Context, req *runnerv1.ReadJournalRequest, _ ...grpc.CallOption,
) (*runnerv1.ReadJournalResponse, error) {
	rest := slices.DeleteFunc(r.run.Records(), func(record *runnerv1.JournalRecord) bool {
		return record.GetPosition() <= req.GetAfter()
	})
	return &runnerv1.ReadJournalResponse{Records: rest[:min(len(rest), pageSize)]}, nil
}
