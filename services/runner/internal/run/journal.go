package run

import (
	"crypto/sha256"
	"encoding/hex"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Limits on one run.
const (
	maxRecords      = 1_000_000
	maxJournalBytes = 512 << 20
	maxIdleCrashes  = 3
	maxCrashes      = 10
)

var errJournalFull = fault.New(fault.LimitExceeded, "the run's journal passed a limit: 1,000,000 records, or 512 MiB").
	WithHint("split the work over several runs, and keep large results in files")

// Journal is what the runner knows of a run's journal without reading its records.
type Journal struct {
	Length, Bytes int64
	// Grew says that the latest attempt has added a record.
	Grew bool
	// IdleCrashes counts the crashes in a row of attempts that added none.
	IdleCrashes uint32
	// New has yet to be stored.
	New []*runnerv1.JournalRecord
}

// add skips the records that the journal already has.
func (j *Journal) add(records []*runnerv1.JournalRecord) error {
	for _, record := range records {
		position, size := record.GetPosition(), int64(len(record.GetBody())+len(record.GetSealed()))
		switch {
		case position <= j.Length:
		case position > j.Length+1:
			return fault.New(fault.Conflict, "the report has record %d, but the journal ends at %d", position, j.Length)
		case position > maxRecords || j.Bytes+size > maxJournalBytes:
			return errJournalFull
		default:
			j.Length, j.Bytes, j.New = position, j.Bytes+size, append(j.New, record)
			j.Grew, j.IdleCrashes = true, 0
		}
	}
	return nil
}

// crash counts one, and reports whether the run may go on.
func (r *Run) crash() bool {
	if r.Crashes++; !r.Journal.Grew {
		r.Journal.IdleCrashes++
	}
	return r.Crashes < maxCrashes && r.Journal.IdleCrashes < maxIdleCrashes
}

// Retry is what a run takes from the failed one that it goes on from.
type Retry struct {
	RetryOf string
	// SharedShelf is the Shelf of the run whose recording it has a copy of.
	SharedShelf string
	// Automatic says that no person asked for it: it is a child that its parent's automatic retry started.
	Automatic bool
}

// Retryable reports whether a retry could go on from an ended run. A child that
// was cancelled with its parent counts, as the parent's retry goes on from it.
func (r *Run) Retryable() bool { return r.Status == Failed || r.Status == Cancelled && r.Awaited }

// Retried reports whether a person's retry began the run's journal, and counts its automatic retries.
func (r *Run) Retried() (byPerson bool, retries uint32) {
	if r.Automatic { // Its journal began as after a retry of its own.
		return false, r.Retries + 1
	}
	return r.RetryOf != "", r.Retries
}

// Shelf names where the run's checkpoints are kept.
func (r *Run) Shelf() string {
	if r.SharedShelf != "" {
		return r.SharedShelf
	}
	sum := sha256.Sum256([]byte(r.ID))
	return hex.EncodeToString(sum[:16])
}

// Follow makes a new run a retry of a failed one, with the same trigger.
func (r *Run) Follow(failed *Run) {
	r.TakeRecording(failed)
	r.takeInbox(failed)
	r.RetryOf = failed.ID
	r.Transcripts.Bytes = failed.Transcripts.Bytes
}
