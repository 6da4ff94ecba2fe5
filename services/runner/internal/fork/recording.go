// Package fork finds the points in a run's journal, and plans what a fork from
// one of them keeps and repeats. It does no I/O.
//
// A fork's journal is the recorded one as it stood when the point began, so the
// worker resumes it as it would after a restart. This package reads only the
// parts of records that are not encrypted, which hold no secret.
package fork

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// format is that of the records which this package reads and writes.
const format = 1

// The worker's kinds of entry. They are part of the entries' keys, and so never change.
const (
	kindStep       = "step"
	kindAgent      = "agent"
	kindQuestion   = "humanInput"
	kindSleep      = "sleep"
	kindTape       = "tape"
	kindUnrecorded = "unrecorded"
	kindWrote      = "wrote"
	kindFork       = "fork"
	// A declarative workflow has these.
	kindTurn  = "turn"
	kindModel = "model"
	kindTool  = "tool"
)

// Recording is an outline of a journal. The zero value is an empty one.
type Recording struct {
	// entries holds the last execution of each call, by its key.
	entries map[string]*entry
}

// entry is what matters here of one call. Its numbers are positions in the journal.
type entry struct {
	key string
	*journalv1.Begin
	// first is the key's first record, in any execution, and began that of this one.
	first, began int64
	// madeAfter is the last record before the call.
	madeAfter int64
	// steered is, for a declarative agent's model call, the last of the messages from people that its entry begins with.
	steered int64
	// replied says that it holds a reply.
	replied bool
	// end is 0 for a call that did not end.
	end int64
	// resumable says that it failed where it could go on from.
	failed, resumable bool
	// again says that every attempt makes it again.
	again bool
	// agents holds an agent under "", and its subagents under the calls that started them.
	agents map[string]*agent
	writes []*write
	// underWay holds the writes of tools that have no result yet.
	underWay map[toolCall]*write
	// checkpoints holds those that differ from the one before in their problem.
	checkpoints []checkpoint
}

type checkpoint struct {
	position int64
	// problem is empty for one that was stored.
	problem string
}

type agent struct {
	number uint32
	// asked holds, for each model call, the last record before it, and replies the record of its reply.
	asked, replies []int64
}

type toolCall struct{ within, id string }

// write is something that may have changed the outside.
type write struct {
	label string
	began int64
	// end is set for a tool's call once it has a result, and held while it has not started.
	end  int64
	held bool
}

// Add takes the journal's next record. One that it cannot read makes its call run again, as in a worker.
func (r *Recording) Add(stored *runnerv1.JournalRecord) {
	record, key, position := new(journalv1.Record), stored.GetKey(), stored.GetPosition()
	e := r.entries[key]
	if stored.GetFormat() != format || proto.Unmarshal(stored.GetBody(), record) != nil {
		if e != nil {
			e.again = true
		}
		return
	}
	if begin := record.GetBegin(); begin != nil {
		e = r.begin(key, begin, position)
	}
	if e != nil {
		e.add(record, position)
	}
}

// begin voids any earlier execution of the call.
func (r *Recording) begin(key string, begin *journalv1.Begin, position int64) *entry {
	begin.Instructions = nil // They are large, and of no use here.
	e := &entry{key: key, Begin: begin, first: position, began: position, madeAfter: position - 1}
	if begin.MadeAfter != nil {
		e.madeAfter = min(begin.GetMadeAfter(), e.madeAfter)
	}
	if earlier := r.entries[key]; earlier != nil {
		e.first = earlier.first
	}
	switch kind := begin.GetKind(); {
	case kind == kindAgent, kind == kindTurn:
		e.agents = map[string]*agent{"": {number: begin.GetAgentNumber()}}
	case strings.HasPrefix(kind, "workflows."):
		e.writes = []*write{{label: cmp.Or(begin.GetLabel(), kind+"()"), began: e.madeAfter + 1}}
	}
	if r.entries == nil {
		r.entries = map[string]*entry{}
	}
	r.entries[key] = e
	return e
}

func (e *entry) add(record *journalv1.Record, position int64) {
	if e.GetKind() != kindTurn && e.GetKind() != kindModel && e.GetKind() != kindTool {
		e.end, e.failed, e.resumable = 0, false, false // A retry may have gone on from before a failure.
	}
	if c := record.GetCheckpoint(); c != nil && c.GetProblem() != e.filesProblem(position) {
		e.checkpoints = append(e.checkpoints, checkpoint{position, c.GetProblem()})
	}
	call := toolCall{within: record.GetWithin()}
	switch kind := record.GetKind().(type) {
	case *journalv1.Record_End:
		reply, outcome := kind.End.GetReply(), kind.End.GetOutcome()
		e.end, e.failed, e.resumable = position, reply.GetError() != nil || reply.GetThrownJson() != "", kind.End.GetResumable()
		e.again = outcome.GetAgain() || outcome.GetTooLarge()
	case *journalv1.Record_Spoiled:
		e.again = true
	case *journalv1.Record_Started:
		// A step's tries are one write, and so are the notes that each attempt makes of an unrecorded effect.
		label := kind.Started.GetLabel()
		isWrite := kind.Started.GetWrite() || e.GetKind() == kindUnrecorded || e.GetKind() == kindWrote
		if isWrite && !slices.ContainsFunc(e.writes, func(w *write) bool { return w.label == label }) {
			e.writes = append(e.writes, &write{label: label, began: position})
		}
	case *journalv1.Record_Subagent:
		if e.agents != nil {
			e.agents[call.within] = &agent{number: kind.Subagent.GetAgentNumber()}
		}
	case *journalv1.Record_Message:
		e.addMessage(call.within, kind.Message, position)
	case *journalv1.Record_Held, *journalv1.Record_Released:
		call.id = record.GetHeld() + record.GetReleased()
		if w := e.underWay[call]; w != nil {
			w.held = record.GetHeld() != ""
		}
	case *journalv1.Record_Results:
		for _, result := range kind.Results.GetResults() {
			call.id = result.GetCallId()
			if w := e.underWay[call]; w != nil {
				w.end = position
				delete(e.underWay, call)
			}
		}
	case *journalv1.Record_FactJson:
		e.addFact(kind.FactJson, position)
	}
}

func (e *entry) addMessage(within string, message *agentloopv1.Message, position int64) {
	e.replied = e.replied || message.GetRole() == agentloopv1.Role_ROLE_ASSISTANT
	if message.GetSteeringId() != "" && !e.replied {
		e.steered = position
	}
	a := e.agents[within]
	if a == nil || message.GetRole() != agentloopv1.Role_ROLE_ASSISTANT {
		return
	}
	a.asked, a.replies = append(a.asked, position-1), append(a.replies, position)
	for _, block := range message.GetBlocks() {
		call := block.GetToolCall()
		if call == nil || !slices.Contains(e.GetWritingTools(), call.GetName()) {
			continue
		}
		if e.underWay == nil {
			e.underWay = map[toolCall]*write{}
		}
		w := &write{label: "a call of " + call.GetName(), began: position}
		e.writes, e.underWay[toolCall{within, call.GetId()}] = append(e.writes, w), w
	}
}

// addFact reads the few fields that matter here of a declarative workflow's fact.
func (e *entry) addFact(text string, position int64) {
	var fact struct {
		Write   string
		Outcome *struct {
			Error  *struct{}
			Denied string
		}
	}
	_ = json.Unmarshal([]byte(text), &fact) // What cannot be read says nothing.
	if fact.Write != "" && len(e.writes) == 0 {
		e.writes = []*write{{label: fact.Write, began: position}}
	}
	if o := fact.Outcome; o != nil {
		e.end, e.failed = position, o.Error != nil || o.Denied != ""
	}
}

// inOrder returns the entries in the order of their calls, with each model call of a declarative agent counted to it.
func (r *Recording) inOrder() []*entry {
	all := make([]*entry, 0, len(r.entries))
	for _, e := range r.entries {
		if all = append(all, e); e.GetKind() == kindTurn {
			e.agents[""].asked, e.agents[""].replies = nil, nil
		}
	}
	slices.SortFunc(all, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.madeAfter, b.madeAfter), cmp.Compare(a.GetOrder(), b.GetOrder()), cmp.Compare(a.began, b.began))
	})
	for _, e := range all {
		if turn := r.entries[e.GetAgentEntry()]; e.GetKind() == kindModel && turn != nil && turn.GetKind() == kindTurn && e.end != 0 {
			a := turn.agents[""]
			a.asked, a.replies = append(a.asked, max(e.madeAfter, e.steered)), append(a.replies, e.end)
		}
	}
	return all
}

// enclosing returns the step or the agent that a call was made in, or nil.
func (r *Recording) enclosing(e *entry) *entry {
	key, _, _ := strings.Cut(e.GetPath(), "/")
	// A program names its own scopes, so only a call that came first is believed.
	if outer := r.entries[key]; outer != nil && outer.first < e.first {
		return outer
	}
	return nil
}

// endedBy reports whether a journal that ends at a position answers the call.
func (e *entry) endedBy(position int64) bool { return e.end != 0 && e.end <= position && !e.again }

// filesProblem says why the call's last checkpoint up to a position was not stored, if it was not.
func (e *entry) filesProblem(position int64) string {
	for _, c := range slices.Backward(e.checkpoints) {
		if c.position <= position {
			return c.problem
		}
	}
	return ""
}
