package notify

import (
	"maps"
	"sync"
	"time"
)

// Slack takes a message a second in each channel, and short bursts.
const (
	postInterval = time.Second
	postBurst    = 3
)

// pacer keeps one replica within Slack's limits.
type pacer struct {
	mu sync.Mutex
	// times holds when each of these passes: a method's Retry-After, a channel's
	// recent posts, and the last turn that was handed to a post which waits.
	times map[pacerKey]time.Time
}

type pacerKey struct {
	method, channel string
	waiting         bool
}

// admit returns how long a call must wait, or 0 if it may go now. Posts that wait get
// turns a second apart, so that a thousand of them do not all ask again each second.
func (p *pacer) admit(method, channel string, now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.times, func(_ pacerKey, until time.Time) bool { return !until.After(now) })
	left := func(key pacerKey) time.Duration { return max(0, p.times[key].Sub(now)) }
	held := left(pacerKey{method: method})
	if channel == "" {
		return held
	}
	posted, waiting := pacerKey{method, channel, false}, pacerKey{method, channel, true}
	if held == 0 && left(posted) <= (postBurst-1)*postInterval {
		p.set(posted, now.Add(left(posted)+postInterval))
		return 0
	}
	wait := max(held, left(waiting)+postInterval)
	p.set(waiting, now.Add(wait))
	return wait
}

// hold admits no call of a method until a time.
func (p *pacer) hold(method string, until time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.set(pacerKey{method: method}, until)
}

func (p *pacer) set(key pacerKey, until time.Time) {
	if p.times == nil {
		p.times = map[pacerKey]time.Time{}
	}
	p.times[key] = until
}
