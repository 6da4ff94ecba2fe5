package definition

import (
	"encoding/json"
	"maps"
	"slices"
)

// Agent is an agent's manifest, of version 4.
type Agent struct {
	Version      int             `json:"manifestSchemaVersion"`
	ID           string          `json:"id"`
	Name         string          `json:"name,omitempty"`
	Description  string          `json:"description,omitempty"`
	Metadata     json.RawMessage `json:"metadata,omitempty"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	Capabilities []Capability    `json:"capabilities"`
	Runtime      *struct{}       `json:"runtime,omitempty"`
}

// OwnCapability is the ID of the one that holds an agent's own instructions, tools and hooks.
const OwnCapability = "agent"

// Capability is a bundle of what an agent can do.
type Capability struct {
	ID           string            `json:"id"`
	Type         string            `json:"type"`
	Name         string            `json:"name,omitempty"`
	Description  string            `json:"description,omitempty"`
	Metadata     json.RawMessage   `json:"metadata,omitempty"`
	Instructions []string          `json:"instructions,omitempty"`
	Tools        []Tool            `json:"tools,omitempty"`
	Skills       map[string]Skill  `json:"skills,omitempty"`
	MCPServers   map[string]Server `json:"mcpServers,omitempty"`
	Sandbox      *Sandbox          `json:"sandbox,omitempty"`
	Hooks        []Hook            `json:"hooks,omitempty"`
}

// Tool is one of the program's, or a subagent.
type Tool struct {
	Name         string          `json:"name"`
	Description  string          `json:"description,omitempty"`
	InputSchema  json.RawMessage `json:"inputSchema"`
	OutputSchema json.RawMessage `json:"outputSchema,omitempty"`
	Agent        *Agent          `json:"agent,omitempty"`
}

// Skill is an entry of the catalog.
type Skill struct {
	Name        string `json:"name"`
	Description string `json:"description"`
}

// Server is an MCP server.
type Server struct {
	Name    string            `json:"name"`
	Type    string            `json:"type"`
	Command string            `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Cwd     string            `json:"cwd,omitempty"`
	URL     string            `json:"url,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
}

// Hook is a point of a turn.
type Hook struct {
	At    string `json:"at"`
	Scope string `json:"scope"`
}

// The points, in their order.
var (
	BeforeTurn = Hook{"before", "turn"}
	BeforeStep = Hook{"before", "step"}
	AfterStep  = Hook{"after", "step"}
	AfterTurn  = Hook{"after", "turn"}
	hookOrder  = []Hook{BeforeTurn, BeforeStep, AfterStep, AfterTurn}
)

// The names of the tools that skills and a sandbox bring.
var (
	SkillTools   = []string{"load_skill", "read_skill_resource"}
	SandboxTools = []string{"bash", "read", "write", "edit", "grep", "glob"}
)

// Family returns the agent and its subagents.
func (a *Agent) Family() []*Agent {
	family := []*Agent{a}
	for _, c := range a.Capabilities {
		for _, t := range c.Tools {
			if t.Agent != nil {
				family = append(family, t.Agent)
			}
		}
	}
	return family
}

// AllAgents returns the definition's agents and their subagents.
func (d *Definition) AllAgents() []*Agent {
	var all []*Agent
	for _, a := range d.Agents {
		all = append(all, a.Family()...)
	}
	if d.Agent != nil {
		all = append(all, d.Agent.Family()...)
	}
	return all
}

// Sandbox returns the agent's own, or nil.
func (a *Agent) Sandbox() *Sandbox {
	if i := slices.IndexFunc(a.Capabilities, func(c Capability) bool { return c.Sandbox != nil }); i >= 0 {
		return a.Capabilities[i].Sandbox
	}
	return nil
}

// ToolNames lists the agent's tools, less those of MCP servers, with any repeats.
func (a *Agent) ToolNames() (names []string) {
	for _, c := range a.Capabilities {
		for _, t := range c.Tools {
			names = append(names, t.Name)
		}
	}
	if a.Sandbox() != nil {
		names = append(names, SandboxTools...)
	}
	if slices.ContainsFunc(a.Capabilities, func(c Capability) bool { return len(c.Skills) > 0 }) {
		names = append(names, SkillTools...)
	}
	return names
}

// Vary returns an agent with the instructions of a variant, and only those of its
// tools which that has too. It reports false if the variant differs in any other way that matters.
func (a *Agent) Vary(variant *Agent, same func(x, y any) bool) (*Agent, bool) {
	varied := *variant
	varied.Capabilities = slices.Clone(variant.Capabilities)
	originals := map[string]Capability{}
	for _, c := range a.Capabilities {
		originals[c.ID] = c
	}
	fixed := func(c Capability) []any { return []any{c.Hooks, c.MCPServers, c.Sandbox} }
	for i, c := range varied.Capabilities {
		original := originals[c.ID]
		tools := slices.DeleteFunc(slices.Clone(original.Tools), func(known Tool) bool {
			return !slices.ContainsFunc(c.Tools, func(t Tool) bool { return t.Name == known.Name && same(known, t) })
		})
		added := len(tools) < len(c.Tools)
		for name := range c.Skills {
			added = added || original.Skills[name].Name == ""
		}
		if delete(originals, c.ID); added || !same(fixed(original), fixed(c)) {
			return nil, false
		}
		// The variant's servers, and those of its subagents, have their secrets masked.
		varied.Capabilities[i].MCPServers, varied.Capabilities[i].Tools = original.MCPServers, tools
	}
	dropped := slices.ContainsFunc(slices.Collect(maps.Values(originals)), func(c Capability) bool { return !same(fixed(c), fixed(Capability{})) })
	return &varied, variant.ID == a.ID && !dropped
}
