package declarative

import (
	"context"
	"path"
	"slices"
	"sync"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/mcp"
)

// servers are a workflow's MCP servers. The tools that agents are shown are those
// that the session's first turn found, and a server is reached when one is called.
type servers struct {
	rt *Runtime
	pinned
	// found is set if this turn made the snapshot.
	found *runnerv1.McpSnapshot
	links sync.Map
}

// link is the attempt's connection to a server, which agents that name the very same share.
type link struct {
	mu         sync.Mutex
	offers     []mcp.Offer
	problems   []string
	disconnect func()
}

// connect returns a copy of the link, which has problems and no offers if it could not be made.
func (s *servers) connect(ctx context.Context, server definition.Server) *link {
	stored, _ := s.links.LoadOrStore(string(jsonvalue.Encode(server)), new(link))
	l := stored.(*link)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.disconnect == nil {
		ref := &hostv1.McpServer{Name: server.Name, Transport: server.Type, Command: server.Command, Args: server.Args, Env: server.Env, Url: server.URL, Headers: server.Headers}
		if ref.Cwd = server.Cwd; !path.IsAbs(server.Cwd) {
			ref.Cwd = path.Join(s.rt.PackageDir, server.Cwd)
		}
		env, skipped := s.rt.Team.MCP, []string(nil)
		env.Declarative, env.Warn = true, func(code, text string) {
			if code == mcp.ToolSkipped {
				skipped = append(skipped, text)
			} else {
				s.rt.Team.MCP.Warn(code, text)
			}
		}
		var err error
		l.offers, l.disconnect, err = mcp.Connect(ctx, env, []*hostv1.McpServer{ref})
		if l.problems = skipped; err != nil {
			l.problems = []string{fault.From(err).Message}
		}
	}
	return &link{offers: l.offers, problems: l.problems, disconnect: l.disconnect}
}

// tools returns those that the snapshot has for a capability of an agent.
func (s *servers) tools(at Address, c definition.Capability) (list toolcall.Toolset) {
	for _, pinned := range s.Snapshot.Tools {
		if pinned.Agent != at.agentID() || pinned.Capability != c.ID {
			continue
		}
		find := func(ctx context.Context) (mcp.Offer, error) {
			l := s.connect(ctx, c.MCPServers[pinned.Server])
			if i := slices.IndexFunc(l.offers, func(o mcp.Offer) bool { return o.OwnName == pinned.OwnName }); i >= 0 {
				return l.offers[i], nil
			} else if l.disconnect == nil {
				return mcp.Offer{}, failure.New("mcp.tool", "%s", l.problems[0])
			}
			return mcp.Offer{}, failure.New("mcp.tool", "the MCP server %q no longer has the tool %q", pinned.Server, pinned.OwnName)
		}
		tool := described(definition.Tool{Name: pinned.Name, Description: pinned.Description, InputSchema: pinned.InputSchema})
		tool.Traits = func(ctx context.Context) (toolcall.Traits, error) {
			offer, err := find(ctx)
			return toolcall.Traits{Effects: offer.Effects}, err
		}
		tool.Run = func(ctx context.Context, call tools.Call) (tools.Result, error) {
			offer, err := find(ctx)
			if err != nil {
				return tools.Result{}, err
			}
			result, err := offer.Run(ctx, call)
			if err != nil && failure.Of(err) == nil {
				err = failure.New("mcp.tool", "%v", err)
			}
			return result, err
		}
		list = append(list, tool)
	}
	return list
}

func (s *servers) close() {
	var closing sync.WaitGroup
	s.links.Range(func(_, stored any) bool {
		if l := stored.(*link); l.disconnect != nil {
			closing.Go(l.disconnect)
		}
		return true
	})
	closing.Wait()
}
