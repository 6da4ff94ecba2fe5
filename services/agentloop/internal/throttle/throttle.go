// Package throttle decides when a call to a model may start.
//
// Calls with the same key and model wait in one line on each replica. What a
// provider's refusals teach, and what an org has used of its limits, lies in
// Redis, so all replicas hold back together. Without Redis each goes by what it
// has seen itself, and no call fails for that.
package throttle

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"

	"github.com/trestle-run/trestle/internal/platform/redis"
)

const (
	// maxKnown is how many models, lines and limits a replica remembers.
	maxKnown = 20_000
	// windowLife is short, as a window can grow, and learning it again costs one refused request.
	windowLife = time.Hour
)

// Hub holds a replica's lines. It is safe for concurrent use.
type Hub struct {
	redis *redis.Client
	log   *slog.Logger
	// delay is the first pause after a refusal that names none. All other pauses are multiples of it.
	delay time.Duration
	// restUntil is when to try Redis again, in Unix nanoseconds.
	restUntil atomic.Int64

	mu    sync.Mutex
	known *lru.Cache[string, any]
}

// NewHub returns a Hub. The client is nil where there is one replica.
func NewHub(client *redis.Client, log *slog.Logger, delay time.Duration) *Hub {
	known, _ := lru.New[string, any](maxKnown) // Fails only for a size below 1.
	return &Hub{redis: client, log: log, delay: delay, known: known}
}

func (h *Hub) connected() bool { return h.redis != nil && time.Now().UnixNano() >= h.restUntil.Load() }

func (h *Hub) disconnect(err error) {
	h.restUntil.Store(time.Now().Add(redisRest).UnixNano())
	h.log.Warn("Redis is unavailable; this replica keeps to providers' limits by itself", "error", err)
}

func find[T any](h *Hub, key string, create func(key string) *T) *T {
	h.mu.Lock()
	defer h.mu.Unlock()
	if found, ok := h.known.Get(key); ok {
		return found.(*T)
	}
	made := create(key)
	h.known.Add(key, made)
	return made
}

func findShared[T any](h *Hub, key string) *shared[T] {
	return find(h, key, func(key string) *shared[T] { return &shared[T]{hub: h, key: key} })
}

// Gate is an org's way to one model.
type Gate struct {
	line   *line
	limit  *authv1.ProviderLimit
	window *shared[learnedWindow]
}

// Gate returns an org's gate. model is a digest of the address, the key and the model's name. limit may be nil.
func (h *Hub) Gate(org, model string, limit *authv1.ProviderLimit) *Gate {
	health := findShared[health](h, "health:"+model)
	var used *quota
	name := "line:" + model
	if limit != nil {
		account := "quota:" + org + ":" + limit.GetProvider()
		used = find(h, account, func(key string) *quota { return newQuota(h, key) })
		name += account
	}
	return &Gate{
		line:  find(h, name, func(string) *line { return newLine(h, health, used) }),
		limit: limit,
		// A refusal may quote a prompt, so no org learns a window from another's.
		window: findShared[learnedWindow](h, "window:"+org+":"+model),
	}
}

type learnedWindow struct {
	Tokens int
	Until  time.Time
}

// Window returns the context window that the model has lately shown, or 0.
func (g *Gate) Window() int {
	if learned := g.window.read(); time.Now().Before(learned.Until) {
		return learned.Tokens
	}
	return 0
}

// LearnWindow keeps a context window for the org's other agents.
func (g *Gate) LearnWindow(tokens int) {
	g.window.update(func(w *learnedWindow) bool {
		*w = learnedWindow{Tokens: tokens, Until: time.Now().Add(windowLife)}
		return true
	})
}
