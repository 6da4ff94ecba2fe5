package fork

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// maxWrites is how many different writes a plan lists.
const maxWrites = 100

// AllReplies stands for the whole of an agent's transcript.
const AllReplies = math.MaxInt

// Plan says what a fork takes of a journal, and what it would repeat.
type Plan struct {
	*runnerv1.ForkPlan
	// Cut is the last position that it takes.
	Cut int64
	// Without holds the keys of the entries that it leaves out even before the cut.
	Without []string
	// Only holds the keys of all that it takes into another environment.
	Only []string
	// Tape is the key of an entry that it takes whole. Its later records say
	// which IVs from before the cut were used, and so must not be used again.
	Tape string
	// Replies says, by their numbers, how much of the agents' transcripts it keeps.
	Replies map[uint32]int
}

// Plan plans a fork from a point of the run with an ID, in its own environment or another.
func (r *Recording) Plan(runID, from string, otherEnvironment bool) (*Plan, error) {
	entries := r.inOrder()
	points := r.points(entries)
	start, call, err := find(points, runID, from)
	if err != nil {
		return nil, err
	}
	p := &Plan{ForkPlan: &runnerv1.ForkPlan{Point: start.shown.GetName(), OtherEnvironment: otherEnvironment}, Cut: start.madeAfter, Replies: map[uint32]int{}}
	if call > 1 && otherEnvironment {
		return nil, fault.New(fault.Validation, "a fork into another environment cannot start within an agent, whose tools' results stay in their own").
			WithHint("start from %q", p.GetPoint())
	} else if call > 1 {
		p.Point, p.Cut = fmt.Sprint(p.GetPoint(), ":", call), start.modelCalls()[call-1]
	}
	// taken holds, for each entry, the last position of it that the fork has.
	taken := map[*entry]int64{}
	for _, e := range entries {
		switch {
		case e.first > p.Cut:
		case call <= 1 && r.liesIn(e, start.entry): // An earlier try made it, and must not answer for this one.
			p.Without = append(p.Without, e.key)
		case !otherEnvironment:
			if taken[e] = p.Cut; e.GetKind() == kindTape {
				p.Tape = e.key
			}
		case e.crossesEnvironments(p.Cut):
			taken[e], p.Only = p.Cut, append(p.Only, e.key)
		}
	}
	names := map[*entry]string{}
	for _, point := range points {
		if names[point.entry] = point.shown.GetName(); point.endedBy(taken[point.entry]) {
			p.KeptPoints++
		}
		p.keepTranscripts(point.entry, taken[point.entry])
	}
	p.listWrites(r.repeated(entries, taken, names))
	return p, nil
}

func (r *Recording) liesIn(e, outer *entry) bool {
	for e != nil && e != outer {
		e = r.enclosing(e)
	}
	return e == outer
}

// crossesEnvironments reports whether a call holds nothing that its environment gave, but for its
// arguments. Those are its key, so the fork meets it only if it has come to the same by itself.
func (e *entry) crossesEnvironments(cut int64) bool {
	return e.endedBy(cut) && !e.failed && (e.GetKind() == kindSleep || e.GetKind() == kindAgent && !e.usesTools)
}

func (p *Plan) keepTranscripts(e *entry, taken int64) {
	for _, a := range e.agents {
		kept, _ := slices.BinarySearch(a.replies, taken+1)
		if e.endedBy(taken) {
			kept = AllReplies
		}
		if kept > 0 {
			p.Replies[a.number] = kept
		}
	}
}

// repeated returns the writes that a fork does not have the outcome of.
func (r *Recording) repeated(entries []*entry, taken map[*entry]int64, names map[*entry]string) (writes []write) {
	for _, e := range entries {
		caller := e
		if e.GetKind() == kindWrote {
			// This note of an agent's first write is all that there is of one which is not recorded, or which an older worker ran.
			if caller = r.entries[e.GetAgentEntry()]; caller != nil && !caller.again {
				continue
			}
		}
		for _, w := range e.writes {
			// A call within a finished step is not made again, as the step is not.
			if w.held || w.end != 0 && w.end <= taken[e] || r.finished(e, taken) {
				continue
			}
			again := *w
			if e.GetKind() == kindAgent || e.GetKind() == kindWrote {
				again.label += " by " + cmp.Or(names[caller], "an agent")
			}
			writes = append(writes, again)
		}
	}
	slices.SortStableFunc(writes, func(a, b write) int { return cmp.Compare(a.began, b.began) })
	return writes
}

// finished reports whether the fork has the outcome of a call, or of a step around it.
func (r *Recording) finished(e *entry, taken map[*entry]int64) bool {
	if e.GetKind() == kindWrote && r.entries[e.GetAgentEntry()] != nil {
		e = r.entries[e.GetAgentEntry()]
	}
	for outer := e; outer != nil; outer = r.enclosing(outer) {
		if (outer == e || outer.GetKind() == kindStep) && outer.endedBy(taken[outer]) {
			return true
		}
	}
	return false
}

func (p *Plan) listWrites(writes []write) {
	type same struct {
		label  string
		before bool
	}
	listed := map[same]*runnerv1.ForkWrite{}
	for _, w := range writes {
		p.WriteCount++
		id := same{w.label, w.began <= p.Cut}
		if listed[id] == nil && len(listed) < maxWrites {
			listed[id] = &runnerv1.ForkWrite{Label: fmt.Sprintf("%.500s", w.label), BeforePoint: id.before}
			p.Writes = append(p.Writes, listed[id])
		}
		if shown := listed[id]; shown != nil {
			shown.Count++
		}
	}
}

// Border returns the record that follows what the fork has taken, and tells every later attempt where that was cut.
func (p *Plan) Border(position int64) (*runnerv1.JournalRecord, error) {
	body, err := proto.Marshal(&journalv1.Record{
		Begin: &journalv1.Begin{Kind: kindFork}, Kind: &journalv1.Record_Value{},
		Border: &journalv1.Border{Kind: &journalv1.Border_Fork{Fork: &journalv1.ForkBorder{Cut: p.Cut, OtherCode: p.GetOtherVersion() != 0}}},
	})
	return &runnerv1.JournalRecord{Position: position, Key: fmt.Sprint(kindFork, position), Format: format, Body: body}, err
}
