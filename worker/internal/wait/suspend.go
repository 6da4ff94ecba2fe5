package wait

import (
	"context"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/chore"
)

// settle lets the calls of one tick of the program arrive.
const settle = 10 * time.Millisecond

var names = map[Reason]struct {
	reason string
	status runnerv1.RunStatus
}{
	Sleep: {"sleep", runnerv1.RunStatus_RUN_STATUS_SLEEPING},
	Child: {"child", runnerv1.RunStatus_RUN_STATUS_WAITING_FOR_CHILD},
	Human: {"human_input", runnerv1.RunStatus_RUN_STATUS_AWAITING_INPUT},
}

// look returns why the attempt should be suspended, or 0, and when it wakes.
// With begin it also marks the suspension's start.
func (t *Tracker) look(begin bool) (reason Reason, wakeAt *timestamppb.Timestamp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.working() {
		return 0, nil
	}
	for n := range t.waits {
		if n.reason == Sleep && (wakeAt == nil || n.until.Before(wakeAt.AsTime())) {
			wakeAt = timestamppb.New(n.until)
		}
		if n.reason != Model || t.holds == 0 {
			reason = max(reason, n.reason)
		}
	}
	if reason <= Nap || reason == Model {
		return 0, nil
	}
	if begin {
		t.resumed = make(chan struct{})
	}
	return reason, wakeAt
}

func (t *Tracker) watch(ctx context.Context) {
	for t.next(ctx) {
		time.Sleep(settle)
		if reason, _ := t.look(false); reason == 0 {
			continue
		}
		t.mu.Lock()
		midway := t.busy > 0 // Work that is on hold may have written half of a file.
		t.mu.Unlock()
		if !midway {
			t.Save(ctx)
		}
		if reason, wakeAt := t.look(true); reason != 0 && !t.suspend(ctx, reason, wakeAt) {
			return
		}
	}
}

func (t *Tracker) next(ctx context.Context) bool {
	select {
	case <-t.changed:
		return true
	case <-ctx.Done():
		return false
	}
}

// suspend returns when there is work again, or false if the attempt ends first.
func (t *Tracker) suspend(ctx context.Context, reason Reason, wakeAt *timestamppb.Timestamp) bool {
	t.Emit(&runnerv1.Event{Kind: &runnerv1.Event_Suspended{Suspended: &runnerv1.Suspended{Reason: names[reason].reason, WakeAt: wakeAt}}})
	t.status(names[reason].status)
	t.Slot.Yield()
	for now := reason; now == reason; now, _ = t.look(false) {
		if !t.next(ctx) {
			return false
		}
	}
	if ctx.Err() != nil || t.Slot.Regain(ctx) != nil {
		return false
	}
	t.Emit(&runnerv1.Event{Kind: &runnerv1.Event_Resumed{Resumed: &runnerv1.Resumed{}}})
	t.status(runnerv1.RunStatus_RUN_STATUS_RUNNING)
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.resumed)
	t.resumed = nil
	chore.Wake(t.changed) // It may wait for something else by now.
	return true
}

func (t *Tracker) status(status runnerv1.RunStatus) {
	t.Emit(&runnerv1.Event{Kind: &runnerv1.Event_RunStatus{RunStatus: &runnerv1.StatusChanged{Status: status}}})
}
