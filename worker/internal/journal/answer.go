package journal

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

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
		return e.answer(ctx, last.Position, last.GetEnd())
	}
	if e.journal.Resuming() {
		// The recorded calls go first, so that this one finds their files in place.
		if err := e.journal.turns.take(ctx, &e.ticket, rankOf(e.journal.horizon)+1); err != nil {
			return nil, err
		}
		e.journal.turns.leave(&e.ticket, unranked)
		e.explain()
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
		reply = &hostv1.Reply{Kind: &hostv1.Reply_Error{Error: fault.From(err).Proto()}}
	}
	omit := runnerv1.Omit_OMIT_UNSPECIFIED
	if reply.GetError() != nil || reply.GetThrownJson() != "" {
		e.journal.mask.Pass(reply) // So that the program gets the same in every attempt.
		omit = e.omit
	}
	e.journal.mu.Lock()
	end := &journalv1.End{Reply: reply, Floor: max(e.floor, e.journal.floor)}
	e.journal.mu.Unlock()
	position, stored := e.add(&journalv1.Record{Kind: &journalv1.Record_End{End: end}, Checkpoint: e.checkpoint}, omit, true)
	if err := stored(ctx); err != nil {
		return nil, err
	}
	if position == 0 { // An answer that is not recorded follows all those that are.
		e.journal.mu.Lock()
		position = e.journal.length + 1
		e.journal.mu.Unlock()
	}
	return e.answer(ctx, position, end)
}

// answer waits for the turn of the outcome at a position, and returns its reply.
func (e *Entry) answer(ctx context.Context, position int64, end *journalv1.End) (*hostv1.Reply, error) {
	if err := e.journal.turns.take(ctx, &e.ticket, rankOf(position)); err != nil {
		return nil, err
	}
	e.raiseFloor(end.GetFloor())
	reply := new(hostv1.Reply)
	proto.Merge(reply, end.GetReply())
	reply.Turn = e.journal.turns.leaveWithAnswer(&e.ticket)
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
	if err := e.journal.turns.take(ctx, &e.ticket, rankOf(position)); err != nil {
		return err
	}
	defer e.journal.turns.leave(&e.ticket, rankOf(next))
	return redo()
}
