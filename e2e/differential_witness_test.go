package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// witness is the outside world of generated programs: their service, their model
// and the person whom they ask. It remembers all that it was sent, and can hold
// each program at one of its calls until a restart.
type witness struct {
	URL string

	mu sync.Mutex
	// receipts holds "SENT GOT" for each time that an effect arrived, by its name.
	receipts map[string][]string
	// consents counts how often a person has let a POST be sent again, and unasked
	// names those that came again before that.
	consents map[string]int
	unasked  []string
	// holds has an entry for each program that is yet to be held, or is held now.
	holds map[int]*hold
}

type hold struct {
	// callsLeft counts down to the call that is held. Those after it, in other branches, are held too.
	callsLeft int
	// effects names what is held.
	effects []string
	// requests counts those of them that are requests or commands, which a drain must wait for.
	requests int
	released chan struct{}
}

func newWitness(t *testing.T) *witness {
	w := &witness{receipts: map[string][]string{}, consents: map[string]int{}, holds: map[int]*hold{}}
	server := httptest.NewServer(w)
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	w.URL = server.URL
	return w
}

// ServeHTTP counts a request as done on arrival, as a service that then stalls would.
func (w *witness) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return
	}
	name := strings.TrimPrefix(request.URL.Path, "/")
	w.mu.Lock()
	if request.Method == http.MethodPost && len(w.receipts[name]) > w.consents[name] {
		w.unasked = append(w.unasked, name)
	}
	reply, h := w.receive(name, request.URL.RawQuery+string(body)), w.reach(name)
	if h != nil {
		h.requests++
	}
	w.mu.Unlock()
	if h != nil {
		select {
		case <-h.released:
		case <-request.Context().Done():
		}
	}
	fmt.Fprint(response, reply)
}

// model has an agent call its inline tool, and then answer.
func (w *witness) model(request fakemodel.Request) fakemodel.Reply {
	if request.Step() == 0 {
		return fakemodel.Call("act", "{}")
	}
	name, sent, _ := strings.Cut(strings.SplitN(request.Prompt(), "\n", 2)[0], " ")
	w.mu.Lock()
	defer w.mu.Unlock()
	return fakemodel.Text(w.receive(name, sent))
}

// question returns the answer to a program's own question, unless the program is held at it.
func (w *witness) question(name, prompt string) (answer string, held bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.reach(name) != nil {
		return "", true
	}
	return w.receive(name, prompt), false
}

func (w *witness) consent(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.consents[name]++
}

// receive returns a reply that is never given twice. The caller holds the lock.
func (w *witness) receive(name, sent string) string {
	reply := fmt.Sprintf("reply-%d-%d", len(w.receipts), len(w.receipts[name]))
	w.receipts[name] = append(w.receipts[name], sent+" "+reply)
	return reply
}

// reach counts a program's call, and returns its hold if the call must wait. The caller holds the lock.
func (w *witness) reach(name string) *hold {
	var program int
	_, _ = fmt.Sscanf(name, "p%x", &program) // An unknown name then counts for program 0, which does not exist.
	h := w.holds[program]
	if h == nil {
		return nil
	}
	if h.callsLeft--; h.callsLeft > 0 {
		return nil
	}
	h.effects = append(h.effects, name)
	return h
}

// holdAt makes a program's nth call from now wait.
func (w *witness) holdAt(program, call int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holds[program] = &hold{callsLeft: call, released: make(chan struct{})}
}

// held returns a copy of a program's hold.
func (w *witness) held(program int) hold {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h := w.holds[program]; h != nil {
		return *h
	}
	return hold{}
}

// release lets a program's calls through, until the next holdAt.
func (w *witness) release(program int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h := w.holds[program]; h != nil {
		close(h.released)
		delete(w.holds, program)
	}
}
