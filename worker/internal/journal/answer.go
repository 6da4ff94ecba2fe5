package journal

import (
	"cmp"
	"context"
	"slices"
	"time"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/failure"
)

// stillTimeout bounds the wait for a program that does not go quiet.
const stillTimeout = 500 * time.Millisecond

// transient are the failures that say nothing of the call itself, and are not recorded.
var transient = []string{fault.Unavailable, fault.Internal, fault.AttemptEnded, fault.Unauthorized}

// Ended returns the record of the call's outcome, if an earlier attempt got one.
func (e *Entry) Ended() (Recorded, bool) {
	if len(e.past) == 0 {
		return Recorded{}, false
	}
	last := e.past[len(e.past)-1]
	return last, last.GetEnd() != nil
}

// Do returns the call's recorded outcome, or else executes it and records that.
// A failure comes back within the reply, unless it was not recorded.
//
// The reply has its turn, and the program hears no later one before it: it must
// be sent, unless ctx has ended.
func (e *Entry) Do(ctx context.Context, execute func(context.Context) (*hostv1.Reply, error)) (*hostv1.Reply, error) {
	defer e.Close()
	if last, ended := e.Ended(); ended {
		return e.answer(ctx, last.Position, unranked, last.GetEnd())
	}
	if e.journal.Resuming() {
		// The recorded calls go first, so that this one finds their files in place.
		if e.ticket.exempt {
			e.journal.turns.catchUp(ctx, &e.ticket, rankOf(e.journal.horizon)+1)
		}
		if err := e.journal.turns.take(ctx, &e.ticket, rankOf(e.journal.horizon)+1); err != nil {
			return nil, err
		}
		e.journal.turns.leave(&e.ticket, unranked)
		e.explain()
		e.journal.mu.Lock()
		e.journal.live = e.journal.live || !isReading(e.begin.GetKind())
		e.journal.caughtUpAt = cmp.Or(e.journal.caughtUpAt, time.Now())
		e.journal.mu.Unlock()
	}
	if offline := e.journal.offline; offline != nil && !isReading(e.begin.GetKind()) {
		return nil, offline.hold(ctx, e)
	}
	reply, err := execute(ctx)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		if slices.Contains(transient, fault.From(err).Code) {
			e.raiseFloor(e.floor)
			return nil, err
		}
		reply = &hostv1.Reply{Kind: &hostv1.Reply_Error{Error: failure.Proto(err)}}
	}
	failed := reply.GetError() != nil || reply.GetThrownJson() != ""
	if failed {
		e.journal.mask.Pass(reply) // So that the program gets the same in every attempt.
	}
	e.journal.mu.Lock()
	end := &journalv1.End{Reply: reply, Floor: max(e.floor, e.journal.floor), Outcome: e.outcome, Resumable: failed && e.resumable}
	e.journal.mu.Unlock()
	// Whatever follows from an answer is stored after it, so one that costs nothing to get again need not wait.
	urgent := !isReading(e.begin.GetKind()) && (e.begin.GetKind() != Request || !e.outcome.GetAgain())
	kept := end
	if e.outcome.GetAgain() || e.outcome.GetTooLarge() {
		kept = &journalv1.End{Floor: end.GetFloor(), Outcome: e.outcome}
	}
	position, stored := e.add(&journalv1.Record{Kind: &journalv1.Record_End{End: kept}, Checkpoint: e.checkpoint}, runnerv1.Omit_OMIT_UNSPECIFIED, urgent)
	if urgent {
		if err := stored(ctx); err != nil {
			return nil, err
		}
	}
	return e.answer(ctx, e.positionOr(position), unranked, end)
}

// positionOr has an answer that is not recorded, and so has the position 0, follow all those that are.
func (e *Entry) positionOr(position int64) int64 {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	return cmp.Or(position, e.journal.length+1)
}

// answer waits for the turn of the outcome at a position, and returns its reply. The call then has the rank next.
func (e *Entry) answer(ctx context.Context, position, next int64, end *journalv1.End) (*hostv1.Reply, error) {
	if err := e.journal.turns.take(ctx, &e.ticket, rankOf(position)); err != nil {
		return nil, err
	}
	e.raiseFloor(end.GetFloor())
	reply := &hostv1.Reply{Kind: end.GetReply().GetKind(), Entry: e.key}
	reply.Turn = e.journal.turns.leaveWithAnswer(&e.ticket, next)
	return reply, nil
}

func (e *Entry) raiseFloor(floor int64) {
	e.journal.mu.Lock()
	defer e.journal.mu.Unlock()
	e.journal.floor = max(e.journal.floor, floor)
}

// At calls redo when the program has been brought up to a recorded position.
// Nothing that was recorded after next is answered until the call gets there.
func (e *Entry) At(ctx context.Context, position, next int64, redo func() error) error {
	return e.inTurn(ctx, rankOf(position), next, redo)
}

// After is At for a point between the answer at a position and the next one.
func (e *Entry) After(ctx context.Context, position, next int64, redo func() error) error {
	return e.inTurn(ctx, rankOf(position)+1, next, redo)
}

func (e *Entry) inTurn(ctx context.Context, rank, next int64, redo func() error) error {
	if err := e.journal.turns.take(ctx, &e.ticket, rank); err != nil {
		return err
	}
	defer e.journal.turns.leave(&e.ticket, rankOf(next))
	return redo()
}

// Turn gives something that the program is told, such as the call of a tool, its place among the answers.
func (j *Journal) Turn() uint32 { return j.turns.stir() }

// Still calls capture once the program has heard all the answers so far and has
// done what follows from them, and holds back the next until it returns. So the
// files that capture reads are as they will be at that position in any attempt.
func (j *Journal) Still(ctx context.Context, capture func(awaitQuiet func())) (position int64) {
	ctx, cancel := j.turns.clock.WithTimeout(ctx, stillTimeout)
	defer cancel()
	j.mu.Lock()
	position = j.length
	j.mu.Unlock()
	var still ticket
	if j.turns.take(ctx, &still, rankOf(position)+1) == nil {
		defer j.turns.leave(&still, unranked)
	}
	capture(func() { j.turns.awaitQuiet(ctx) })
	return position
}
