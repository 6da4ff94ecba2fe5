package inspect

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorilla/websocket"

	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/sdk"
)

// ownID is that of the one command which no debugger has sent.
const ownID = math.MaxInt32

const maxCommandBytes = 64 << 20

var bundleURL = regexp.MustCompile(`/package/` + regexp.QuoteMeta(archive.BundleFile) + `$`)

// message is a command, its response or an event. The zero one tells the process that its debugger has gone.
type message struct {
	ID     *int64                     `json:"id,omitempty"`
	Method string                     `json:"method,omitempty"`
	Params map[string]json.RawMessage `json:"params,omitempty"`
}

func field[T any](m message, name string) (value T) {
	_ = json.Unmarshal(m.Params[name], &value) // What is missing is zero.
	return value
}

// with returns the message with more parameters.
func (m message) with(params map[string]any) []byte {
	if m.Params == nil {
		m.Params = map[string]json.RawMessage{}
	}
	for name, value := range params {
		m.Params[name], _ = json.Marshal(value) // They are plain values.
	}
	text, _ := json.Marshal(m) // Its raw parts have been parsed.
	return text
}

// target is one process of the program, which has at most one debugger at a time.
type target struct {
	program  Program
	commands io.Writer
	paused   func(bool)
	// started is closed once a debugger is ready for the program, and ended with the process.
	started, ended chan struct{}
	// firstStop is the ID of the breakpoint before the program's first line.
	firstStop string

	mu     sync.Mutex
	client *websocket.Conn
}

func newTarget(program Program, commands io.Writer, paused func(bool)) *target {
	return &target{program: program, commands: commands, paused: paused, started: make(chan struct{}), ended: make(chan struct{})}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (t *target) send(m message, params map[string]any) {
	_, _ = t.commands.Write(append(m.with(params), '\n')) // forward notices a process that has ended.
}

// serve passes on a debugger's commands until it goes. The program then runs on, as it does in Node.
func (t *target) serve(client *websocket.Conn) {
	defer client.Close()
	t.mu.Lock()
	refused := t.client != nil || isClosed(t.ended)
	if !refused {
		t.client = client
	}
	t.mu.Unlock()
	if refused {
		why := websocket.FormatCloseMessage(websocket.ClosePolicyViolation, "another debugger is attached, or the process has ended")
		_ = client.WriteControl(websocket.CloseMessage, why, time.Now().Add(time.Second))
		return
	}
	client.SetReadLimit(maxCommandBytes)
	for {
		var command message
		if client.ReadJSON(&command) != nil || command.Method == "" {
			break
		}
		// A debugger learns of the source map only as the bundle loads, and needs this stop to bind its breakpoints.
		if command.Method == "Runtime.runIfWaitingForDebugger" && !isClosed(t.started) {
			t.send(message{ID: new(int64(ownID)), Method: "Debugger.setBreakpointByUrl"}, map[string]any{"urlRegex": bundleURL.String(), "lineNumber": 0})
		}
		t.send(command, nil)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.client = nil
	t.send(message{}, nil)
	if isClosed(t.started) {
		t.paused(false)
	}
}

// forward passes the process's messages to the debugger, until the process ends.
func (t *target) forward(messages io.Reader) {
	for lines := bufio.NewReader(messages); ; {
		line, err := lines.ReadBytes('\n')
		t.mu.Lock()
		client := t.client
		if err != nil {
			close(t.ended)
		} else if client != nil {
			line = t.translate(bytes.TrimSpace(line)) // `node inspect` takes nothing after the JSON.
		}
		t.mu.Unlock()
		switch {
		case err != nil && client != nil:
			_ = client.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""), time.Now().Add(time.Second))
			_ = client.Close()
			return
		case err != nil:
			return
		case client != nil && line != nil:
			_ = client.WriteMessage(websocket.TextMessage, line) // serve notices a debugger that has gone.
		}
	}
}

// translate returns what the debugger gets of a message, or nil for nothing.
func (t *target) translate(line []byte) []byte {
	var m struct {
		message
		Result struct{ BreakpointID string }
	}
	_ = json.Unmarshal(line, &m) // What does not fit is not ours.
	switch {
	case m.ID != nil && *m.ID == ownID:
		if !isClosed(t.started) { // An error is from a tool that only profiles, and needs no stop.
			t.firstStop = m.Result.BreakpointID
			close(t.started)
		}
		return nil
	case m.Method == "Debugger.scriptParsed" && bundleURL.MatchString(field[string](m.message, "url")):
		return m.with(map[string]any{"sourceMapURL": t.program.sourceMapURL})
	case m.Method == "Debugger.breakpointResolved" && field[string](m.message, "breakpointId") == t.firstStop:
		return nil
	case m.Method == "NodeWorker.attachedToWorker" && strings.HasSuffix(field[struct{ URL string }](m.message, "workerInfo").URL, "/"+sdk.InspectedFile):
		return nil // This thread carries the messages, so a debugger that paused it could not resume it.
	case m.Method == "Debugger.resumed":
		t.paused(false)
	case m.Method == "Debugger.paused":
		t.paused(true)
		if slices.Contains(field[[]string](m.message, "hitBreakpoints"), t.firstStop) {
			return m.with(map[string]any{"reason": "Break on start", "hitBreakpoints": []string{}}) // As for `node --inspect-brk`.
		}
	}
	return line
}
