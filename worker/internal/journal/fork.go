package journal

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
)

// These kinds of entry are package facts'.
const (
	kindTool  = "tool"
	kindFiles = "files"
)

// passForks indexes the records up to the last border of a fork, and returns the rest.
//
// A fork's journal is another run's as it stood at the point, which may itself have been a retry or a
// fork. So each border on the way does again what it did in its own run, in every attempt alike.
func (j *Journal) passForks(records []keyed) (rest []keyed) {
	last := len(records) - 1
	for last >= 0 && records[last].GetBorder().GetFork() == nil {
		last--
	}
	rest = records[:last+1]
	for _, r := range records[:last+1] {
		if earlier := r.GetBorder().GetRetry(); earlier != nil {
			rest = j.inherit(rest, retry{name: earlier.GetName(), byPerson: earlier.GetByPerson(), isLast: earlier.GetIsLast()})
		} else if fork := r.GetBorder().GetFork(); fork != nil {
			border := slices.IndexFunc(rest, func(other keyed) bool { return other.Position == r.Position })
			j.index(rest[:border])
			j.cutAt(fork, r.Position)
			rest = rest[border+1:]
		}
	}
	if last >= 0 {
		j.keepAgents(records[:last], records[last].GetBorder().GetFork())
	}
	return records[last+1:]
}

// cutAt has what was under way at a fork's point begin anew. It was not cut off, and a person has been shown what that repeats.
func (j *Journal) cutAt(fork *journalv1.ForkBorder, position int64) {
	j.forked, j.retried, j.recoveries = position, 0, nil
	if fork.GetOtherCode() { // The person has asked for what differs. In the same code, a write that differs is a doubt.
		j.inherited = position
	}
	for key, past := range j.past {
		switch kind := kindOf(past); {
		case kind == KindUnrecorded, kind == KindTimedWrite:
			delete(j.past, key)
		case (isEffect(kind) || kind == Step) && endOf(past) == nil:
			delete(j.past, key)
			j.redone[key] = true
		case kind == KindTape: // An IV that was drawn before the point must not encrypt other data after it.
			j.past[key] = slices.DeleteFunc(past, func(r Recorded) bool { return r.Position > fork.GetCut() && r.GetTape().GetEncrypted() == nil })
		case kind == kindFiles: // The fork has the files of the checkpoint, and not those of any save since.
			j.past[key] = slices.DeleteFunc(past, func(r Recorded) bool { return r.GetCheckpoint() == nil })
		case kind == kindTool && !hasOutcomeFact(past):
			withoutStarts(past)
		}
		if len(j.past[key]) == 0 {
			delete(j.past, key)
		}
	}
}

// withoutStarts keeps the steps and the answers of a declarative tool, but not that it was running.
func withoutStarts(past []Recorded) {
	for i, r := range past {
		if strings.HasPrefix(r.GetFactJson(), `{"started":`) {
			past[i].Record = &journalv1.Record{Begin: r.GetBegin(), Kind: &journalv1.Record_FactJson{FactJson: "{}"}}
		}
	}
}

// BeforeFork reports whether a record is one that the run took from another when it was forked.
func (j *Journal) BeforeFork(r Recorded) bool { return r.Position < j.forked }

// border describes a retry for the forks of its run.
func (r retry) border() *journalv1.Border {
	return &journalv1.Border{Kind: &journalv1.Border_Retry{Retry: &journalv1.RetryBorder{Name: r.name, ByPerson: r.byPerson, IsLast: r.isLast}}}
}

// NamePoint makes an entry from Named a point that a fork can start from. Call it before its first record.
func (e *Entry) NamePoint(name string) {
	e.describe(func(b *journalv1.Begin) {
		b.Name, b.MadeAfter = e.journal.mask.Text(name), proto.Int64(e.journal.length)
	})
}

// PartOf says that an entry from Named belongs to an agent's. Call it before its first record.
func (e *Entry) PartOf(agent *Entry) {
	e.describe(func(b *journalv1.Begin) { b.AgentEntry, b.MadeAfter = agent.key, proto.Int64(e.journal.length) })
}

// NoteWritingTools names those of an agent's tools whose calls a fork lists as writes. Call it before its first record.
func (e *Entry) NoteWritingTools(names []string) {
	e.describe(func(b *journalv1.Begin) {
		for _, name := range names {
			b.WritingTools = append(b.WritingTools, e.journal.mask.Text(name))
		}
	})
}

func (e *Entry) describe(change func(*journalv1.Begin)) {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	if !e.begun {
		change(e.begin)
	}
}
