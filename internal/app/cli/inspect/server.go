// Package inspect lets a debugger on this machine attach to a run's program.
//
// The inspector can read all of the program's secrets, so its address has a random part. That part
// can be discovered only until the run's program starts, which is before any of its agents has a command.
package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/gorilla/websocket"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Server serves one run at a time. Call Listen, and then Expect before each run.
type Server struct {
	// Say tells the person how to attach.
	Say func(format string, args ...any)

	address string

	mu      sync.Mutex
	program Program
	token   string
	// discoverable ends when the run's first attempt starts.
	discoverable bool
	// target is nil until the run has a process.
	target *target
}

// Listen serves on a port of the loopback address, until stop is called. 0 picks one.
func (s *Server) Listen(port uint16) (stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(int(port)))
	if err != nil {
		return nil, fault.New(fault.Validation, "--inspect cannot listen: %v", err).WithHint("choose another port with --inspect=PORT")
	}
	s.address = listener.Addr().String()
	server := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // It ends when it is closed.
	return func() { _ = server.Close() }, nil
}

// Expect makes a new address, for the next run.
func (s *Server) Expect(program Program) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.program, s.token, s.discoverable, s.target = program, uuid.NewString(), true, nil
}

// Attach is the worker's Debugger.
func (s *Server) Attach(ctx context.Context, messages io.Reader, commands io.Writer, paused func(bool)) error {
	s.mu.Lock()
	t := newTarget(s.program, commands, paused)
	s.target = t
	address, first := s.address+"/"+s.token, s.discoverable
	s.mu.Unlock()
	go t.forward(messages)

	if first {
		_, port, _ := net.SplitHostPort(s.address)
		s.Say("Waiting for a debugger at ws://%s\n"+
			"  Chrome:  open %s\n"+
			`  VS Code: in launch.json, {"name": "Trestle", "type": "node", "request": "attach", "port": %s, "autoAttachChildProcesses": false}`,
			address, devtoolsURL(address), port)
	} else {
		s.Say("The program has a new process. Waiting for a debugger again at ws://%s", address)
	}
	select {
	case <-t.started:
	case <-t.ended:
		return fault.New(fault.Crashed, "the program's process ended before a debugger attached")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	s.mu.Lock()
	s.discoverable = false
	s.mu.Unlock()
	s.Say("The debugger has attached. The program stops before its first line.")
	return nil
}

func devtoolsURL(address string) string {
	return "devtools://devtools/bundled/js_app.html?experiments=true&v8only=true&ws=" + address
}

// ServeHTTP answers as Node's inspector does.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	program, token, t, discoverable := s.program, s.token, s.target, s.discoverable
	s.mu.Unlock()
	// A web page can point its own name at this address.
	if host, _, _ := net.SplitHostPort(r.Host); host != "localhost" && !net.ParseIP(host).IsLoopback() {
		http.Error(w, "use the host 127.0.0.1", http.StatusForbidden)
		return
	}
	answer := func(value any) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // The client has gone.
	}
	switch path := r.URL.Path; {
	case path == "/json/version":
		answer(map[string]string{"Browser": "node.js", "Protocol-Version": "1.1"})
	case path == "/json" || path == "/json/list":
		targets := []map[string]string{}
		if address := s.address + "/" + token; t != nil && discoverable {
			targets = append(targets, map[string]string{
				"id": token, "type": "node", "title": fmt.Sprint("Trestle: ", program.Name), "description": "node.js instance", "url": program.entryURL,
				"webSocketDebuggerUrl": "ws://" + address, "devtoolsFrontendUrl": devtoolsURL(address),
			})
		}
		answer(targets)
	case t != nil && path == "/"+token:
		// Whoever has the token is the author, and DevTools has an origin of its own.
		upgrader := websocket.Upgrader{CheckOrigin: func(*http.Request) bool { return true }}
		if client, err := upgrader.Upgrade(w, r, nil); err == nil {
			t.serve(client)
		}
	default:
		http.NotFound(w, r)
	}
}
