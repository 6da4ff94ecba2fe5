package throttle

import (
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	// maxUnconfirmed is how many calls a replica starts before it knows that the
	// provider takes them, and so about how many are refused when a limit is met.
	maxUnconfirmed = 16
	// refusalTime is how long a call may be silent before it counts as taken.
	refusalTime = 100 * time.Millisecond
	// A line that is held looks again within these bounds, as other replicas may change what holds it.
	soonestLook, latestLook = time.Millisecond, 250 * time.Millisecond
)

// Hold is why a line stands still.
type Hold struct {
	// Reason is for people. It is empty if nothing holds the line.
	Reason string
	// Until is zero if the end is not known.
	Until time.Time
	// FailingSince is set while the provider refuses: no call has been accepted since then.
	FailingSince time.Time

	again time.Duration
}

// line orders the calls to one model. Runs take turns, so a fan-out keeps no other run waiting for long.
type line struct {
	hub    *Hub
	health *shared[health]
	quota  *quota // nil without limits

	mu      sync.Mutex
	waiting []*Place
	// served is the rank of the last call to start, and ranks has the last one given to each run that waits.
	served int
	ranks  map[string]int
	held   Hold
	timer  *time.Timer
	// After each refusal calls start one at a time, and each that is taken widens that by one.
	round, width, unconfirmed int
}

func newLine(hub *Hub, health *shared[health], quota *quota) *line {
	return &line{hub: hub, health: health, quota: quota, ranks: map[string]int{}, width: maxUnconfirmed}
}

// Place is one attempt at a call, from its wait to its end.
type Place struct {
	// Ready is closed when the call may start.
	Ready chan struct{}

	gate   *Gate
	run    string
	tokens int64
	rank   int

	started time.Time
	round   int
	// silence is set while the call is unconfirmed.
	silence *time.Timer
}

// Join queues a call of about so many tokens. One that has failed before goes first. Leave must follow.
func (g *Gate) Join(run string, tokens int64, failed bool) *Place {
	l, p := g.line, &Place{Ready: make(chan struct{}), gate: g, run: run, tokens: tokens}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !failed {
		p.rank = max(l.served, l.ranks[run]) + 1
		l.ranks[run] = p.rank
	}
	at := sort.Search(len(l.waiting), func(i int) bool { return l.waiting[i].rank > p.rank })
	if l.waiting = slices.Insert(l.waiting, at, p); at == 0 {
		l.advance()
	}
	return p
}

// Hold says what a call that is not ready waits for.
func (p *Place) Hold() Hold {
	p.gate.line.mu.Lock()
	defer p.gate.line.mu.Unlock()
	return p.gate.line.held
}

// Confirm says that the model has begun to reply.
func (p *Place) Confirm() {
	l := p.gate.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.settle(p, true) {
		l.advance()
	}
}

// Refused says that the provider turned the call down for its rate, and asked for a wait, or 0.
func (p *Place) Refused(asked time.Duration) {
	l := p.gate.line
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settle(p, false)
	l.health.update(func(h *health) bool {
		h.refuse(time.Now(), p.round, asked, l.hub.delay)
		return true
	})
}

// Leave ends the wait or the call, which has used so many tokens.
func (p *Place) Leave(tokens int64) {
	l := p.gate.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.started.IsZero() {
		l.remove(slices.Index(l.waiting, p))
		return
	}
	if l.settle(p, true); l.quota != nil {
		l.quota.give(p.started, tokens-p.tokens)
	}
	l.advance()
}

// settle reports whether the call was still unconfirmed.
func (l *line) settle(p *Place, taken bool) bool {
	if p.silence == nil {
		return false
	}
	p.silence.Stop()
	p.silence = nil
	if l.unconfirmed--; taken && p.round == l.round {
		l.width = min(l.width+1, maxUnconfirmed)
	}
	return true
}

func (l *line) remove(i int) {
	if p := l.waiting[i]; l.ranks[p.run] == p.rank {
		delete(l.ranks, p.run)
	}
	l.waiting = slices.Delete(l.waiting, i, i+1)
}

// advance starts calls until something holds the line.
func (l *line) advance() {
	if l.timer != nil {
		l.timer.Stop()
	}
	for len(l.waiting) > 0 {
		p, now := l.waiting[0], time.Now()
		if hold := l.admit(p, now); hold.Reason != "" {
			l.held = hold
			l.timer = time.AfterFunc(min(max(hold.again, soonestLook), latestLook), func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.advance()
			})
			return
		}
		l.remove(0)
		l.served, l.unconfirmed = max(l.served, p.rank), l.unconfirmed+1
		p.started, p.silence = now, time.AfterFunc(refusalTime, p.Confirm)
		close(p.Ready)
	}
}

// admit counts a call everywhere, unless something holds it.
func (l *line) admit(p *Place, now time.Time) Hold {
	h := l.health.read()
	if !h.limited(now) {
		l.round, l.width = h.Round, maxUnconfirmed
	} else if h.Round != l.round {
		l.round, l.width = h.Round, 1
	}
	hold := h.hold(now)
	switch {
	case hold.Reason != "":
		return hold
	case l.unconfirmed >= l.width:
		return Hold{Reason: "many calls are starting at once", again: latestLook}
	case l.quota != nil:
		if hold = l.quota.take(now, p.gate.limit, p.tokens); hold.Reason != "" {
			return hold
		}
	}
	if p.round = h.Round; !h.limited(now) {
		return Hold{}
	}
	l.health.update(func(h *health) bool {
		if hold = h.hold(now); hold.Reason == "" {
			p.round = h.Round
			h.Sent++
		}
		return hold.Reason == ""
	})
	if hold.Reason != "" && l.quota != nil { // Another replica was quicker.
		l.quota.give(now, -p.tokens)
	}
	return hold
}
