package chromium

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync"

	"github.com/trestle-run/trestle/services/computer/internal/daemon"
)

// maxMessage is what Chromium itself takes on its pipe.
const maxMessage = 100 << 20

// ErrGone is the error of every call once Chromium has exited.
var ErrGone = errors.New("it has exited")

// Args are a method's parameters.
type Args = map[string]any

// Event is something that Chromium says unasked.
type Event struct {
	// Session is empty for the browser itself.
	Session, Method string
	Params          json.RawMessage
}

// Refusal is Chromium's answer to a call that it could not carry out.
type Refusal struct{ Message string }

func (r *Refusal) Error() string { return r.Message }

// Chromium is a running browser. It is safe for concurrent use.
type Chromium struct {
	process *daemon.Process
	in, out *os.File
	gone    chan struct{}

	mu   sync.Mutex
	last int
	open map[int]call
}

type call struct {
	session  string
	answered chan message
}

type message struct {
	ID                int
	SessionID, Method string
	Params, Result    json.RawMessage
	Error             *Refusal
}

// Call waits for a method's result, which it decodes into result unless that is nil.
func (c *Chromium) Call(ctx context.Context, session, method string, args Args, result any) error {
	answered := make(chan message, 1)
	id := c.send(session, method, args, answered)
	defer c.take(id)
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.gone:
		return ErrGone
	case m := <-answered:
		if m.Error != nil {
			return m.Error
		} else if result == nil {
			return nil
		}
		return json.Unmarshal(m.Result, result)
	}
}

// Send calls a method and does not wait. A session's calls are carried out in order.
func (c *Chromium) Send(session, method string, args Args) { c.send(session, method, args, nil) }

func (c *Chromium) send(session, method string, args Args, answered chan message) int {
	c.mu.Lock()
	c.last++
	id := c.last
	if answered != nil {
		c.open[id] = call{session, answered}
	}
	c.mu.Unlock()
	text, _ := json.Marshal(struct { // Only plain values come here.
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  Args   `json:"params,omitempty"`
	}{id, session, method, args})
	_, _ = c.out.Write(append(text, 0)) // Reading notices a broken pipe.
	return id
}

func (c *Chromium) take(id int) chan message {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.open, id)
	return c.open[id].answered
}

func (c *Chromium) read(hear func(Event)) {
	defer close(c.gone)
	in := bufio.NewScanner(c.in)
	in.Buffer(make([]byte, 64<<10), maxMessage)
	searched := 0
	in.Split(func(data []byte, _ bool) (int, []byte, error) {
		i := bytes.IndexByte(data[searched:], 0)
		if i < 0 {
			searched = len(data)
			return 0, nil, nil
		}
		i, searched = i+searched, 0
		return i + 1, data[:i], nil
	})
	for in.Scan() {
		var m message
		if json.Unmarshal(in.Bytes(), &m) != nil {
			continue
		}
		if m.ID == 0 {
			hear(Event{m.SessionID, m.Method, m.Params})
			c.abandon(m)
		} else if answered := c.take(m.ID); answered != nil {
			answered <- m
		}
	}
}

// abandon fails the calls to a target that has detached or crashed, which Chromium never answers.
func (c *Chromium) abandon(event message) {
	target := struct{ SessionID string }{event.SessionID}
	if event.Method == "Target.detachedFromTarget" {
		_ = json.Unmarshal(event.Params, &target)
	} else if event.Method != "Inspector.targetCrashed" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, open := range c.open {
		if open.session == target.SessionID {
			open.answered <- message{Error: &Refusal{"the page or frame is gone"}}
			delete(c.open, id)
		}
	}
}

// Gone is closed when Chromium has exited.
func (c *Chromium) Gone() <-chan struct{} { return c.gone }

// Close returns when all its processes are gone.
func (c *Chromium) Close() {
	c.process.Kill()
	c.in.Close()
	c.out.Close()
	<-c.gone
}
