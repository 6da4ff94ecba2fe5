package declarative

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"sync"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/report"
)

const pinFormat = 1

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
func (a Address) agentID() string { return path.Join(a.Agent, a.Subagent) }

// agentAt returns an agent as it was defined.
func (rt *Runtime) agentAt(at Address) *definition.Agent {
	family := cmp.Or(rt.Definition.Agent, rt.Definition.Agents[at.Agent]).Family()
	if at.Subagent == "" {
		return family[0]
	}
	return family[1+slices.IndexFunc(family[1:], func(a *definition.Agent) bool { return a.ID == at.Subagent })]
}

// member is one server of one agent.
type member struct {
	at         Address
	capability string
	definition.Server
}

func (s *servers) members() (all []member) {
	agents := s.rt.Definition.Agents
	if root := s.rt.Definition.Agent; root != nil {
		agents = map[string]*definition.Agent{"": root}
	}
	for _, id := range slices.Sorted(maps.Keys(agents)) {
		for i, a := range agents[id].Family() {
			at := Address{Agent: id}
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
	if stored := s.rt.Assignment.GetTurn().GetMcp(); stored.GetSnapshotJson() != "" {
		err := json.Unmarshal([]byte(stored.GetSnapshotJson()), &s.Snapshot)
		if s.Snapshot.Version > pinFormat { // Whose other fields may not decode.
			return errNewerSession
		}
		return cmp.Or(err, json.Unmarshal([]byte(stored.GetDiagnosticsJson()), &s.Diagnostics))
	}
	members := s.members()
	s.Snapshot.Version, s.Snapshot.ManifestHash = pinFormat, journal.Hash(string(s.rt.Mask(jsonvalue.Encode(s.rt.Definition))))
	s.Snapshot.Tools, s.Diagnostics = []mcpTool{}, []diagnostic{}
	if members != nil {
		o, err := s.rt.Open(facts.KindFunction, "mcp").Once(ctx, func() (*facts.Outcome, error) {
			s.survey(ctx, members)
			return &facts.Outcome{Value: s.rt.Mask(jsonvalue.Encode(s.pinned))}, context.Cause(ctx)
		})
		if err != nil {
			return err
		}
		if err := json.Unmarshal(o.Value, &s.pinned); err != nil {
			return err
		}
	}
	s.found = &runnerv1.McpSnapshot{SnapshotJson: string(jsonvalue.Encode(s.Snapshot)), DiagnosticsJson: string(jsonvalue.Encode(s.Diagnostics))}
	return nil
}

// maxOffered is what agentloop takes.
const maxOffered = 512

func (s *servers) survey(ctx context.Context, members []member) {
	links := make([]*link, len(members))
	var connecting sync.WaitGroup
	for i, m := range members {
		connecting.Go(panics.Guard(ctx, func() { links[i] = s.connect(ctx, m.Server) }))
	}
	connecting.Wait()
	taken := map[string][]string{}
	for i, m := range members {
		id := m.at.agentID()
		complain := func(message string) {
			s.Diagnostics = append(s.Diagnostics, diagnostic{id, m.Name, message})
			s.rt.Team.Emit(report.Notice("MCP_DIAGNOSTIC", "%s", message))
		}
		if taken[id] == nil {
			taken[id] = s.rt.agentAt(m.at).ToolNames()
		}
		for _, message := range links[i].problems {
			complain(message)
		}
		for _, offer := range links[i].offers {
			if _, secret := s.rt.Team.Mask.Find(offer.Name); secret || slices.Contains(taken[id], offer.Name) || len(taken[id]) >= maxOffered {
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

func (s *servers) isDown(at Address, server string) bool {
	return slices.ContainsFunc(s.Diagnostics, func(d diagnostic) bool { return d.Agent == at.agentID() && d.Server == server })
}
