package journal

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/pauses"
)

// Config is what an attempt's journal needs.
type Config struct {
	Client runnerv1.JournalServiceClient
	// Length is the journal's last position.
	Length int64
	Mask   mask.Mask
	Log    Log
	// Key returns the key of the encrypted parts. It is called once, if there are any.
	Key func() ([]byte, error)
	// Secrets are the run's, by name.
	Secrets map[string]string
	// RunID names the run. Retry says that a person has retried it,
	// and Retries counts the times that its descriptor has since.
	RunID   string
	Retry   bool
	Retries uint32
	// MaxAttempts is the descriptor's, and 0 if it is not known.
	MaxAttempts uint32
	// Repeatable, if set, reports whether the descriptor lets what goes to a host happen twice.
	Repeatable func(host string, port uint16) bool
}

// keyed is a record with the key of its entry.
type keyed struct {
	Recorded
	key string
}

// Load reads a journal. An empty one costs no call.
func Load(ctx context.Context, c Config) (*Journal, error) {
	j := &Journal{
		mask: c.Mask, log: c.Log, sealer: newSealer(c), horizon: c.Length, length: c.Length,
		turns: turnstile{resuming: c.Length > 0, clock: pauses.Of(ctx)},
		past:  map[string][]Recorded{}, unclaimed: map[group]int{},
		writes: map[group]map[string]Recorded{}, cutOffIn: map[string][]string{}, nextResponse: map[string]string{},
		redone: map[string]bool{}, counts: map[string]int{}, open: map[string]*Entry{}, blind: map[string][]*Entry{},
		accepted: map[int64]bool{}, waived: map[int64]bool{}, repeatable: c.Repeatable,
	}
	if j.repeatable == nil {
		j.repeatable = func(string, uint16) bool { return false }
	}
	records, err := j.fetch(ctx, c.Client)
	if err != nil {
		return nil, err
	}
	all := records
	records = j.passForks(records)
	if c.Retry {
		records = j.inherit(records, retry{name: c.RunID, byPerson: true})
	}
	for n := range c.Retries {
		// A retry whose attempts all crashed before they recorded anything has left no border.
		name := fmt.Sprint(c.RunID, " ", n+1)
		if n+1 == c.Retries || borderOf(records, name) >= 0 {
			records = j.inherit(records, retry{name: name, isLast: n+2 == c.MaxAttempts})
		}
	}
	j.index(records)
	j.survey()
	j.loadReplaced()
	j.loadStanding()
	if j.numbers == nil { // A retry numbers equal calls anew.
		j.linkResponses(all)
	}
	return j, nil
}

func (j *Journal) fetch(ctx context.Context, client runnerv1.JournalServiceClient) (records []keyed, err error) {
	for after := int64(0); after < j.horizon; {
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
			record, err := j.decode(stored)
			if err != nil {
				return nil, err
			}
			records, after = append(records, keyed{record, stored.GetKey()}), stored.GetPosition()
		}
	}
	return records, nil
}

func (j *Journal) decode(stored *runnerv1.JournalRecord) (r Recorded, err error) {
	r = Recorded{Record: new(journalv1.Record), Position: stored.GetPosition()}
	if stored.GetFormat() != format || proto.Unmarshal(stored.GetBody(), r.Record) != nil || r.GetKind() == nil {
		r.Record = &journalv1.Record{
			Begin: &journalv1.Begin{}, Kind: &journalv1.Record_Spoiled{Spoiled: "this worker cannot read its record"},
		}
	}
	j.bytes += int64(len(stored.GetBody()) + len(stored.GetSealed()))
	j.Agents = max(j.Agents, r.GetBegin().GetAgentNumber(), r.GetSubagent().GetAgentNumber())
	j.Checkpoints = max(j.Checkpoints, r.GetCheckpoint().GetNumber())
	if r.GetSealed() {
		r.Lost, err = j.unseal(stored, r.Record)
	}
	return r, err
}

// index sorts records into their entries.
func (j *Journal) index(records []keyed) {
	for _, r := range records {
		past := j.past[r.key]
		if r.GetBegin() != nil {
			j.past[r.key] = []Recorded{r.Recorded}
		} else if past != nil && past[0].GetSpoiled() == "" { // What follows an unreadable record is of no use without it.
			if endOf(past) != nil { // An earlier retry went on from before this failure.
				past = past[:len(past)-1]
			}
			j.past[r.key] = append(past, r.Recorded)
		}
	}
}

// survey notes what calls will ask about the entries that are not their own.
func (j *Journal) survey() {
	// A person has already been asked about the writes before these positions.
	dismissed := map[group]int64{}
	for _, past := range j.past {
		if started := startOf(past); started.GetStarted().GetDiverged() {
			similar := groupOf(past[0].GetBegin())
			dismissed[similar] = max(dismissed[similar], started.Position)
		}
	}
	for key, past := range j.past {
		begin, started, end := past[0].GetBegin(), startOf(past), past[len(past)-1].GetEnd()
		similar := groupOf(begin)
		j.unclaimed[similar]++
		cutOff := j.cutOffIn[begin.GetOwner()]
		if past[len(past)-1].GetFailedTry() != nil {
			cutOff = append(cutOff, kindBackoff)
		} else if end == nil {
			cutOff = append(cutOff, begin.GetKind())
		}
		j.cutOffIn[begin.GetOwner()] = cutOff
		isWrite := end != nil && isEffect(begin.GetKind()) && started.GetStarted().GetWrite() && !end.GetOutcome().GetAgain()
		if isWrite && !j.waived[past[0].Position] && started.Position > j.inherited && started.Position >= dismissed[similar] {
			if j.writes[similar] == nil {
				j.writes[similar] = map[string]Recorded{}
			}
			j.writes[similar][key] = started
		}
	}
}

func kindOf(past []Recorded) string { return past[0].GetBegin().GetKind() }

func lastOf(past []Recorded) Recorded { return past[len(past)-1] }

// endOf is nil for a call that has not ended.
func endOf(past []Recorded) *journalv1.End { return lastOf(past).GetEnd() }

// threw reports whether the program got an error for a call.
func threw(past []Recorded) bool {
	reply := endOf(past).GetReply()
	return reply.GetError() != nil || reply.GetThrownJson() != ""
}

// startOf returns the last record of an entry's start, whose Record is nil if there is none.
func startOf(past []Recorded) Recorded {
	for _, record := range slices.Backward(past) {
		if record.GetStarted() != nil {
			return record
		}
	}
	return Recorded{}
}
