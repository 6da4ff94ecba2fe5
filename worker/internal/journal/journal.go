// Package journal answers a program's calls from what earlier attempts
// recorded, and records the others.
//
// A call's outcome is stored before the program hears of it, and the program
// hears of outcomes in the order that they were stored, in every attempt. A
// record that is missing means that its call executes. What a request or a
// command gave is encrypted, and no other record holds a secret.
package journal

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"
	"time"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// format is the version of the records that this worker reads and writes.
const format = 1

// Log is where records and events go. Neither call may wait for the runner.
type Log interface {
	Emit(*runnerv1.Event)
	// Record queues a record, and returns what waits until it is stored. One
	// that is not urgent may wait a moment, to share a commit with the next.
	Record(record *runnerv1.JournalRecord, urgent bool) Stored
}

// Stored waits until a record is stored.
type Stored = func(context.Context) error

// Recorded is a record of an earlier attempt.
type Recorded struct {
	*journalv1.Record
	Position int64
	// Lost says that its encrypted part has been deleted.
	Lost bool
}

// group is the calls of one kind in one scope.
type group struct{ kind, scope string }

func groupOf(begin *journalv1.Begin) group { return group{begin.GetKind(), begin.GetScope()} }

// Journal serves one attempt. It is safe for concurrent use.
type Journal struct {
	mask mask.Mask
	log  Log
	sealer
	// horizon is the last position that earlier attempts wrote, and inherited the last that a person's retry took over.
	horizon, inherited int64
	// retried is the last position before the latest automatic retry.
	retried int64
	// forked is the position of the last fork's border.
	forked int64
	// accepted holds the positions of the failures that a person has chosen to keep, and
	// waived those of the writes that the program may now leave out.
	accepted, waived map[int64]bool
	// recoveries await a person's answer, which goes in the entry with the name answerName.
	recoveries []Recovery
	answerName string
	repeatable func(host string, port uint16) bool
	// numbers holds, by base, the numbers of the equal calls that a retry has kept.
	numbers map[string][]int
	// redone holds the keys of the calls that a retry makes again.
	redone map[string]bool
	// Agents and Checkpoints are the highest numbers that those gave out.
	Agents      uint32
	Checkpoints int64
	// Retry says that the journal has lost some failures, after which the program may have gone on.
	Retry bool
	// Abort ends the attempt as crashed. It must be set before any call is opened.
	Abort func(error)
	turns turnstile
	// offline is nil unless calls that are not recorded are held.
	offline *Offline

	mu       sync.Mutex
	standing standing
	kept     keptAgents
	// bytes is the size of all the records.
	length, bytes int64
	// live says that a call has executed, so the program has caught up with its journal.
	live bool
	// firstOpenedAt is when the first call was opened, and caughtUpAt when the first executed, even if that was only a reading.
	firstOpenedAt, caughtUpAt time.Time
	// floor is the position up to which agents' entries are out of date; see ChangedFiles.
	floor int64
	// spoiled says that this attempt has had to give up an entry's records.
	spoiled bool
	// past holds the entries that no call has asked for yet, and unclaimed counts
	// them by kind and scope.
	past      map[string][]Recorded
	unclaimed map[group]int
	// writes holds, of those entries, the finished requests and commands that may have changed something.
	writes map[group]map[string]Recorded
	// cutOffIn holds, for each owner of any call, the kinds of its calls that did not end.
	cutOffIn map[string][]string
	// nextResponse holds, by a request's key, the key of the one whose response was the very next answer.
	nextResponse map[string]string
	// prefetchedTaken counts those of the last Prefetch that the program has used.
	prefetchedTaken int
	// counts numbers equal calls.
	counts map[string]int
	// opened counts all calls.
	opened uint32
	open   map[string]*Entry
	// blind holds the open calls that are Blind, by their base.
	blind map[string][]*Entry
}

// Resuming reports whether earlier attempts recorded anything.
func (j *Journal) Resuming() bool { return j.horizon > 0 }

// Behind reports whether the program has yet to get to where an earlier attempt was.
func (j *Journal) Behind() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.Resuming() && !j.live
}

// Skipped reports whether an earlier attempt finished a call that the program has not made in this one.
func (j *Journal) Skipped() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, past := range j.past {
		if past[len(past)-1].GetEnd() != nil && past[0].GetBegin().GetKind() != Timer {
			return true
		}
	}
	return false
}

// Quiet notes that the program has done all that it can at once, having heard
// the replies up to a turn.
func (j *Journal) Quiet(turn uint32) { j.turns.quiet(turn) }

// Hash names some texts.
func Hash(parts ...string) string {
	sum := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(sum, "%d:%s", len(part), part)
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// Named returns the entry of something that a declarative workflow does, which
// must be asked for once. Its name says where in the workflow that is, so it
// needs no place in the order of answers, and is neither given to Do nor closed.
func (j *Journal) Named(kind string, name ...string) *Entry {
	e := &Entry{journal: j, key: Hash(append(name, kind)...), begin: j.newBegin(kind, "", "")}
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

// Bytes is the size of all the records.
func (j *Journal) Bytes() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.bytes
}
