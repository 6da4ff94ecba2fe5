package flow

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/fault"
)

const memoryFormat = 1

// memory is a session's history and state. The runner keeps it only if the turn completes.
type memory struct {
	mu      sync.Mutex
	threads map[string]*thread
}

// thread is what one agent remembers, or without a history, the flow itself.
type thread struct {
	history []*agentloopv1.Message

	mu    sync.Mutex
	state map[string]json.RawMessage
	// written holds the position of each key's last write in this turn.
	written map[string]int64
}

func newThread() *thread {
	return &thread{state: map[string]json.RawMessage{}, written: map[string]int64{}}
}

func (m *memory) load(stored *runnerv1.Memory) error {
	if m.threads = map[string]*thread{}; stored.GetFormat() > memoryFormat {
		return fault.New(fault.Unsupported, "a newer worker wrote this session").WithHint("upgrade this worker")
	}
	for _, s := range stored.GetThreads() {
		t := m.thread(s.GetPath())
		t.history = s.GetHistory()
		if err := json.Unmarshal([]byte(cmp.Or(s.GetStateJson(), "{}")), &t.state); err != nil {
			return err
		}
	}
	return nil
}

func (m *memory) thread(path string) *thread {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.threads[path] == nil {
		m.threads[path] = newThread()
	}
	return m.threads[path]
}

func (m *memory) stored() *runnerv1.Memory {
	stored := &runnerv1.Memory{Format: memoryFormat}
	for _, path := range slices.Sorted(maps.Keys(m.threads)) {
		t := m.threads[path]
		stored.Threads = append(stored.Threads, &runnerv1.Thread{Path: path, History: t.history, StateJson: string(t.read())})
	}
	return stored
}

func (t *thread) read() json.RawMessage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return encode(t.state)
}

// write takes a position from writers that run side by side, so that the same
// one wins in whatever order a later attempt recalls them. Others give 0.
func (t *thread) write(values map[string]json.RawMessage, position int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, value := range values {
		if position == 0 || position > t.written[key] {
			t.state[key], t.written[key] = value, position
		}
	}
}
