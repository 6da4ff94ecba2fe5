// Package bus wakes whoever waits for something in a database to change.
//
// A wake-up carries no data and may be lost or repeated. Waiters read the truth
// from the database and also poll it, so a lost wake-up costs only time.
package bus

import (
	"sync"

	"github.com/trestle-run/trestle/internal/platform/chore"
)

// Bus carries wake-ups.
type Bus interface {
	// Publish wakes the topic's subscribers. It never blocks.
	Publish(topic string)
	// Subscribe returns a channel that is ready after each later Publish;
	// several may fold into one. Subscribe first, then read the database.
	Subscribe(topic string) (wake <-chan struct{}, cancel func())
}

// Memory is a Bus within one process. The zero value is ready.
type Memory struct {
	mu     sync.Mutex
	topics map[string]map[chan struct{}]struct{}
}

// Publish implements Bus.
func (m *Memory) Publish(topic string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	wake(m.topics[topic])
}

func (m *Memory) publishAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, subscribers := range m.topics {
		wake(subscribers)
	}
}

func wake(subscribers map[chan struct{}]struct{}) {
	for subscriber := range subscribers {
		chore.Wake(subscriber)
	}
}

// Subscribe implements Bus.
func (m *Memory) Subscribe(topic string) (<-chan struct{}, func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.topics == nil {
		m.topics = map[string]map[chan struct{}]struct{}{}
	}
	if m.topics[topic] == nil {
		m.topics[topic] = map[chan struct{}]struct{}{}
	}
	subscriber := make(chan struct{}, 1)
	m.topics[topic][subscriber] = struct{}{}
	return subscriber, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.topics[topic], subscriber)
		if len(m.topics[topic]) == 0 {
			delete(m.topics, topic)
		}
	}
}
