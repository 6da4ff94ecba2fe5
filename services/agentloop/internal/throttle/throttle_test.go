package throttle_test

import (
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/redis"
	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/agentloop/internal/throttle"
)

func newHub(client *redis.Client) *throttle.Hub {
	return throttle.NewHub(client, slog.New(slog.DiscardHandler), 500*time.Millisecond)
}

// provider is given the time since the first request. It returns whether it takes one, and else its Retry-After.
type provider func(at time.Duration) (bool, time.Duration)

func fixedWindow(limit int, saysWhen bool) provider {
	taken := map[time.Duration]int{}
	return func(at time.Duration) (bool, time.Duration) {
		start := at.Truncate(time.Minute)
		if taken[start]++; taken[start] <= limit || !saysWhen {
			return taken[start] <= limit, 0
		}
		return false, start + time.Minute - at
	}
}

// bucket rounds its Retry-After up to whole seconds.
func bucket(perSecond, size float64) provider {
	tokens, last := size, time.Duration(0)
	return func(at time.Duration) (bool, time.Duration) {
		if tokens, last = min(size, tokens+(at-last).Seconds()*perSecond), at; tokens >= 1 {
			tokens--
			return true, 0
		}
		return false, time.Duration(math.Ceil((1-tokens)/perSecond)) * time.Second
	}
}

// fanOut returns how long so many calls take, and how many requests were refused.
func fanOut(gate *throttle.Gate, calls int, p provider, refusal, reply time.Duration) (took time.Duration, refused int) {
	var mu sync.Mutex
	var all sync.WaitGroup
	began := time.Now()
	for range calls {
		all.Go(func() {
			for failed, ok := false, false; !ok; failed = true {
				place := gate.Join("run", 1, failed)
				<-place.Ready
				var wait time.Duration
				mu.Lock()
				if ok, wait = p(time.Since(began)); !ok {
					refused++
				}
				mu.Unlock()
				if ok {
					time.Sleep(reply)
				} else {
					time.Sleep(refusal)
					place.Refused(wait)
				}
				place.Leave(1)
			}
		})
	}
	all.Wait()
	return time.Since(began), refused
}

func TestAFanOutFindsTheLimit(t *testing.T) {
	for _, c := range []struct {
		name  string
		new   func() provider
		least time.Duration
	}{
		{"a fixed window", func() provider { return fixedWindow(600, true) }, time.Minute},
		{"a bucket", func() provider { return bucket(10, 600) }, 40 * time.Second},
		{"a small bucket", func() provider { return bucket(10, 20) }, 98 * time.Second},
	} {
		for _, reply := range []time.Duration{5 * time.Millisecond, 2 * time.Second} {
			for _, refusal := range []time.Duration{2 * time.Millisecond, 80 * time.Millisecond} {
				t.Run(fmt.Sprint(c.name, " ", reply, " ", refusal), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						took, refused := fanOut(newHub(nil).Gate("org", "model", nil), 1000, c.new(), refusal, reply)
						t.Logf("%s, %d refused", took, refused)
						if float64(took) > 1.15*float64(c.least+reply) || refused*10 >= 1000+refused {
							t.Errorf("it took %s, and %d requests were refused", took, refused)
						}
					})
				})
			}
		}
	}
}

func TestAFanOutWithLittleToGoBy(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, c := range map[string]struct {
		provider
		most time.Duration
	}{
		"no Retry-After":     {fixedWindow(100, false), 135 * time.Second},
		"two minutes of 429": {func(at time.Duration) (bool, time.Duration) { return at > 2*time.Minute, 0 }, 135 * time.Second},
		"refusals by chance": {func(time.Duration) (bool, time.Duration) { return random.IntN(10) > 1, 0 }, 90 * time.Second}, // Each of 75 costs a pause.
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				took, refused := fanOut(newHub(nil).Gate("org", "model", nil), 300, c.provider, 10*time.Millisecond, time.Second)
				t.Logf("%s, %d refused", took, refused)
				if took > c.most || refused > 100 {
					t.Errorf("it took %s, and %d requests were refused", took, refused)
				}
			})
		})
	}
}

func TestAnOrgsLimitsHold(t *testing.T) {
	for _, limit := range []*authv1.ProviderLimit{{RequestsPerMinute: 40}, {TokensPerMinute: 40}} {
		synctest.Test(t, func(t *testing.T) {
			var starts []time.Duration
			took, _ := fanOut(newHub(nil).Gate("org", "model", limit), 100, func(at time.Duration) (bool, time.Duration) {
				starts = append(starts, at)
				return true, 0
			}, 0, time.Second)
			for i := range starts[40:] {
				if starts[i+40]-starts[i] < time.Minute {
					t.Fatalf("%v: 41 calls began between %s and %s", limit, starts[i], starts[i+40])
				}
			}
			if took > 125*time.Second {
				t.Errorf("%v: it took %s", limit, took)
			}
		})
	}
}

func ready(p *throttle.Place) bool {
	select {
	case <-p.Ready:
		return true
	default:
		return false
	}
}

func TestTokensCountAsTheyWereUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newHub(nil).Gate("org", "model", &authv1.ProviderLimit{TokensPerMinute: 100})
		huge := gate.Join("run", 500, false)
		next := gate.Join("run", 50, false)
		if !ready(huge) || ready(next) {
			t.Fatal("a request over the limit must go, and alone")
		}
		if huge.Leave(10); !ready(next) {
			t.Fatal("tokens that were not used still count")
		}
		next.Leave(95)
		last := gate.Join("run", 1, false)
		defer last.Leave(0)
		if ready(last) {
			t.Error("tokens past the estimate do not count")
		}
	})
}

func TestRunsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := newHub(nil).Gate("org", "model", &authv1.ProviderLimit{ConcurrentCalls: 1})
		var many []*throttle.Place
		for range 50 {
			many = append(many, gate.Join("fan-out", 1, false))
		}
		other := gate.Join("other", 1, false)
		many[0].Leave(1)
		if many[1].Leave(1); !ready(other) {
			t.Error("a run waits for all of another's fan-out")
		}
		for _, place := range append(many[2:], other) {
			place.Leave(0)
		}
	})
}

func TestReplicasShareWhatTheyKnow(t *testing.T) {
	server := servers.For(t, servers.StartRedis)
	limit := &authv1.ProviderLimit{Provider: "p", ConcurrentCalls: 1}
	replica := func() *throttle.Hub { return newHub(server.Client(t)) }
	one, two := replica(), replica()

	first := one.Gate("org", "a", limit).Join("run", 1, false)
	second := two.Gate("org", "b", limit).Join("run", 1, false)
	if !ready(first) || ready(second) {
		t.Fatalf("with one call at once, the second waits for: %q", second.Hold().Reason)
	}
	first.Refused(time.Hour)
	first.Leave(0)
	<-second.Ready
	second.Leave(0)

	paused := two.Gate("another org", "a", nil).Join("run", 1, false)
	if ready(paused) || time.Until(paused.Hold().Until) < 59*time.Minute {
		t.Errorf("the other replica's pause does not hold: %+v", paused.Hold())
	}
	paused.Leave(0)

	one.Gate("org", "a", nil).LearnWindow(64_000)
	if own, other := two.Gate("org", "a", nil).Window(), two.Gate("another org", "a", nil).Window(); own != 64_000 || other != 0 {
		t.Errorf("the org's window is %d, and another's %d", own, other)
	}

	server.Kill()
	third, fourth := two.Gate("org", "b", limit).Join("run", 1, false), two.Gate("org", "b", limit).Join("run", 1, false)
	if !ready(third) || ready(fourth) {
		t.Error("without Redis, a replica must go on, and keep to the limit itself")
	}
	fourth.Leave(0)
	third.Leave(0)
}
