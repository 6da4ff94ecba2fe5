package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// client is a user at a shell. Its site is nil if there is no server.
type client struct {
	*site
	t    *testing.T
	home string
	Env  map[string]string
}

// alone is a user with no server, whose commands start the services themselves.
func alone(t *testing.T) *client {
	return &client{t: t, home: t.TempDir(), Env: withProviders(map[string]string{"TRESTLE_DATA_DIR": t.TempDir(), "TRESTLE_WORK_DIR": t.TempDir()})}
}

func (s *site) client(t *testing.T) *client {
	return &client{site: s, t: t, home: t.TempDir(), Env: map[string]string{"TRESTLE_URL": s.URL, "TRESTLE_TOKEN": s.Token, "TRESTLE_CA_FILE": s.CAFile}}
}

// with returns a copy of c with names and values of variables changed.
func (c *client) with(pairs ...string) *client {
	other := *c
	other.Env = maps.Clone(c.Env)
	for i := 0; i < len(pairs); i += 2 {
		other.Env[pairs[i]] = pairs[i+1]
	}
	return &other
}

type outcome struct {
	Stdout, Stderr string
	Code           int
}

// process is a command under way.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr lockedBuffer
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

// spawn starts trestle, which is killed at the test's end at the latest.
func (c *client) spawn(stdin string, args ...string) *process {
	c.t.Helper()
	p := &process{Cmd: exec.CommandContext(bounded(c.t), binary, args...), t: c.t}
	p.Env, p.Dir, p.Stdin, p.Stdout, p.Stderr = baseEnv(c.home, c.Env), c.home, strings.NewReader(stdin), &p.stdout, &p.stderr
	must(c.t, p.Start())
	c.t.Cleanup(func() { _ = p.Wait() })
	return p
}

func (p *process) wait() outcome {
	p.t.Helper()
	if err := p.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		p.t.Fatal(err)
	}
	return outcome{p.stdout.String(), p.stderr.String(), p.ProcessState.ExitCode()}
}

// try runs trestle, whatever becomes of it.
func (c *client) try(args ...string) outcome {
	c.t.Helper()
	return c.spawn("", args...).wait()
}

// ok runs trestle, which must succeed, and returns its trimmed stdout.
func (c *client) ok(args ...string) string {
	c.t.Helper()
	out := c.try(args...)
	if out.Code != 0 {
		c.t.Fatalf("trestle %q exited with %d:\n%s%s", args, out.Code, out.Stdout, out.Stderr)
	}
	return strings.TrimSpace(out.Stdout)
}

// fails runs trestle, which must fail, and returns its stderr.
func (c *client) fails(args ...string) string {
	c.t.Helper()
	out := c.try(args...)
	if out.Code == 0 {
		c.t.Fatalf("trestle %q succeeded:\n%s%s", args, out.Stdout, out.Stderr)
	}
	return out.Stderr
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return v
}

// run is what --json prints of a run.
type run struct {
	ID, Status, Workflow, QueuedReason string
	WorkflowVersion, Attempt           int
	Output                             json.RawMessage
	Error                              struct{ Code, Message, Hint, Stack string }
	Usage                              struct {
		InputTokens, OutputTokens, ModelCalls int
		CostUSD                               float64
	}
	StartTime, EndTime string
	// Stderr is the progress that `trestle run` showed.
	Stderr string `json:"-"`
}

// run runs a directory or a slug to its end, whichever that is.
func (c *client) run(what string, flags ...string) run {
	c.t.Helper()
	out := c.try(append([]string{"run", what, "--json"}, flags...)...)
	r := decode[run](c.t, out.Stdout)
	if r.Stderr = out.Stderr; r.ID == "" || (out.Code == 0) != (r.Status == "completed") {
		c.t.Fatalf("trestle run exited with %d:\n%s%s", out.Code, out.Stdout, out.Stderr)
	}
	return r
}

// output is the JSON text of a run that must complete.
func (c *client) output(what string, flags ...string) string {
	c.t.Helper()
	r := c.run(what, flags...)
	if r.Status != "completed" {
		c.t.Fatalf("the run is %s:\n%s", r.Status, r.Stderr)
	}
	return string(r.Output)
}

// start returns the ID of a run that it does not wait for.
func (c *client) start(what string, flags ...string) string {
	c.t.Helper()
	return c.ok(append([]string{"run", what, "--no-wait"}, flags...)...)
}

func (c *client) show(id string) run {
	c.t.Helper()
	return decode[run](c.t, c.ok("runs", id, "--json"))
}

// api returns a connection to the gateway, and a context with c's key.
func (c *client) api() (context.Context, *grpc.ClientConn) {
	c.t.Helper()
	url, token := c.Env["TRESTLE_URL"], c.Env["TRESTLE_TOKEN"]
	if c.site == nil {
		dev, ok := embedded.FindDev(c.Env["TRESTLE_DATA_DIR"])
		if !ok {
			c.t.Fatal("the user has no server, and has started no `trestle dev`")
		}
		url, token = dev.URL, dev.Token
	}
	conn, err := rpc.DialGateway(url, c.Env["TRESTLE_CA_FILE"])
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return rpc.WithToken(bounded(c.t), token), conn
}

var allChannels = []runnerv1.Channel{1, 2, 3, 4, 5}

// events returns a run's events so far: those on the channels, or else all.
func (c *client) events(id string, channels ...runnerv1.Channel) []*runnerv1.Event {
	c.t.Helper()
	if len(channels) == 0 {
		channels = allChannels
	}
	return c.read(&runnerv1.StreamEventsRequest{RunId: id, Channels: channels})
}

func (c *client) read(req *runnerv1.StreamEventsRequest) (all []*runnerv1.Event) {
	c.t.Helper()
	ctx, conn := c.api()
	stream, err := runnerv1.NewRunServiceClient(conn).StreamEvents(ctx, req)
	for err == nil {
		var batch *runnerv1.StreamEventsResponse
		batch, err = stream.Recv()
		all = append(all, batch.GetEvents()...)
	}
	if !errors.Is(err, io.EOF) {
		c.t.Fatal(err)
	}
	return all
}

// kinds names events with spaces between, a change of status by the new status.
func kinds(events []*runnerv1.Event) string {
	var names []string
	for _, e := range events {
		m := e.ProtoReflect()
		name := string(m.WhichOneof(m.Descriptor().Oneofs().ByName("kind")).Name())
		if change := e.GetRunStatus(); change != nil {
			name = strings.ToLower(strings.TrimPrefix(change.GetStatus().String(), "RUN_STATUS_"))
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

// get reads a plain HTTP page that must answer 200.
func get(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	return string(body), err
}
