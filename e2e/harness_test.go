// Package e2e drives the built binary. Only the model is not real.
//
// A test takes the first of these that will do, since each costs more than the last:
//
//   - onDev, for the worker, the SDK, the CLI and the dashboard's pages.
//   - onRaceDev, for a few of those in which the worker does many things at once.
//   - bothModes, for a query, Redis, Vault, S3 or TLS between processes.
//   - own(t, startDev, ...), for a test that changes a setting or kills a process.
//   - bothModesOwn, for such a test of a back end. Rather add a step to one that exists.
//
// The first three share their servers, so a test uses names of its own.
package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// patience bounds every wait. Nothing waits that long unless it is broken.
const patience = 90 * time.Second

var (
	binary  string
	scratch string // Outlives every test.
	// models stands at the shared servers' provider URLs, and hands each request
	// to the test that owns the model which it names.
	models     *httptest.Server
	modelOwner sync.Map
	serial     atomic.Int64
)

func TestMain(m *testing.M) {
	var err error
	if scratch, err = servers.TempDir(); err == nil {
		binary = filepath.Join(scratch, "trestle")
		err = build(binary, nil)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	models = httptest.NewServer(http.HandlerFunc(routeModel))
	code := m.Run()
	stopShared()
	if reports := raceReports(); reports != "" {
		fmt.Printf("%sFAIL: the race detector has found a race in a server\n", reports)
		code = 1
	}
	os.Exit(code)
}

// build leaves out the debugger's tables, which take most of the linker's time.
func build(output string, env []string, flags ...string) error {
	cmd := exec.Command("go", slices.Concat([]string{"build", "-ldflags=-w", "-o", output}, flags, []string{"../cmd/trestle"})...)
	cmd.Env = append(os.Environ(), env...)
	if complaints, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %s: %w\n%s", output, err, complaints)
	}
	return nil
}

func routeModel(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var named struct{ Model string }
	_ = json.Unmarshal(body, &named)
	owner, ok := modelOwner.Load(named.Model)
	if !ok {
		http.Error(w, `{"error":{"message":"no test owns this model"}}`, http.StatusBadRequest)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	owner.(http.Handler).ServeHTTP(w, r)
}

// model is one test's fake model, which every server can reach.
type model struct {
	*fakemodel.Server
	// Options selects it in a program: agent("hi", { ...MODEL }), once
	// withModel has filled that in.
	Options string
}

func newModel(t *testing.T, wire fakemodel.Wire, handler fakemodel.Handler) model {
	server, name := fakemodel.New(t, handler), unique("model")
	target, _ := url.Parse(server.URL)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.FlushInterval = -1
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	modelOwner.Store(name, proxy)
	return model{server, fmt.Sprintf("({ provider: %q, model: %q })", wire, name)}
}

// withModel replaces MODEL in a program's source.
func (m model) withModel(source string) string { return strings.ReplaceAll(source, "MODEL", m.Options) }

// providerEnv has keys and URLs for both wires, and no default route.
func providerEnv() map[string]string {
	return map[string]string{
		"ANTHROPIC_API_KEY": fakemodel.Key, "ANTHROPIC_BASE_URL": models.URL,
		"OPENAI_API_KEY": fakemodel.Key, "OPENAI_BASE_URL": models.URL + "/v1",
		"TRESTLE_MODEL": "", "TRESTLE_MODEL_RETRY_DELAY": "10ms", "TRESTLE_CANCEL_GRACE": "1s",
		"TRESTLE_NOTIFY_ALLOW": "127.0.0.1/32", "TRESTLE_INFERENCE_ALLOW": "127.0.0.1/32",
	}
}

// unique returns a name that no other test has.
func unique(prefix string) string { return fmt.Sprintf("%s-%d", prefix, serial.Add(1)) }

// writeFiles makes a directory from names and contents in turn.
func writeFiles(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		file := filepath.Join(dir, files[i])
		must(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(files[i+1]), 0o644)))
	}
	return dir
}

// pkg is a workflow's directory.
type pkg struct{ Dir, Slug string }

// newPkg writes a package with a slug of its own. fields are more members of
// its descriptor, such as `"env": {"A": "b"}`, and files are as for writeFiles.
func newPkg(t *testing.T, fields, source string, files ...string) pkg {
	t.Helper()
	slug := unique("flow")
	if !strings.Contains(fields, `"triggers"`) {
		fields = `"triggers": [{"kind": "manual"}], ` + fields
	}
	return pkg{writeFiles(t, append(files, "workflow.jsonc", fmt.Sprintf(`{"slug": %q, %s}`, slug, fields), "src/index.ts", source)...), slug}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// matches checks text against each regular expression.
func matches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("no match for %q in:\n%s", pattern, text)
		}
	}
}

// eventually polls for a state that has no signal of its own. For one that the API shows, use poll.
func eventually(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for began := time.Now(); !reached(); time.Sleep(servers.PollPause(began)) {
		if time.Since(began) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// receive waits for a signal.
func receive[T any](t *testing.T, what string, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// checkpoint is a loopback URL at which a program stops, by fetching it, until
// the test lets it go on.
type checkpoint struct {
	URL string
	// Reached gets each visit's query string.
	Reached chan string
	// Left gets a value when a visitor hangs up before Open.
	Left chan struct{}
	// Open lets everyone through from now on.
	Open func()
}

func newCheckpoint(t *testing.T) checkpoint {
	opened := make(chan struct{})
	c := checkpoint{Reached: make(chan string, 1000), Left: make(chan struct{}, 1000), Open: sync.OnceFunc(func() { close(opened) })}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		c.Reached <- r.URL.RawQuery
		select {
		case <-opened:
		case <-r.Context().Done():
			c.Left <- struct{}{}
		}
	}))
	t.Cleanup(server.Close)
	t.Cleanup(c.Open)
	c.URL = server.URL
	return c
}

// waiter is a program that stops at c, and then returns its attempt's number.
func (c checkpoint) waiter() string {
	return fmt.Sprintf(`export default async (_, { attempt, signal }) => { await fetch("%s?" + attempt, { signal }); return attempt; };`, c.URL)
}
