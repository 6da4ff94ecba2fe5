package bus

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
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
	subscription := client.Subscribe(ctx)
	var running sync.WaitGroup
	running.Go(func() { b.receive(ctx, subscription) })
	running.Go(func() { b.send(ctx, client, log) })
	b.stop = func() {
		cancel()
		_ = subscription.Close()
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
		err := client.Publish(ctx, redisChannel, strings.Join(lines, "\n")).Err()
		if err != nil && !failing && ctx.Err() == nil {
			log.Warn("Redis is unavailable; other replicas will notice changes by polling", "error", err)
		}
		failing = err != nil
	}
}

func (b *Redis) receive(ctx context.Context, subscription *redis.PubSub) {
	// The client remembers the channel even if this fails, and keeps trying.
	_ = subscription.Subscribe(ctx, redisChannel)
	for received := range subscription.ChannelWithSubscriptions() {
		message, ok := received.(*redis.Message)
		if !ok { // Subscribed, perhaps after a gap.
			b.local.publishAll()
			continue
		}
		if origin, topics, _ := strings.Cut(message.Payload, "\n"); origin != b.origin {
			for topic := range strings.SplitSeq(topics, "\n") {
				b.local.Publish(topic)
			}
		}
	}
}
