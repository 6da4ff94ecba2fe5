package e2e

import (
	"context"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// defineImports puts the builders in scope, with node() for a tool of any input,
// fn() for one that an agent can call, and crash(n), which ends attempt n.
const defineImports = `import fs from "node:fs"; import { secrets } from "@trestle/sdk"; ` +
	`import { Agent, capability, Chain, Loop, Map, mcp, Parallel, plugin, sandbox, skills, Switch, tool, ToolError, withInstructions, withoutTools } from "@trestle/sdk/define"; ` +
	`const node = (name, run, more) => tool({ name, input: {}, run, ...more }), fn = (name, run, more) => tool({ name, input: { type: "object" }, run, ...more }); ` +
	`const attempt = () => globalThis[Symbol.for("trestle.host.v1")].context.attempt, pause = (ms) => new Promise((done) => setTimeout(done, ms)), crash = (n = 1) => { if (attempt() === n) process.exit(9); };` + "\n"

// declared writes a package that has no descriptor. SLUG in its source is a name of its own.
func declared(t *testing.T, source string, files ...string) string {
	return writeFiles(t, append(files, "index.ts", defineImports+strings.ReplaceAll(source, "SLUG", unique("declared")))...)
}

// conversation is a session.
type conversation struct {
	*client
	runnerv1.SessionServiceClient
	ctx context.Context
	id  string
}

func (c *client) newSession(dir, info string) *conversation {
	c.t.Helper()
	slug := decode[struct{ Workflow struct{ Slug string } }](c.t, c.ok("deploy", dir, "--json")).Workflow.Slug
	ctx, conn := c.api()
	s := &conversation{client: c, SessionServiceClient: runnerv1.NewSessionServiceClient(conn), ctx: ctx}
	resp, err := s.CreateSession(ctx, &runnerv1.CreateSessionRequest{Workflow: slug, InfoJson: info})
	must(c.t, err)
	s.id = resp.GetSession().GetId()
	return s
}

func (s *conversation) send(text string, req *runnerv1.SendMessageRequest) (*runnerv1.Run, error) {
	req.SessionId, req.Body = s.id, &runnerv1.SendMessageRequest_Text{Text: text}
	resp, err := s.SendMessage(s.ctx, req)
	return resp.GetRun(), err
}

// say returns a turn that has ended.
func (s *conversation) say(text string) *played {
	s.t.Helper()
	run, err := s.send(text, &runnerv1.SendMessageRequest{Wait: true})
	must(s.t, err)
	return &played{t: s.t, run: run, events: s.events(run.GetId())}
}

func (s *conversation) get() *runnerv1.GetSessionResponse {
	resp, err := s.GetSession(s.ctx, &runnerv1.GetSessionRequest{Id: s.id})
	must(s.t, err)
	return resp
}

// routed is a site whose default route, the only one of declarative agents, leads to its test's model.
type routed struct {
	*client
	server  model
	handler atomic.Pointer[fakemodel.Handler]
}

func ownRouted(t *testing.T, start starter, extra map[string]string) *routed {
	r, env := new(routed), maps.Clone(extra)
	r.server = newModel(t, fakemodel.Anthropic, func(req fakemodel.Request) fakemodel.Reply { return (*r.handler.Load())(req) })
	env["TRESTLE_MODEL"] = "anthropic/" + r.server.name()
	r.client = own(t, start, env)
	return r
}

// answer has the model reply by handler from now on, and returns what lists the requests since.
func (r *routed) answer(handler fakemodel.Handler) func() []fakemodel.Request {
	r.handler.Store(&handler)
	before := len(r.server.Requests())
	return func() []fakemodel.Request { return r.server.Requests()[before:] }
}

func (r *routed) play(t *testing.T, j job, replies ...fakemodel.Reply) *played {
	t.Helper()
	requests := r.answer(fakemodel.Sequence(replies...))
	p := r.client.play(t, j)
	p.requests = requests()
	return p
}

// results is what the model was told of its calls before its nth request.
func (p *played) results(n int) string {
	var texts []string
	for _, result := range p.requests[n].Last().ToolResults {
		equal(p.t, "whether "+result.Text+" is an error", result.IsError, strings.HasPrefix(result.Text, `{"kind":`))
		texts = append(texts, result.Text)
	}
	return strings.Join(texts, " | ")
}

// ended lists the paths of the nodes that gave an output.
func (p *played) ended() (paths []string) {
	for _, e := range p.events {
		if end := e.GetNodeEnded(); end != nil && end.GetError() == nil {
			paths = append(paths, end.GetPath())
		}
	}
	return paths
}

func (c *client) respond(id, key, value string) {
	c.t.Helper()
	c.ok("respond", id, c.awaitGate(id, key).ID, "--value", value)
}
