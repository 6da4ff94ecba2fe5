package journal

import (
	"container/heap"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/trestle-run/trestle/worker/internal/pauses"
)

// replayTimeout is how long a call that is being replayed may hold up the others.
// One of its inline tools may be waiting for one of them.
const replayTimeout = 30 * time.Second

// catchUpTimeout is how long a call that blocks the program waits for the recorded
// ones. If the program has changed, they may need it to get any further.
const catchUpTimeout = 5 * time.Second

// unranked is the rank of a call that has nothing to be answered yet, and so holds up no other.
const unranked = math.MaxInt64

// rankOf leaves room between positions, for the calls that come after all that was recorded.
func rankOf(position int64) int64 { return 2 * position }

// ticket is a call's claim to a turn. The turnstile's lock guards it.
type ticket struct {
	// parent is the ticket of the enclosing call.
	parent *ticket
	// encloses says that it is the parent of some ticket.
	encloses bool
	rank     int64
	// arrival orders tickets of equal rank as the program made their calls.
	arrival int
	// admit is set while the call waits, and is closed to give it its turn.
	admit chan struct{}
	// place is one more than its index in the queue, or 0.
	place int
	// exempt marks a call that takes no turn, and holds up no other.
	exempt bool
}

func (t *ticket) waiting() bool { return t.admit != nil }

// precedes lets a call that waits go before one of equal rank that does not.
func (t *ticket) precedes(other *ticket) bool {
	switch {
	case t.rank != other.rank:
		return t.rank < other.rank
	case t.waiting() != other.waiting():
		return t.waiting()
	}
	return t.arrival < other.arrival
}

// within reports whether t's call was made inside that of outer.
func (t *ticket) within(outer *ticket) bool {
	ancestor := t.parent
	for ancestor != nil && ancestor != outer {
		ancestor = ancestor.parent
	}
	return ancestor == outer
}

// queue is a heap of the tickets that have a rank.
type queue []*ticket

func (q queue) Len() int           { return len(q) }
func (q queue) Less(a, b int) bool { return q[a].precedes(q[b]) }

func (q queue) Swap(a, b int) {
	q[a], q[b] = q[b], q[a]
	q[a].place, q[b].place = a+1, b+1
}

func (q *queue) Push(item any) {
	*q = append(*q, item.(*ticket))
	item.(*ticket).place = len(*q)
}

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q, last.place = (*q)[:len(*q)-1], 0
	return last
}

// turnstile lets calls through one at a time, the lowest rank first. In a
// resumed attempt it also waits for the program to go quiet after each answer,
// as the call that it makes next may have finished before those that are open.
type turnstile struct {
	resuming bool
	clock    *pauses.Clock

	mu       sync.Mutex
	ranked   queue
	arrivals int
	// waiters counts the tickets that wait, and holder is the one whose turn it is.
	waiters int
	holder  *ticket
	// turn is the number of the last answer.
	turn uint32
	// programBusy is set while the program has work at hand, and is closed when it goes quiet.
	programBusy chan struct{}
	// blocked counts the calls in catchUp. The program does nothing until they end, and cannot say that it is quiet.
	blocked int
	// timeout stops the timer that runs while calls wait for one that is not ready.
	timeout func() bool
}

// update makes a change under the lock, and then admits the next call if it can.
func (t *turnstile) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	if t.waiters == 0 {
		t.stopTimeout()
		return
	}
	if t.holder != nil || t.resuming && t.programBusy != nil && t.blocked == 0 {
		return
	}
	t.holder = t.next()
	if t.holder == nil {
		t.startTimeout()
		return
	}
	t.stopTimeout()
	close(t.holder.admit)
	t.stopWaiting(t.holder)
}

// next returns the ticket whose turn has come, or nil if its call is not ready.
// A call that is not ready may need the answers to the calls within it, so
// those go ahead, in their own order.
func (t *turnstile) next() *ticket {
	if len(t.ranked) == 0 {
		return nil
	}
	first := t.ranked[0]
	for first != nil && !first.waiting() {
		outer := first
		if !outer.encloses {
			return nil
		}
		first = nil
		for _, candidate := range t.ranked {
			if (first == nil || candidate.precedes(first)) && candidate.within(outer) {
				first = candidate
			}
		}
	}
	return first
}

// startTimeout has the calls that are not ready lose their rank after replayTimeout.
func (t *turnstile) startTimeout() {
	if t.timeout != nil || !t.resuming {
		return
	}
	t.timeout = t.clock.AfterFunc(replayTimeout, func() {
		t.update(func() {
			t.stopTimeout()
			for _, late := range slices.Clone(t.ranked) {
				if !late.waiting() {
					t.setRank(late, unranked)
				}
			}
		})
	})
}

func (t *turnstile) stopTimeout() {
	if t.timeout != nil {
		t.timeout()
		t.timeout = nil
	}
}

func (t *turnstile) stopWaiting(call *ticket) {
	call.admit = nil
	t.waiters--
	t.setRank(call, call.rank)
}

func (t *turnstile) setRank(call *ticket, rank int64) {
	call.rank = rank
	if call.place > 0 {
		heap.Remove(&t.ranked, call.place-1)
	}
	if rank != unranked && !call.exempt {
		heap.Push(&t.ranked, call)
	}
}

func (t *turnstile) setBusy() {
	if t.programBusy == nil {
		t.programBusy = make(chan struct{})
	}
}

// rank holds back the calls of a higher rank until this one has had its turn.
func (t *turnstile) rank(call *ticket, rank int64) { t.update(func() { t.setRank(call, rank) }) }

// arrive notes a new call, after which the program may make others in the same tick.
func (t *turnstile) arrive(call *ticket, past []Recorded) {
	t.update(func() {
		t.arrivals++
		call.arrival = t.arrivals
		t.setBusy()
		if call.parent != nil {
			call.parent.encloses = true
		}
		if past != nil {
			t.setRank(call, rankOf(past[0].Position))
		}
	})
}

// quiet ignores a program that has yet to hear the last answer.
func (t *turnstile) quiet(heard uint32) {
	t.update(func() {
		if heard == t.turn && t.programBusy != nil {
			close(t.programBusy)
			t.programBusy = nil
		}
	})
}

// resting reports whether no call has a turn to come, and the program has no work at hand.
func (t *turnstile) resting() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.waiters == 0 && t.holder == nil && t.programBusy == nil
}

func (t *turnstile) awaitQuiet(ctx context.Context) {
	t.mu.Lock()
	busy := t.programBusy
	t.mu.Unlock()
	if busy != nil {
		select {
		case <-busy:
		case <-ctx.Done():
		}
	}
}

// stir numbers something that the program is told outside any call's turn.
func (t *turnstile) stir() (turn uint32) {
	t.update(func() {
		t.turn++
		turn = t.turn
		t.setBusy()
	})
	return turn
}

// take waits for a call's turn, which leave or leaveWithAnswer must end.
func (t *turnstile) take(ctx context.Context, call *ticket, rank int64) error {
	if call.exempt {
		return nil
	}
	admit := make(chan struct{})
	t.update(func() {
		call.admit = admit
		t.setRank(call, rank)
		t.waiters++
	})
	select {
	case <-admit:
		return nil
	case <-ctx.Done():
	}
	t.update(func() {
		t.setRank(call, unranked)
		if call.waiting() {
			t.stopWaiting(call)
		} else { // It was admitted just as ctx ended.
			t.holder = nil
		}
	})
	return context.Cause(ctx)
}

// catchUp lets the calls below a rank have their turns, before an exempt call executes.
// In the attempt that was cut off they ended while this call blocked the program.
func (t *turnstile) catchUp(ctx context.Context, call *ticket, rank int64) {
	ctx, cancel := t.clock.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	t.update(func() { t.blocked++ })
	last := &ticket{parent: call.parent}
	err := t.take(ctx, last, rank)
	t.update(func() { t.blocked-- })
	if err == nil {
		t.leave(last, unranked)
	}
}

// leave ends a call's turn, and gives it the rank of its next one.
func (t *turnstile) leave(call *ticket, next int64) {
	if call.exempt {
		return
	}
	t.update(func() {
		t.holder = nil
		t.setRank(call, next)
	})
}

// leaveWithAnswer is leave for a turn in which the program is answered, and returns the number of that answer.
func (t *turnstile) leaveWithAnswer(call *ticket, next int64) (turn uint32) {
	if call.exempt {
		return 0
	}
	t.update(func() {
		t.holder = nil
		t.setRank(call, next)
		t.turn++
		turn = t.turn
		t.setBusy()
	})
	return turn
}
