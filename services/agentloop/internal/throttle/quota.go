package throttle

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
)

const (
	// A replica says again how many calls it has open, so that those of a dead one stop counting.
	renewEvery = 5 * time.Second
	leaseLife  = 20 * time.Second
	// pollOpen is how soon a call that ended on another replica is noticed.
	pollOpen = 20 * time.Millisecond
)

// usage is what an org has used of its limits on one provider.
type usage struct {
	// Seconds covers the last minute, oldest first.
	Seconds []second
	Open    map[string]lease
}

type second struct{ Unix, Requests, Tokens int64 }

func (s second) expiry() time.Time { return time.Unix(s.Unix+1, 0).Add(time.Minute) }

type lease struct {
	Calls int
	Until time.Time
}

func (u *usage) hold(now time.Time, limit *authv1.ProviderLimit, tokens int64) Hold {
	u.Seconds = slices.DeleteFunc(u.Seconds, func(s second) bool { return !now.Before(s.expiry()) })
	maps.DeleteFunc(u.Open, func(_ string, l lease) bool { return l.Calls == 0 || now.After(l.Until) })
	var total second
	for _, s := range u.Seconds {
		total.Requests, total.Tokens = total.Requests+s.Requests, total.Tokens+s.Tokens
	}
	open := 0
	for _, l := range u.Open {
		open += l.Calls
	}
	reached := func(most uint32, what string, again time.Duration) Hold {
		return Hold{Reason: fmt.Sprintf("the org's limit of %d %s is reached", most, what), again: again}
	}
	switch requests, most, calls := limit.GetRequestsPerMinute(), limit.GetTokensPerMinute(), limit.GetConcurrentCalls(); {
	case requests > 0 && total.Requests >= int64(requests):
		return reached(requests, "requests a minute", u.Seconds[0].expiry().Sub(now))
	case most > 0 && total.Tokens > 0 && total.Tokens+tokens > int64(most):
		return reached(most, "tokens a minute", u.Seconds[0].expiry().Sub(now))
	case calls > 0 && open >= int(calls):
		return reached(calls, "calls at once", pollOpen)
	}
	return Hold{}
}

func (u *usage) add(now time.Time, requests, tokens int64) {
	if n := len(u.Seconds); n == 0 || u.Seconds[n-1].Unix < now.Unix() {
		u.Seconds = append(u.Seconds, second{Unix: now.Unix()})
	}
	last := &u.Seconds[len(u.Seconds)-1]
	last.Requests, last.Tokens = last.Requests+requests, last.Tokens+tokens
}

// quota is this replica's part in a usage.
type quota struct {
	usage   shared[usage]
	replica string

	mu      sync.Mutex
	open    int
	renewal *time.Timer
}

func newQuota(h *Hub, key string) *quota {
	return &quota{usage: shared[usage]{hub: h, key: key}, replica: rand.Text()}
}

// take counts a call that is expected to use so many tokens, unless it must wait.
func (q *quota) take(now time.Time, limit *authv1.ProviderLimit, tokens int64) (hold Hold) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.usage.update(func(u *usage) bool {
		if hold = u.hold(now, limit, tokens); hold.Reason != "" {
			return false
		}
		u.add(now, 1, tokens)
		return q.lease(u, q.open+1)
	})
	if hold.Reason == "" {
		if q.open++; q.renewal == nil {
			q.renewal = time.AfterFunc(renewEvery, q.renew)
		}
	}
	return hold
}

// give ends a call that was taken at some time, and used so many tokens more than expected.
func (q *quota) give(taken time.Time, more int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open--
	q.usage.update(func(u *usage) bool {
		if more > 0 {
			u.add(time.Now(), 0, more)
		} else if i := slices.IndexFunc(u.Seconds, func(s second) bool { return s.Unix == taken.Unix() }); i >= 0 {
			u.Seconds[i].Tokens = max(0, u.Seconds[i].Tokens+more)
		}
		return q.lease(u, q.open)
	})
}

func (q *quota) renew() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.renewal = nil; q.open > 0 {
		q.usage.update(func(u *usage) bool { return q.lease(u, q.open) })
		q.renewal = time.AfterFunc(renewEvery, q.renew)
	}
}

func (q *quota) lease(u *usage, calls int) bool {
	if u.Open == nil {
		u.Open = map[string]lease{}
	}
	u.Open[q.replica] = lease{Calls: calls, Until: time.Now().Add(leaseLife)}
	return true
}
