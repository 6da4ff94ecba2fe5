package e2e

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/platform/certs"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// clientSite is a server with the workflows that the clients' scenarios call, by slug.
type clientSite struct {
	*client
	echo, asker, publisher, worker, chat, typed string
	// certs holds a certificate for a relay, and its authority, which the clients trust.
	certs string
}

func newClientSite(t *testing.T) *clientSite {
	c := own(t, startDev, map[string]string{"TRESTLE_WARM_PROCESSES": "2"})
	deploy := func(source string) string {
		p := newPkg(t, "", source)
		c.ok("deploy", p.Dir)
		return p.Slug
	}
	dir := t.TempDir()
	must(t, certs.Write(dir, []string{"127.0.0.1"}, time.Hour))
	return &clientSite{
		client: c,
		certs:  filepath.Join(dir, certs.Public),
		echo: deploy(`export default (input) => {
			if (input?.fail) throw Object.assign(new Error("none are left"), { code: "SOLD_OUT", hint: "order more" });
			return input;
		};`),
		asker: deploy(`import { humanInput, phase } from "@trestle/sdk";
			export default async (question) => {
				phase("before");
				const answer = await humanInput({ key: "ship", prompt: "Ship it?", input: { kind: "choice", options: ["yes", "no"], allowOther: false }, ...question });
				phase("after");
				return answer;
			};`),
		publisher: deploy(`import { artifacts } from "@trestle/sdk";
			export default async () => {
				await artifacts.write("größe.txt", "text/plain", "größe", { rows: 1 });
				await artifacts.write("large.bin", "application/octet-stream", Uint8Array.from({ length: 2_500_000 }, (_, i) => i % 251));
			};`),
		worker: deploy(`import { agent } from "@trestle/sdk"; export default () => agent("Work.", { name: "coder", humanInput: true });`),
		chat:   deploy(`import { Agent } from "@trestle/sdk/define"; export default Agent({ id: "support", instructions: "Help." });`),
		typed: deploy(`export const inputSchema = { type: "object", properties: { count: { type: "integer" } } };
			export default (input) => input;`),
	}
}

// tree is decoded JSON. A date, bytes and an integer past 2^53 are strings that begin with "date:", "bytes:" and "integer:".
type tree struct{ v any }

// at follows a path of keys and indexes, such as "items.0.id".
func (n tree) at(path string) tree {
	for key := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		members, _ := n.v.(map[string]any)
		items := n.items()
		if i, err := strconv.Atoi(key); err == nil && i < len(items) {
			n = items[i]
		} else {
			n = tree{members[key]}
		}
	}
	return n
}

func (n tree) items() (items []tree) {
	list, _ := n.v.([]any)
	for _, item := range list {
		items = append(items, tree{item})
	}
	return items
}

// String is a string's own text, and the JSON of anything else, with sorted keys.
func (n tree) String() string {
	if text, isString := n.v.(string); isString {
		return text
	}
	text, _ := json.Marshal(n.v)
	return string(text)
}

func (n tree) MarshalJSON() ([]byte, error) { return json.Marshal(n.v) }

// each joins what each item has at a path.
func (n tree) each(path string) string {
	var found []string
	for _, item := range n.items() {
		found = append(found, item.at(path).String())
	}
	return strings.Join(found, " ")
}

// An object is a value, and options are what a method takes by name.
type (
	object  = map[string]any
	options map[string]any
)

// driver has a client in another process make calls. A copy may have other settings.
type driver struct {
	*clientSite
	t       *testing.T
	name    string
	process *exec.Cmd
	stderr  *lockedBuffer
	stdin   io.Writer
	replies <-chan tree

	url string
	// With several tokens, the client gets a function that gives them in turn.
	tokens     []string
	retryForMS *int
	// page asks a list for one page, and take leaves a stream after that many events.
	page *string
	take int
}

func (s *clientSite) drive(name, dir string, command ...string) *driver {
	cmd := exec.CommandContext(s.t.Context(), command[0], command[1:]...)
	stderr, replies := new(lockedBuffer), make(chan tree, 1000)
	authority := filepath.Join(s.certs, rpc.CAFile)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, baseEnv(dir, map[string]string{"TRESTLE_CA_FILE": authority, "NODE_EXTRA_CA_CERTS": authority}), stderr
	stdin, err := cmd.StdinPipe()
	must(s.t, err)
	stdout, err := cmd.StdoutPipe()
	must(s.t, err)
	must(s.t, cmd.Start())
	go func() {
		defer close(replies)
		var reply any
		for lines := json.NewDecoder(stdout); lines.Decode(&reply) == nil; reply = nil {
			replies <- tree{reply}
		}
	}()
	s.t.Cleanup(func() {
		_ = cmd.Wait() // The end of the test's context has killed it.
		equal(s.t, name+"'s warnings", stderr.String(), "")
	})
	return &driver{clientSite: s, name: name, process: cmd, stderr: stderr, stdin: stdin, replies: replies, url: s.URL, tokens: []string{s.Token}}
}

func eachDriver(t *testing.T, drivers []*driver, play func(driver)) {
	subtests := map[string]func(*testing.T){}
	for _, d := range drivers {
		subtests[d.name] = func(t *testing.T) {
			own, site := *d, *d.clientSite
			site.client = site.site.client(t)
			own.t, own.clientSite = t, &site
			play(own)
		}
	}
	together(t, subtests)
}

// begin calls a method by its name in TypeScript, and does not wait for it.
func (d driver) begin(method string, args ...any) {
	d.t.Helper()
	named, positional := options{}, []any{}
	for _, arg := range args {
		if given, ok := arg.(options); ok {
			named = given
		} else {
			positional = append(positional, arg)
		}
	}
	must(d.t, json.NewEncoder(d.stdin).Encode(object{
		"url": d.url, "tokens": d.tokens, "retryFor": d.retryForMS, "page": d.page, "take": d.take,
		"method": method, "args": positional, "options": named,
	}))
}

// next returns an object with an "event" of a stream, or with the call's "value" or "error".
func (d driver) next() tree {
	d.t.Helper()
	reply := receive(d.t, "the client's reply", d.replies)
	if reply.v == nil {
		d.t.Fatalf("the driver has ended:\n%s", d.stderr)
	}
	return reply
}

// eventsUntil returns a stream's events, up to the first of a type or else to its end.
func (d driver) eventsUntil(last string) tree {
	d.t.Helper()
	var events []any
	for {
		reply := d.next()
		if reply.at("error").v != nil {
			d.t.Fatalf("the stream failed: %s", reply)
		}
		event := reply.at("event")
		if event.v != nil {
			events = append(events, event.v)
		}
		if event.v == nil || event.at("type").v == last {
			return tree{events}
		}
	}
}

// call makes a call that must succeed. For a stream it returns all events.
func (d driver) call(method string, args ...any) tree {
	d.t.Helper()
	d.begin(method, args...)
	if method == "events" {
		return d.eventsUntil("")
	}
	reply := d.next()
	if reply.at("error").v != nil {
		d.t.Fatalf("%s failed: %s", method, reply)
	}
	return reply.at("value")
}

// refused makes a call that must fail with the code, and returns the error.
func (d driver) refused(code, method string, args ...any) tree {
	d.t.Helper()
	d.begin(method, args...)
	reply := d.next()
	if reply.at("error.code").v != code {
		d.t.Fatalf("%s gave %s, want the error %s", method, reply, code)
	}
	return reply.at("error")
}

// has checks a value against paths and what they must hold, in turn.
func (d driver) has(value tree, pairs ...any) {
	d.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got, want := value.at(pairs[i].(string)).String(), fmt.Sprint(pairs[i+1]); got != want {
			d.t.Errorf("at %q is %.500s, want %.500s, in %.2000s", pairs[i], got, want, value)
		}
	}
}

// relay stands between a client and the server, and does to a call what a bad network would.
type relay struct {
	URL string
	// Began and Ended get the name of each method that is passed on.
	Began, Ended chan string

	server http.Handler
	mu     sync.Mutex
	faults map[string][]http.HandlerFunc
	counts map[string]int
}

func (s *clientSite) newRelay(t *testing.T) *relay {
	target, err := url.Parse(s.URL)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0) // Clients are meant to hang up.
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	r := &relay{
		Began: make(chan string, 1000), Ended: make(chan string, 1000),
		server: proxy, faults: map[string][]http.HandlerFunc{}, counts: map[string]int{},
	}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	t.Cleanup(server.CloseClientConnections)
	r.URL = server.URL
	return r
}

// relayed returns a copy of d that calls through a new relay.
func (d driver) relayed() (driver, *relay) {
	r := d.newRelay(d.t)
	d.url = r.URL
	return d, r
}

// overTLS returns a copy of d that calls the relay over TLS, and HTTP/2 if the client speaks that.
func (d driver) overTLS(r *relay) driver {
	cert, err := tls.LoadX509KeyPair(filepath.Join(d.certs, rpc.CertFile), filepath.Join(d.certs, rpc.KeyFile))
	must(d.t, err)
	server := httptest.NewUnstartedServer(r)
	server.EnableHTTP2, server.TLS = true, &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	d.t.Cleanup(server.Close)
	d.t.Cleanup(server.CloseClientConnections)
	d.url = server.URL
	return d
}

func (r *relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	method := path.Base(req.URL.Path)
	r.mu.Lock()
	r.counts[method]++
	var fault http.HandlerFunc
	if waiting := r.faults[method]; len(waiting) > 0 {
		fault, r.faults[method] = waiting[0], waiting[1:]
	}
	r.mu.Unlock()
	if fault != nil {
		fault(w, req)
		return
	}
	r.Began <- method
	defer func() { r.Ended <- method }()
	r.server.ServeHTTP(w, req)
}

// once has each handler take one of the method's next calls.
func (r *relay) once(method string, faults ...http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[method] = append(r.faults[method], faults...)
}

func (r *relay) count(method string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.counts[method]
}

// loseRequest hangs up on a call that has had no effect.
func loseRequest(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// loseReply hangs up on a call that has had its effect.
func (r *relay) loseReply(_ http.ResponseWriter, req *http.Request) {
	r.server.ServeHTTP(httptest.NewRecorder(), req)
	panic(http.ErrAbortHandler)
}

// cutReply ends a reply two thirds of the way through, as if that were all of it.
func (r *relay) cutReply(w http.ResponseWriter, req *http.Request) {
	whole := httptest.NewRecorder()
	r.server.ServeHTTP(whole, req)
	w.Header().Set("Content-Type", whole.Header().Get("Content-Type"))
	w.Header().Set("Connect-Content-Encoding", whole.Header().Get("Connect-Content-Encoding"))
	_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()*2/3])
}
