package journal

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Recording takes at most half of what a journal may hold, so that no run fails for being recorded.
// Timers give way first, as one that is not recorded costs only its wait.
const (
	maxRecordingBytes   = 256 << 20
	maxRecordingRecords = 500_000
	maxTimerRecords     = 200_000
)

func isEffect(kind string) bool { return kind == Request || kind == Command }

func isChild(kind string) bool { return strings.HasPrefix(kind, "workflows.") }

// HasRoom reports whether something of a kind that the program did not ask to keep may still be recorded.
func (j *Journal) HasRoom(kind string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.bytes < maxRecordingBytes && j.length < maxRecordingRecords && (kind != Timer || j.length < maxTimerRecords)
}

// IfRoom leaves a call that has not ended unrecorded unless there is room for it, and reports whether it is recorded.
func (e *Entry) IfRoom() bool {
	if _, ended := e.Ended(); !ended && !e.journal.HasRoom(e.begin.GetKind()) {
		e.Unrecorded()
	}
	return e.Kept()
}

// isReading reports whether a kind of call has no effect, and costs nothing to make again.
func isReading(kind string) bool { return kind == Timer || kind == Fresh || kind == Usage }

// Start records that the call is about to have its effect.
func (e *Entry) Start(started *journalv1.Started, urgent bool) Stored {
	e.journal.mask.Pass(started)
	if started.GetWrite() {
		e.NoteWrite(started.GetLabel())
	}
	_, stored := e.add(&journalv1.Record{Kind: &journalv1.Record_Started{Started: started}}, runnerv1.Omit_OMIT_UNSPECIFIED, urgent)
	return stored
}

// CutOff reports whether an earlier attempt started the call, and did not see its end.
func (e *Entry) CutOff() bool { return isCutOff(e.past) }

// isCutOff is false for a step that waited for its next try.
func isCutOff(past []Recorded) bool {
	return startOf(past).Record != nil && past[len(past)-1].GetEnd() == nil && past[len(past)-1].GetFailedTry() == nil
}

// FailedTry returns the last of a step's tries that failed in an earlier attempt and had another to follow, or nil.
func (e *Entry) FailedTry() *journalv1.FailedTry {
	for _, record := range slices.Backward(e.past) {
		if failed := record.GetFailedTry(); failed != nil {
			return failed
		}
	}
	return nil
}

// Conclude adds to the record of the call's end.
func (e *Entry) Conclude(outcome *journalv1.Outcome) { e.outcome = outcome }

// Head records the head of a response, within Do, and returns it with its turn.
// It need not be stored by then: without the body, the request counts as cut off.
func (e *Entry) Head(ctx context.Context, head *hostv1.Reply) (*hostv1.Reply, error) {
	position, _ := e.add(&journalv1.Record{Kind: &journalv1.Record_Head{Head: head}}, runnerv1.Omit_OMIT_UNSPECIFIED, false)
	return e.answer(ctx, e.positionOr(position), unranked, new(journalv1.End))
}

// RecordedHead returns the recorded head of a response with its turn, or nil if the whole came at once.
func (e *Entry) RecordedHead(ctx context.Context) (*hostv1.Reply, error) {
	end, _ := e.Ended()
	for _, record := range e.past {
		if head := record.GetHead(); head != nil {
			return e.answer(ctx, record.Position, rankOf(end.Position), &journalv1.End{Reply: head})
		}
	}
	return nil, nil
}

// Again executes a finished call where it started, and answers where it ended. It records nothing.
func (e *Entry) Again(ctx context.Context, execute func(context.Context) (*hostv1.Reply, error)) (*hostv1.Reply, error) {
	end, _ := e.Ended()
	if err := e.At(ctx, e.past[0].Position, end.Position, func() error { return nil }); err != nil {
		return nil, err
	}
	reply, err := execute(ctx)
	if err != nil {
		return nil, err
	}
	return e.answer(ctx, end.Position, unranked, &journalv1.End{Reply: reply, Floor: end.GetEnd().GetFloor()})
}

// Displaced names the first recorded write of the call's kind and scope that no call has matched, if there is one.
func (e *Entry) Displaced() (label string, found bool) {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	writes := e.journal.writes[groupOf(e.begin)]
	if len(writes) == 0 {
		return "", false
	}
	first := slices.MinFunc(slices.Collect(maps.Values(writes)), byPosition)
	return first.GetStarted().GetLabel(), true
}

// Dismiss says that a person has let the program go on without the writes that Displaced finds.
func (e *Entry) Dismiss() {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	delete(e.journal.writes, groupOf(e.begin))
}

func byPosition(a, b Recorded) int { return cmp.Compare(a.Position, b.Position) }

// Doubts returns the starts of the calls that may not simply run again: those that
// were cut off, and the finished writes whose answers are lost. Ask before any call is opened.
func (j *Journal) Doubts() (cutOff, lost []Recorded) {
	for _, past := range j.past {
		started, last := startOf(past), past[len(past)-1]
		switch {
		case kindOf(past) == KindTimedWrite && isUnfinished(past):
			cutOff = append(cutOff, started)
		case !isEffect(past[0].GetBegin().GetKind()) && past[0].GetBegin().GetKind() != Step:
		case isCutOff(past) && started.GetStarted().GetAsks():
			cutOff = append(cutOff, started)
		case last.GetEnd() != nil && last.Lost && started.GetStarted().GetWrite():
			lost = append(lost, started)
		}
	}
	slices.SortFunc(cutOff, byPosition)
	slices.SortFunc(lost, byPosition)
	return cutOff, lost
}

// FiredTimers returns the IDs of the timers that are recorded. Ask before any call is opened.
func (j *Journal) FiredTimers() (ids []string) {
	for _, past := range j.past {
		if id := past[0].GetEnd().GetOutcome().GetTimer(); id != "" {
			ids = append(ids, id)
		}
	}
	return ids
}

// PredatesRecording reports whether the journal has calls, and all are from a
// release that recorded no requests and commands. Ask before any call is opened.
func (j *Journal) PredatesRecording() bool {
	for _, past := range j.past {
		if past[0].GetBegin().GetOwner() != "" {
			return false
		}
	}
	return len(j.past) > 0
}

// ownerOf returns the scope of the step or the tool call that a scope lies in,
// which is all but the branches of parallel(). Only those hold a dot.
func ownerOf(scope string) string {
	if dot := strings.IndexByte(scope, '.'); dot >= 0 {
		scope = scope[:max(0, strings.LastIndexByte(scope[:dot], '/'))]
	}
	return Hash(scope)
}

// OnlyWaited reports whether the tool call with a scope was cut off in calls that
// go on where they were, or that a person has been asked about.
func (j *Journal) OnlyWaited(scope string) bool {
	kinds := j.cutOffIn[ownerOf(scope)]
	return len(kinds) > 0 && !slices.Contains(kinds, Step) && !slices.Contains(kinds, Command)
}

// HasCallsIn reports whether an earlier attempt recorded any call within the tool call that has a scope.
func (j *Journal) HasCallsIn(scope string) bool {
	_, found := j.cutOffIn[ownerOf(scope)]
	return found
}
