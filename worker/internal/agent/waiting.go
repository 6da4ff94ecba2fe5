package agent

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// modelWait is a wait for a model. It outlasts a stream, and uses none of the run's compute.
type modelWait struct {
	// end is nil unless the conversation waits.
	end   func()
	began time.Time
	// announce tells the log of a wait that has lasted, and announced is closed once it has.
	announce  *time.Timer
	announced chan struct{}
	shown     bool
	// troubled is when the call in hand first failed, by this worker's clock.
	troubled time.Time
}

// beginWait opens a wait, or gives it a newer reason. The log hears of a mere queue only if that lasts.
func (c *Conversation) beginWait(ctx context.Context, why *agentloopv1.Waiting) {
	w := &c.waiting
	if w.end == nil {
		w.end, w.began = c.team.Waits.BeginModelWait(ctx), time.Now()
	}
	c.team.queued.Store(c, c.endStream)
	c.team.Inbox.interrupt(c.Key, c.steering.taken, c.endStream) // The call is yet to be made, and must have any message.
	w.stopTimer()
	started := &runnerv1.Event{Kind: &runnerv1.Event_ModelWaitStarted{ModelWaitStarted: &runnerv1.ModelWaitStarted{
		Provider: why.GetProvider(), Model: why.GetModel(), Reason: why.GetReason(), Until: why.GetUntil(),
	}}}
	if failing := why.GetTroubledFor(); failing != nil {
		w.troubled, w.shown = time.Now().Add(-failing.AsDuration()), true
		c.emit(started)
		return
	}
	w.troubled = time.Time{}
	announced := make(chan struct{})
	w.announced, w.announce = announced, time.AfterFunc(noticeableWait-time.Since(w.began), func() {
		defer close(announced)
		c.emit(started)
	})
}

func (w *modelWait) stopTimer() {
	if w.announce != nil && !w.announce.Stop() {
		<-w.announced
		w.shown = true
	}
	w.announce = nil
}

func (c *Conversation) endWait() {
	w := &c.waiting
	if w.end == nil {
		return
	}
	c.team.queued.Delete(c)
	c.team.Inbox.stopInterrupting(c.Key)
	w.stopTimer()
	w.end()
	if w.shown {
		c.emit(&runnerv1.Event{Kind: &runnerv1.Event_ModelWaitEnded{ModelWaitEnded: &runnerv1.ModelWaitEnded{}}})
	}
	*w = modelWait{troubled: w.troubled}
}

// troubledFor is for a new stream's Start.
func (w *modelWait) troubledFor() *durationpb.Duration {
	if w.troubled.IsZero() {
		return nil
	}
	return durationpb.New(time.Since(w.troubled))
}

// holdQueued ends the streams of the agents that wait for a model, if the budget no
// longer allows their calls. Each then asks for leave again, as before any call.
func (t *Team) holdQueued() {
	allows := sync.OnceValue(t.Budget.Allows)
	t.queued.Range(func(_, endStream any) bool {
		if !allows() {
			endStream.(context.CancelFunc)()
		}
		return !allows()
	})
}
