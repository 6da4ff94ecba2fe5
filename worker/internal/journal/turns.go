package journal

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

// patience is how long a call that is being replayed may hold up the others.
// One of its inline tools may be waiting for one of them.
const patience = 30 * time.Second

const unranked = math.MaxInt64

// rankOf leaves room between positions.
func rankOf(position int64) int64 { return 2 * position }

// place is where a call stands in the order of answers.
type place struct {
	// within is the enclosing call's.
	within *place
	rank   int64
	ready  chan struct{}
}

// turnstile lets calls through one at a time, the lowest rank first. In a
// resumed attempt it also waits for the program to go quiet after each answer,
// as the call that it makes next may have finished before those that are open.
type turnstile struct {
	resuming bool

	mu      sync.Mutex
	ranked  map[*place]bool
	waiting []*place
	inside  *place
	turn    uint32
	busy    bool
	stuck   *time.Timer
}

// standing is p's rank, or that of an enclosing call which cannot go on without it.
func (t *turnstile) standing(p *place) int64 {
	rank := p.rank
	for ; p != nil; p = p.within {
		if t.ranked[p] {
			rank = min(rank, p.rank)
		}
	}
	return rank
}

func (t *turnstile) change(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
	if t.inside != nil || t.busy || len(t.waiting) == 0 {
		return
	}
	first, lowest := 0, int64(unranked)
	for i, p := range t.waiting {
		if standing := t.standing(p); standing < lowest || standing == lowest && p.rank < t.waiting[first].rank {
			first, lowest = i, standing
		}
	}
	for p := range t.ranked {
		if p.rank < lowest {
			t.watch()
			return
		}
	}
	if t.stuck != nil {
		t.stuck.Stop()
		t.stuck = nil
	}
	t.inside = t.waiting[first]
	t.waiting = slices.Delete(t.waiting, first, first+1)
	close(t.inside.ready)
}

// watch gives up on those that hold up the rest, once patience has run out.
func (t *turnstile) watch() {
	if t.stuck != nil || !t.resuming {
		return
	}
	t.stuck = time.AfterFunc(patience, func() {
		t.change(func() {
			t.stuck = nil
			clear(t.ranked)
			for _, p := range t.waiting {
				t.ranked[p] = true
			}
		})
	})
}

func (t *turnstile) set(p *place, rank int64) {
	if p.rank = rank; rank == unranked {
		delete(t.ranked, p)
	} else {
		t.ranked[p] = true
	}
}

func (t *turnstile) rank(p *place, rank int64) { t.change(func() { t.set(p, rank) }) }

// arrive notes a new call, after which the program may make others in the same tick.
func (t *turnstile) arrive(p *place, past []Recorded) {
	t.change(func() {
		if t.busy = t.resuming; past != nil {
			t.set(p, rankOf(past[0].Position))
		}
	})
}

func (t *turnstile) quiet(turn uint32) { t.change(func() { t.busy = t.busy && turn != t.turn }) }

// take waits for p's turn, which leave must end.
func (t *turnstile) take(ctx context.Context, p *place, rank int64) error {
	ready := make(chan struct{})
	t.change(func() {
		t.set(p, rank)
		p.ready, t.waiting = ready, append(t.waiting, p)
	})
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
	}
	t.change(func() {
		t.set(p, unranked)
		if t.waiting = slices.DeleteFunc(t.waiting, func(other *place) bool { return other == p }); t.inside == p {
			t.inside = nil
		}
	})
	return context.Cause(ctx)
}

// leave ends p's turn. If that gives the program an answer, it returns its number.
func (t *turnstile) leave(p *place, next int64, answering bool) (turn uint32) {
	t.change(func() {
		t.inside = nil
		if t.set(p, next); answering {
			t.turn++
			turn, t.busy = t.turn, t.resuming
		}
	})
	return turn
}
