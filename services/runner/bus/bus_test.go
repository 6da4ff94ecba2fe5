package bus_test

import (
	"fmt"
	"log/slog"
	"syscall"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/runner/bus"
)

func TestMemory(t *testing.T) {
	b := &bus.Memory{}
	testBus(t, b, b)
}

func TestRedis(t *testing.T) {
	server := servers.For(t, servers.StartRedis)
	from, to := replica(t, server), replica(t, server)
	connected(t, from, to)
	t.Run("between replicas", func(t *testing.T) { testBus(t, from, to) })

	must(t, server.Flush())
	t.Run("after a flush", func(t *testing.T) { testBus(t, from, to) })

	must(t, server.Signal(syscall.SIGSTOP))
	t.Run("within a replica while Redis hangs", func(t *testing.T) {
		for range 20_000 { // More than the outbox holds.
			from.Publish("flood")
		}
		testBus(t, from, from)
	})

	server.Kill()
	missed := subscribe(t, to, "missed")
	late := replica(t, server)
	must(t, server.Start())
	t.Run("a restart wakes everyone, who may have missed something", func(t *testing.T) { wantWoken(t, missed) })
	connected(t, from, to)
	t.Run("after a restart", func(t *testing.T) { testBus(t, from, to) })
	connected(t, from, late)
	t.Run("to a replica that started without Redis", func(t *testing.T) { testBus(t, from, late) })
}

func testBus(t *testing.T, from, to bus.Bus) {
	t.Run("every subscriber of the topic is woken, and no other", func(t *testing.T) {
		first, second, other := subscribe(t, to, "a"), subscribe(t, to, "a"), subscribe(t, to, "ab")
		cancelled, cancel := to.Subscribe("a")
		cancel()
		cancel()
		from.Publish("a")
		wantWoken(t, first)
		wantWoken(t, second)
		settle(t, from, to)
		if len(first)+len(other)+len(cancelled) > 0 {
			t.Errorf("woken: again %d, another topic %d, cancelled %d", len(first), len(other), len(cancelled))
		}
	})
	t.Run("a subscriber that does not listen holds up nobody", func(t *testing.T) {
		idle := subscribe(t, to, "b")
		for range 100 {
			from.Publish("b")
		}
		settle(t, from, to)
		wantWoken(t, idle)
	})
	t.Run("a burst loses no topic", func(t *testing.T) {
		var all []<-chan struct{}
		for i := range 500 {
			all = append(all, subscribe(t, to, fmt.Sprint("run: é ", i)))
		}
		for i := range all {
			from.Publish(fmt.Sprint("run: é ", i))
		}
		for _, wake := range all {
			wantWoken(t, wake)
		}
	})
}

func replica(t *testing.T, server *servers.RedisServer) *bus.Redis {
	b := bus.NewRedis(server.Client(t), slog.New(slog.DiscardHandler))
	t.Cleanup(b.Close)
	return b
}

// connected waits until wake-ups get through. The first may be the one that
// everyone gets on connecting, so it takes a second.
func connected(t *testing.T, from, to bus.Bus) {
	t.Helper()
	wake, deadline := subscribe(t, to, "connected"), time.After(time.Minute)
	for woken := 0; woken < 2; {
		from.Publish("connected")
		select {
		case <-wake:
			woken++
		case <-time.After(20 * time.Millisecond):
		case <-deadline:
			t.Fatal("no wake-up gets through")
		}
	}
}

// settle waits until all that was published before has arrived.
func settle(t *testing.T, from, to bus.Bus) {
	t.Helper()
	wake := subscribe(t, to, "settle")
	from.Publish("settle")
	wantWoken(t, wake)
}

func subscribe(t *testing.T, b bus.Bus, topic string) <-chan struct{} {
	wake, cancel := b.Subscribe(topic)
	t.Cleanup(cancel)
	return wake
}

func wantWoken(t *testing.T, wake <-chan struct{}) {
	t.Helper()
	select {
	case <-wake:
	case <-time.After(time.Minute):
		t.Fatal("not woken")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
