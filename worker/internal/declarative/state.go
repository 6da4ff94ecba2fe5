package declarative

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
)

const stateFormat = 1

var errNewerSession = fault.New(fault.Unsupported, "a newer worker wrote this session").WithHint("upgrade this worker")

// sessionState is what a session keeps between turns. The runner keeps it only if the turn completes.
type sessionState struct {
	mu      sync.Mutex
	threads map[string]*thread
	// base is set for a draft, which holds what one try has added to it.
	base *sessionState
}

type draftKey struct{}

// Draft holds back the state and the history that are written under the context, until
// commit is called. A failed try is not recalled after a restart, so it must leave neither.
func (rt *Runtime) Draft(ctx context.Context) (_ context.Context, commit func()) {
	draft := &sessionState{threads: map[string]*thread{}, base: rt.sessionOf(ctx)}
	return context.WithValue(ctx, draftKey{}, draft), func() {
		for path, t := range draft.threads {
			if path != "" { // Only the flow's own thread is shared with other branches.
				t.base.history = t.history
			}
			for key, value := range t.state {
				t.base.write(map[string]json.RawMessage{key: value}, t.written[key])
			}
		}
	}
}

func (rt *Runtime) sessionOf(ctx context.Context) *sessionState {
	if draft, ok := ctx.Value(draftKey{}).(*sessionState); ok {
		return draft
	}
	return &rt.session
}

// thread is what one agent remembers, or without a history, the flow itself.
type thread struct {
	history []*agentloopv1.Message
	// base is the thread that a draft's lies over.
	base *thread

	mu    sync.Mutex
	state map[string]json.RawMessage
	// written holds the position of each key's last write in this turn.
	written map[string]int64
}

func newThread() *thread {
	return &thread{state: map[string]json.RawMessage{}, written: map[string]int64{}}
}

func (ss *sessionState) load(stored *runnerv1.SessionState) error {
	if ss.threads = map[string]*thread{}; stored.GetFormat() > stateFormat {
		return errNewerSession
	}
	for _, s := range stored.GetThreads() {
		t := ss.thread(s.GetPath())
		t.history = s.GetHistory()
		if err := json.Unmarshal([]byte(cmp.Or(s.GetStateJson(), "{}")), &t.state); err != nil {
			return err
		}
	}
	return nil
}

func (ss *sessionState) thread(path string) *thread {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.threads[path] == nil {
		t := newThread()
		if ss.base != nil {
			t.base = ss.base.thread(path)
			t.history = t.base.history
		}
		ss.threads[path] = t
	}
	return ss.threads[path]
}

func (ss *sessionState) stored() *runnerv1.SessionState {
	stored := &runnerv1.SessionState{Format: stateFormat}
	for _, path := range slices.Sorted(maps.Keys(ss.threads)) {
		t := ss.threads[path]
		stored.Threads = append(stored.Threads, &runnerv1.Thread{Path: path, History: t.history, StateJson: string(t.read())})
	}
	return stored
}

func (t *thread) read() json.RawMessage {
	all := map[string]json.RawMessage{}
	t.copyTo(all)
	return jsonvalue.Encode(all)
}

func (t *thread) copyTo(all map[string]json.RawMessage) {
	if t.base != nil {
		t.base.copyTo(all)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.Copy(all, t.state)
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
