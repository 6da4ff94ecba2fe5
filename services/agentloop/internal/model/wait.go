package model

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/agentloop/internal/throttle"
)

const (
	// briefWait is too short to tell the worker of.
	briefWait = 100 * time.Millisecond
	// lookEvery is how often a call that queues looks whether it should go on doing so.
	lookEvery = time.Second
	// keepRoomFor is how long an agent that waits keeps room that others want. It must then send its transcript again.
	keepRoomFor = 10 * time.Second
)

// wait is the time before one attempt.
type wait struct {
	*Model
	began time.Time
	// told is the last that the worker has heard of it.
	told throttle.Hold
}

// await returns when the current model may be called, with the call's place, which is nil for a script.
func (m *Model) await(ctx context.Context, tokens int64) (_ *throttle.Place, err error) {
	if m.Scripted() {
		return nil, nil
	}
	w, c := &wait{Model: m, began: time.Now()}, m.current
	for time.Now().Before(c.rest) {
		if c.outOfReach != nil { // And no other model can be tried sooner.
			return nil, m.explain(c.outOfReach)
		}
		if err := w.tell(throttle.Hold{Reason: m.reason, Until: c.rest}); err != nil {
			return nil, err
		}
		if _, err := w.pause(ctx, min(time.Until(c.rest), lookEvery), nil); err != nil {
			return nil, err
		}
	}
	place := c.gate.Join(access.From(ctx).GetAttempt().GetRunId(), tokens, !m.troubled.IsZero() && c.failures < sharedRefusals)
	if err := w.queue(ctx, place); err != nil {
		place.Leave(0)
		return nil, err
	}
	return place, nil
}

func (w *wait) queue(ctx context.Context, place *throttle.Place) error {
	for span := briefWait; ; span = lookEvery {
		ready, err := w.pause(ctx, span, place.Ready)
		switch {
		case err != nil:
			return err
		case ready && w.worker.Waits && w.told.Reason != "" && w.troubled.IsZero():
			return w.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Calling{Calling: &agentloopv1.Calling{}}})
		case ready:
			return nil
		}
		hold := place.Hold()
		if w.attempts > 0 && !hold.FailingSince.IsZero() {
			hold.Reason = w.reason // The provider's own words say more.
		}
		if failing := w.failingFor(hold); !hold.FailingSince.IsZero() && failing >= w.router.settings.RetryFor {
			return fault.New(fault.ProviderError, "%s has refused all calls for %s: %s%s",
				w.current.fullName(), failing.Round(time.Second), hold.Reason, w.unusable).WithHint("%s", w.laterHint())
		}
		if err := w.tell(hold); err != nil {
			return err
		}
	}
}

// failingFor is how much of its time a call has used. A line that moves uses none.
func (w *wait) failingFor(hold throttle.Hold) (used time.Duration) {
	if !hold.FailingSince.IsZero() {
		return min(time.Since(hold.FailingSince), time.Since(cmp.Or(w.troubled, w.began)))
	}
	if !w.troubled.IsZero() {
		return time.Since(w.troubled)
	}
	return 0
}

// pause reports whether ready was closed within span. Its error ends the wait.
func (w *wait) pause(ctx context.Context, span time.Duration, ready <-chan struct{}) (bool, error) {
	select {
	case <-ready:
		return true, nil
	case <-time.After(span):
	case <-rpc.Draining(ctx):
		return false, rpc.ErrDraining
	case <-ctx.Done():
		return false, ctx.Err()
	}
	if w.worker.Waits && time.Since(w.began) > keepRoomFor {
		if err := w.worker.GiveWay(); err != nil {
			return false, err
		}
	}
	if len(w.candidates) == 1 || span < lookEvery {
		return false, nil
	}
	up, err := w.firstUp(ctx)
	if up == nil || up == w.current {
		return false, err
	}
	w.use(up)
	return false, ErrSwitched
}

// tell sends the worker a reason that is new to it.
func (w *wait) tell(hold throttle.Hold) error {
	if !w.worker.Waits || hold.Reason == "" || hold.Reason == w.told.Reason && hold.Until.Sub(w.told.Until) < lookEvery {
		return nil
	}
	w.told = hold
	waiting := &agentloopv1.Waiting{Provider: w.current.name, Model: w.current.model, Reason: hold.Reason + w.unusable}
	if !hold.Until.IsZero() {
		waiting.Until = timestamppb.New(hold.Until)
	}
	if failing := w.failingFor(hold); failing > 0 {
		waiting.TroubledFor = durationpb.New(failing)
	}
	return w.worker.Send(&agentloopv1.RunAgentResponse{Kind: &agentloopv1.RunAgentResponse_Waiting{Waiting: waiting}})
}
