// Package journal answers a program's calls from what earlier attempts
// recorded, and records the others.
//
// A call's outcome is stored before the program hears of it, and the program
// hears of outcomes in the order that they were stored, in every attempt. A
// record that is missing or in doubt means only that its call executes. No
// record holds a secret.
package journal

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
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
}

// group is the calls of one kind in one scope.
type group struct{ kind, scope string }

func groupOf(begin *journalv1.Begin) group { return group{begin.GetKind(), begin.GetScope()} }

// Journal serves one attempt. It is safe for concurrent use.
type Journal struct {
	mask mask.Mask
	log  Log
	// horizon is the last position that earlier attempts wrote.
	horizon int64
	// Agents and Checkpoints are the highest numbers that those gave out.
	Agents      uint32
	Checkpoints int64
	// Retry says that the journal has lost some failures, after which the program may have gone on.
	Retry bool
	// Abort ends the attempt as crashed. A resuming Journal needs it.
	Abort func(error)
	turns turnstile

	mu     sync.Mutex
	length int64
	// floor is the position up to which agents' entries are out of date; see ChangedFiles.
	floor int64
	// spoiled says that this attempt has had to give up an entry's records.
	spoiled bool
	// past holds the entries that no call has asked for yet, and unclaimed counts
	// them by kind and scope.
	past      map[string][]Recorded
	unclaimed map[group]int
	// counts numbers equal calls.
	counts map[string]int
	open   map[string]*Entry
	// blind holds the open calls that are Blind, by their base.
	blind map[string][]*Entry
}

// Load reads a journal whose last position is length. An empty one costs no call.
func Load(ctx context.Context, client runnerv1.JournalServiceClient, length int64, m mask.Mask, log Log) (*Journal, error) {
	j := &Journal{
		mask: m, log: log, horizon: length, length: length,
		turns: turnstile{resuming: length > 0, ranked: map[*ticket]bool{}},
		past:  map[string][]Recorded{}, unclaimed: map[group]int{},
		counts: map[string]int{}, open: map[string]*Entry{}, blind: map[string][]*Entry{},
	}
	for after := int64(0); after < length; {
		var page *runnerv1.ReadJournalResponse
		err := rpc.Retry(ctx, func() (err error) {
			page, err = client.ReadJournal(ctx, &runnerv1.ReadJournalRequest{After: after})
			return err
		})
		if err != nil {
			return nil, err
		}
		if len(page.GetRecords()) == 0 {
			break
		}
		for _, stored := range page.GetRecords() {
			j.read(stored)
			after = stored.GetPosition()
		}
	}
	for _, records := range j.past {
		j.unclaimed[groupOf(records[0].GetBegin())]++
	}
	return j, nil
}

func (j *Journal) read(stored *runnerv1.JournalRecord) {
	key, record := stored.GetKey(), new(journalv1.Record)
	if stored.GetFormat() != format || proto.Unmarshal(stored.GetBody(), record) != nil || record.GetKind() == nil {
		record = &journalv1.Record{
			Begin: &journalv1.Begin{}, Kind: &journalv1.Record_Spoiled{Spoiled: "this worker cannot read its record"},
		}
	}
	recorded, past := Recorded{record, stored.GetPosition()}, j.past[key]
	if record.GetBegin() != nil {
		j.past[key] = []Recorded{recorded}
	} else if past != nil && past[0].GetSpoiled() == "" { // What follows an unreadable record is of no use without it.
		j.past[key] = append(past, recorded)
	}
	j.Agents = max(j.Agents, record.GetBegin().GetAgentNumber(), record.GetSubagent().GetAgentNumber())
	j.Checkpoints = max(j.Checkpoints, record.GetCheckpoint().GetNumber())
}

// Resuming reports whether earlier attempts recorded anything.
func (j *Journal) Resuming() bool { return j.horizon > 0 }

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
