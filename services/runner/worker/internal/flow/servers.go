package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"sync"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/definition"
	"github.com/trestle-run/trestle/internal/fault"
	"github.com/trestle-run/trestle/services/runner/worker/internal/journal"
	"github.com/trestle-run/trestle/services/runner/worker/internal/mcpclient"
)

// servers are a workflow's MCP servers. The tools that agents are shown are those
// that the session's first turn found, and a server is reached when one is called.
type servers struct {
	in *Interpreter
	pinned
	// found is set if this turn made the snapshot.
	found *runnerv1.McpSnapshot
	links sync.Map
}

// pinned is a stored format.
type pinned struct {
	Snapshot struct {
		Version      int       `json:"snapshotSchemaVersion"`
		ManifestHash string    `json:"manifestHash"`
		Tools        []mcpTool `json:"mcpTools"`
	} `json:"snapshot"`
	Diagnostics []diagnostic `json:"diagnostics"`
}

type mcpTool struct {
	Agent        string          `json:"agentId,omitempty"`
	Capability   string          `json:"capabilityId"`
	Server       string          `json:"serverName"`
	OwnName      string          `json:"serverToolName"`
	Name         string          `json:"name"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema"`
	OutputSchema any             `json:"outputSchema,omitempty"`
}

type diagnostic struct {
	Agent   string `json:"agentId,omitempty"`
	Server  string `json:"serverName"`
	Message string `json:"message"`
}

// agentID is empty for the agent that is the whole workflow.
func (a address) agentID() string { return path.Join(a.Agent, a.Subagent) }

// agentAt returns an agent as it was defined.
func (in *Interpreter) agentAt(at address) *definition.Agent {
	family := cmp.Or(in.Definition.Agent, in.Definition.Agents[at.Agent]).Family()
	if at.Subagent == "" {
		return family[0]
	}
	return family[1+slices.IndexFunc(family[1:], func(a *definition.Agent) bool { return a.ID == at.Subagent })]
}

// member is one server of one agent.
type member struct {
	at         address
	capability string
	definition.Server
}

func (s *servers) members() (all []member) {
	agents := s.in.Definition.Agents
	if root := s.in.Definition.Agent; root != nil {
		agents = map[string]*definition.Agent{"": root}
	}
	for _, id := range slices.Sorted(maps.Keys(agents)) {
		for i, a := range agents[id].Family() {
			at := address{Agent: id}
			if i > 0 {
				at.Subagent = a.ID
			}
			for _, c := range a.Capabilities {
				for _, name := range slices.Sorted(maps.Keys(c.MCPServers)) {
					all = append(all, member{at, c.ID, c.MCPServers[name]})
				}
			}
		}
	}
	return all
}

// pin takes the session's snapshot, or makes it.
func (s *servers) pin(ctx context.Context) error {
	if stored := s.in.Assignment.GetTurn().GetMcp(); stored.GetSnapshotJson() != "" {
		return cmp.Or(json.Unmarshal([]byte(stored.GetSnapshotJson()), &s.Snapshot), json.Unmarshal([]byte(stored.GetDiagnosticsJson()), &s.Diagnostics))
	}
	members := s.members()
	s.Snapshot.Version, s.Snapshot.ManifestHash = 1, journal.Hash(string(s.in.mask(encode(s.in.Definition))))
	s.Snapshot.Tools, s.Diagnostics = []mcpTool{}, []diagnostic{}
	if members != nil {
		o, err := s.in.open(kindFunction, "mcp").once(ctx, func() (*outcome, error) {
			s.survey(ctx, members)
			return &outcome{Value: s.in.mask(encode(s.pinned))}, context.Cause(ctx)
		})
		if err != nil {
			return err
		}
		if err := json.Unmarshal(o.Value, &s.pinned); err != nil {
			return err
		}
	}
	s.found = &runnerv1.McpSnapshot{SnapshotJson: string(encode(s.Snapshot)), DiagnosticsJson: string(encode(s.Diagnostics))}
	return nil
}

// maxOffered is what agentloop takes.
const maxOffered = 512

func (s *servers) survey(ctx context.Context, members []member) {
	links := make([]*link, len(members))
	var connecting sync.WaitGroup
	for i, m := range members {
		connecting.Go(func() { links[i] = s.connect(ctx, m.Server) })
	}
	connecting.Wait()
	taken := map[string][]string{}
	for i, m := range members {
		id := m.at.agentID()
		complain := func(message string) {
			s.Diagnostics = append(s.Diagnostics, diagnostic{id, m.Name, message})
			s.in.Team.Emit(journal.Notice("MCP_DIAGNOSTIC", "%s", message))
		}
		if taken[id] == nil {
			taken[id] = s.in.agentAt(m.at).ToolNames()
		}
		for _, message := range links[i].problems {
			complain(message)
		}
		for _, offer := range links[i].offers {
			if _, secret := s.in.Team.Mask.Find(offer.Name); secret || slices.Contains(taken[id], offer.Name) || len(taken[id]) >= maxOffered {
				complain("The MCP tool " + offer.Name + " is left out: its name is taken or holds a secret, or the agent has 512 tools.")
				continue
			}
			taken[id] = append(taken[id], offer.Name)
			s.Snapshot.Tools = append(s.Snapshot.Tools, mcpTool{
				id, m.capability, m.Name, offer.OwnName, offer.Name, offer.Description, json.RawMessage(offer.InputSchema), offer.OutputSchema,
			})
		}
	}
}

func (s *servers) isDown(at address, server string) bool {
	return slices.ContainsFunc(s.Diagnostics, func(d diagnostic) bool { return d.Agent == at.agentID() && d.Server == server })
}

// link is the attempt's connection to a server, which agents that name the very same share.
type link struct {
	mu         sync.Mutex
	offers     []mcpclient.Offer
	problems   []string
	disconnect func()
}

// connect returns a copy of the link, which has problems and no offers if it could not be made.
func (s *servers) connect(ctx context.Context, server definition.Server) *link {
	stored, _ := s.links.LoadOrStore(string(encode(server)), new(link))
	l := stored.(*link)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.disconnect == nil {
		ref := &hostv1.McpServer{Name: server.Name, Transport: server.Type, Command: server.Command, Args: server.Args, Env: server.Env, Url: server.URL, Headers: server.Headers}
		if ref.Cwd = server.Cwd; !path.IsAbs(server.Cwd) {
			ref.Cwd = path.Join(s.in.PackageDir, server.Cwd)
		}
		env, skipped := s.in.Team.MCP, []string(nil)
		env.Declarative, env.Warn = true, func(code, text string) {
			if code == mcpclient.ToolSkipped {
				skipped = append(skipped, text)
			} else {
				s.in.Team.MCP.Warn(code, text)
			}
		}
		var err error
		l.offers, l.disconnect, err = mcpclient.Connect(ctx, env, []*hostv1.McpServer{ref})
		if l.problems = skipped; err != nil {
			l.problems = []string{fault.From(err).Message}
		}
	}
	return &link{offers: l.offers, problems: l.problems, disconnect: l.disconnect}
}

// tools returns those that the snapshot has for a capability of an agent.
func (s *servers) tools(at address, c definition.Capability) (list []*tool) {
	for _, pinned := range s.Snapshot.Tools {
		if pinned.Agent != at.agentID() || pinned.Capability != c.ID {
			continue
		}
		find := func(ctx context.Context) (mcpclient.Offer, error) {
			l := s.connect(ctx, c.MCPServers[pinned.Server])
			if i := slices.IndexFunc(l.offers, func(o mcpclient.Offer) bool { return o.OwnName == pinned.OwnName }); i >= 0 {
				return l.offers[i], nil
			} else if l.disconnect == nil {
				return mcpclient.Offer{}, fail("mcp.tool", "%s", l.problems[0])
			}
			return mcpclient.Offer{}, fail("mcp.tool", "the MCP server %q no longer has the tool %q", pinned.Server, pinned.OwnName)
		}
		list = append(list, &tool{
			Tool: definition.Tool{Name: pinned.Name, Description: pinned.Description, InputSchema: pinned.InputSchema},
			traits: func(ctx context.Context) (traits, error) {
				offer, err := find(ctx)
				return traits{Effects: effectsOf(offer.Tool), ChecksInput: true}, err
			},
			run: func(ctx context.Context, c *invocation) (*outcome, error) {
				offer, err := find(ctx)
				if err != nil {
					return nil, err
				}
				result, err := offer.Run(ctx, c.use)
				return c.outcomeOf(result, err, "mcp.tool")
			},
		})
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
