package agent

import (
	"context"
	"slices"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Inbox holds the messages that people have sent to a run's agents, in this attempt
// or before it. It is safe for concurrent use, and the zero value is empty.
type Inbox struct {
	mu sync.Mutex
	// last is the number of the newest message.
	last uint32
	// byAgent holds each agent's messages by its key, oldest first.
	byAgent map[string][]*runnerv1.InboxMessage
	// waiting has, by key, what ends the stream of each agent that waits for its model.
	waiting map[string]context.CancelFunc
}

// Add takes in messages from the runner, and passes over those that it has.
func (in *Inbox) Add(messages []*runnerv1.InboxMessage) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, m := range messages {
		if m.GetNumber() <= in.last {
			continue
		}
		if in.byAgent == nil {
			in.byAgent = map[string][]*runnerv1.InboxMessage{}
		}
		key := m.GetTo().GetKey()
		in.last, in.byAgent[key] = m.GetNumber(), append(in.byAgent[key], m)
		if endStream := in.waiting[key]; endStream != nil {
			endStream()
		}
	}
}

// Last returns the number of the newest message, or 0.
func (in *Inbox) Last() uint32 {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.last
}

// after returns an agent's messages but for the first so many.
func (in *Inbox) after(key string, taken int) []*runnerv1.InboxMessage {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.byAgent[key][taken:])
}

// interrupt has endStream called once the agent has more than so many messages, until stopInterrupting.
func (in *Inbox) interrupt(key string, taken int, endStream context.CancelFunc) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.waiting == nil {
		in.waiting = map[string]context.CancelFunc{}
	}
	in.waiting[key] = endStream
	if len(in.byAgent[key]) > taken {
		endStream()
	}
}

func (in *Inbox) stopInterrupting(key string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.waiting, key)
}
