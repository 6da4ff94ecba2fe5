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

// maxLaterAgents keeps the border small. An agent that it leaves out may at worst cost a question.
const maxLaterAgents = 10_000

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
	// laterAgents holds the keys of the agents that it takes nothing of.
	laterAgents []string
}

// Plan plans a fork from a point of the run with an ID, in its own environment or another. otherVersion is 0 for the run's own.
func (r *Recording) Plan(runID, from string, otherEnvironment bool, otherVersion uint32) (*Plan, error) {
	entries := r.inOrder()
	points := r.points(entries)
	start, call, err := find(points, runID, from)
	if err != nil {
		return nil, err
	}
	p := &Plan{
		ForkPlan: &runnerv1.ForkPlan{Point: start.shown.GetName(), OtherEnvironment: otherEnvironment, OtherVersion: otherVersion},
		Cut:      start.madeAfter, Replies: map[uint32]int{},
	}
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
		case e.GetKind() == kindSleep && e.endedBy(p.Cut) && !e.failed: // Any other call may hold what its environment gave.
			taken[e], p.Only = p.Cut, append(p.Only, e.key)
		}
		if e.GetKind() == kindAgent && taken[e] == 0 && len(p.laterAgents) < maxLaterAgents {
			p.laterAgents = append(p.laterAgents, e.key)
		}
	}
	names := map[*entry]string{}
	for _, point := range points {
		if names[point.entry] = point.shown.GetName(); point.endedBy(taken[point.entry]) {
			p.KeptPoints++
		}
		p.keepTranscripts(point.entry, taken[point.entry])
	}
	repeated, kept := r.writes(entries, taken, names)
	p.listWrites(repeated, false)
	if otherVersion != 0 {
		p.listWrites(kept, true)
	}
	p.FilesNotKept = r.filesNotKept(entries, taken, names)
	return p, nil
}

// filesNotKept names the first calls whose files a fork would restore, had they been stored.
func (r *Recording) filesNotKept(entries []*entry, taken map[*entry]int64, names map[*entry]string) (calls []string) {
	for _, e := range entries {
		problem, outer := e.filesProblem(taken[e]), r.enclosing(e)
		if problem == "" || outer != nil && outer.GetKind() == kindStep && r.finished(outer, taken) {
			continue
		}
		name := names[e]
		if name == "" && len(e.writes) > 0 {
			name = e.writes[0].label
		}
		if calls = append(calls, fmt.Sprintf("%.200s: %.500s", cmp.Or(name, "a call"), problem)); len(calls) == maxNamed {
			break
		}
	}
	return calls
}

func (r *Recording) liesIn(e, outer *entry) bool {
	for e != nil && e != outer {
		e = r.enclosing(e)
	}
	return e == outer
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

// writes returns those that a fork does not have the outcome of, and those that it has.
func (r *Recording) writes(entries []*entry, taken map[*entry]int64, names map[*entry]string) (repeated, kept []write) {
	for _, e := range entries {
		caller := e
		if e.GetKind() == kindWrote {
			// This note of an agent's first write is all that there is of one which is not recorded, or which an older worker ran.
			if caller = r.entries[e.GetAgentEntry()]; caller != nil && !caller.again {
				continue
			}
		}
		for _, w := range e.writes {
			if w.held {
				continue
			}
			again := *w
			if e.GetKind() == kindAgent || e.GetKind() == kindWrote {
				again.label += " by " + cmp.Or(names[caller], "an agent")
			}
			// A call within a finished step is not made again, as the step is not.
			if w.end != 0 && w.end <= taken[e] || r.finished(e, taken) {
				kept = append(kept, again)
			} else {
				repeated = append(repeated, again)
			}
		}
	}
	return repeated, kept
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

func (p *Plan) listWrites(writes []write, ifCodeDiffers bool) {
	slices.SortStableFunc(writes, func(a, b write) int { return cmp.Compare(a.began, b.began) })
	type same struct {
		label  string
		before bool
	}
	listed := map[same]*runnerv1.ForkWrite{}
	for _, w := range writes {
		p.WriteCount++
		id := same{w.label, w.began <= p.Cut && !ifCodeDiffers}
		if listed[id] == nil && len(p.Writes) < maxWrites {
			listed[id] = &runnerv1.ForkWrite{Label: fmt.Sprintf("%.500s", w.label), BeforePoint: id.before, IfCodeDiffers: ifCodeDiffers}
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
		Border: &journalv1.Border{Kind: &journalv1.Border_Fork{Fork: &journalv1.ForkBorder{
			Cut: p.Cut, OtherCode: p.GetOtherVersion() != 0, LaterAgents: p.laterAgents,
		}}},
	})
	return &runnerv1.JournalRecord{Position: position, Key: fmt.Sprint(kindFork, position), Format: format, Body: body}, err
}
