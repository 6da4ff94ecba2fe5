package bus

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/platform/redis"
)

const (
	redisChannel = "trestle:wake:v1"
	// Wake-ups past this many are dropped while Redis is slow or away.
	outboxSize = 4096
)

// Redis is a Bus across processes. Its own subscribers are woken without
// Redis, and all of them are woken when Redis comes back.
type Redis struct {
	local  Memory
	origin string
	outbox chan string
	stop   func()
}

// NewRedis returns at once, whether or not Redis is there.
func NewRedis(client *redis.Client, log *slog.Logger) *Redis {
	ctx, cancel := context.WithCancel(context.Background())
	b := &Redis{origin: rand.Text(), outbox: make(chan string, outboxSize)}
	var running sync.WaitGroup
	running.Go(func() { client.Listen(ctx, redisChannel, b.local.publishAll, b.receive) })
	running.Go(func() { b.send(ctx, client, log) })
	b.stop = func() {
		cancel()
		running.Wait()
	}
	return b
}

// Close stops carrying wake-ups. It leaves the client open.
func (b *Redis) Close() { b.stop() }

// Subscribe implements Bus.
func (b *Redis) Subscribe(topic string) (<-chan struct{}, func()) { return b.local.Subscribe(topic) }

// Publish implements Bus.
func (b *Redis) Publish(topic string) {
	b.local.Publish(topic)
	select {
	case b.outbox <- topic:
	default:
	}
}

// send publishes lines: the sender's name, then every topic that is waiting.
func (b *Redis) send(ctx context.Context, client *redis.Client, log *slog.Logger) {
	failing := false
	for {
		lines := []string{b.origin}
		select {
		case <-ctx.Done():
			return
		case topic := <-b.outbox:
			lines = append(lines, topic)
		}
		for range len(b.outbox) {
			lines = append(lines, <-b.outbox)
		}
		_, err := client.Do(ctx, "PUBLISH", redisChannel, strings.Join(lines, "\n"))
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn("Redis is unavailable; other replicas will notice changes by polling", "error", err)
		}
		failing = err != nil
	}
}

func (b *Redis) receive(message string) {
	if origin, topics, _ := strings.Cut(message, "\n"); origin != b.origin {
		for topic := range strings.SplitSeq(topics, "\n") {
			b.local.Publish(topic)
		}
	}
}
