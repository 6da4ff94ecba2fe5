package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/tries"
	"github.com/trestle-run/trestle/worker/internal/wait"
	"github.com/trestle-run/trestle/worker/internal/wait/branches"
)

func policyOf(t definition.Tries, path string) tries.Policy {
	return tries.Policy{
		Label: path, Retries: t.Retries, Timeout: time.Duration(t.TimeoutMs) * time.Millisecond,
		Initial: time.Duration(t.Backoff.InitialMs) * time.Millisecond, Factor: t.Backoff.Factor,
		Max: time.Duration(t.Backoff.MaxMs) * time.Millisecond,
	}
}

// retrying runs a slot's child until a try succeeds, or none is left. Each try has a scope of its own.
//
// A retry of the run counts the tries from 1. Its first goes on at the node at
// which the last one failed, or starts afresh if that one timed out.
func (w *walker) retrying(ctx context.Context, policy tries.Policy, n *definition.Node, p place, value json.RawMessage) (json.RawMessage, error) {
	e := w.Open(facts.KindTries, p.scope)
	state := lastTry(e)
	p.acrossTries = cmp.Or(p.acrossTries, e.ID())
	timedOut := failure.New("slot.timeout", "%s", policy.TimedOut()).WithHint("give the slot a longer timeout, or more retries")
	if w.TimedWrites.RerunsWithin(p.path) { // The wait for a person must not use up the try's time.
		state.Deadline = time.Time{}
	}
	for !state.TimedOut {
		if err := w.backOff(ctx, policy, state); err != nil {
			return nil, err
		}
		if policy.Timeout > 0 && state.Deadline.IsZero() && !state.Succeeded {
			state.Deadline = policy.Deadline()
			e.RecordForThisRun(facts.Fact{Try: &state})
		}
		output, ended := w.try(ctx, state, n, p, value)
		if ended.Err == nil {
			if !state.Succeeded {
				e.Record(facts.Fact{Try: &facts.Try{Round: state.Round, Succeeded: true}})
			}
			return output, nil
		}
		number, why := state.Failed+1, failure.Of(ended.Err)
		if ended.StillRunning {
			w.Team.Emit(policy.StillRunning(number))
		}
		overlaps := ended.StillRunning && w.TimedWrites.CutOffWithin(p.path) // Two writes must not.
		isLast := number > policy.Retries || ended.IsLast || overlaps
		switch {
		case ctx.Err() != nil:
			return nil, cmp.Or(context.Cause(ctx), ended.Err)
		case ended.TimedOut:
			why = timedOut
		case why == nil || why.Fatal || isLast:
			return nil, ended.Err
		}
		state = facts.Try{Round: state.Round + 1, Failed: number, Next: time.Now().Add(policy.Backoff(number)), TimedOut: isLast}
		if !isLast {
			if err := w.KeepFiles(); err != nil { // The next try finds them, in any attempt.
				return nil, err
			}
			w.TimedWrites.Release(p.path)
			w.Team.Emit(policy.Failed(number, w.Team.Mask.Text(why.Message)))
		}
		e.RecordForThisRun(facts.Fact{Try: &state})
		if err := e.Record(facts.Fact{Round: state.Round})(ctx); err != nil {
			return nil, err
		}
	}
	return nil, timedOut
}

// lastTry returns where earlier attempts left a slot's tries. It begins the entry if they left nothing.
func lastTry(e *facts.Entry) (state facts.Try) {
	if len(e.Facts) == 0 {
		e.Record(facts.Fact{Started: true})
	}
	for _, f := range e.Facts {
		if f.Try != nil {
			state = *f.Try
		} else if f.Round > state.Round {
			state = facts.Try{Round: f.Round}
		}
	}
	return state
}

func (w *walker) backOff(ctx context.Context, policy tries.Policy, state facts.Try) error {
	if time.Until(state.Next) <= 0 {
		return nil
	}
	backoff := branches.Wait{Reason: policy.Reason(state.Failed, w.LongSleep), Until: state.Next}
	return w.Branches.Wait(ctx, backoff, func() error { return wait.Until(ctx, state.Next) })
}

func (w *walker) try(ctx context.Context, state facts.Try, n *definition.Node, p place, value json.RawMessage) (output json.RawMessage, ended tries.Result) {
	if state.Round > 0 { // The first keeps the scope that it would have without tries, for a retry whose version adds them.
		p.scope = journal.Hash(p.scope, "try", fmt.Sprint(state.Round))
	}
	ctx, commit := w.Draft(ctx)
	ended = tries.Run(ctx, state.Deadline, func(ctx context.Context) (err error) {
		output, err = w.enter(ctx, n, p, value)
		return err
	})
	if ended.Err == nil {
		commit()
	}
	return output, ended
}
