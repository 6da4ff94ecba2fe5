package definition

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/llm/structured"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	maxProblems       = 50
	maxTools          = 400
	maxRetries        = 1000
	maxFactor         = 100
	maxWaitMs   int64 = 365 * 24 * 60 * 60 * 1000
)

var (
	toolName   = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)
	serverName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)
	skillName  = regexp.MustCompile(`^[a-z0-9]+([-:][a-z0-9]+)*$`)
	pathPart   = regexp.MustCompile(`^[^/\[\]\p{Cc}]{1,200}$`)
)

type checker struct {
	problems []string
	nodes    int
	// compiled holds the schemas that are known to be good.
	compiled map[string]bool
}

func (c *checker) add(format string, args ...any) {
	if len(c.problems) == maxProblems {
		return
	}
	if problem := printable(fmt.Sprintf("%.500s", fmt.Sprintf(format, args...))); !slices.Contains(c.problems, problem) {
		c.problems = append(c.problems, problem)
	}
}

func (c *checker) need(ok bool, format string, args ...any) bool {
	if !ok {
		c.add(format, args...)
	}
	return ok
}

func (c *checker) err() error {
	if c.problems == nil {
		return nil
	}
	return fault.New(fault.Validation, "the manifest is not valid:\n- %s", strings.Join(c.problems, "\n- ")).
		WithHint("build it with @trestle/sdk/define")
}

func (c *checker) unique(owner, what string, names []string) {
	slices.Sort(names)
	for i := 1; i < len(names); i++ {
		c.need(names[i] != names[i-1], "%s has two %s named %q", owner, what, names[i])
	}
}

func (c *checker) schema(owner string, text json.RawMessage) {
	if text == nil || c.compiled[string(text)] {
		return
	} else if c.compiled == nil {
		c.compiled = map[string]bool{}
	}
	if _, err := structured.Compile(string(text)); err != nil {
		c.add("%s: %s", owner, fault.From(err).Message)
	}
	c.compiled[string(text)] = true
}

func (c *checker) metadata(owner string, text json.RawMessage) {
	c.need(text == nil || json.Unmarshal(text, new(struct{})) == nil, "the metadata of %s is no object", owner)
}

func (c *checker) agent(a, parent *Agent) {
	if !c.need(a != nil, "an agent is null") {
		return
	}
	owner := fmt.Sprintf("the agent %q", a.ID)
	c.need(a.Version == 4, "%s has manifestSchemaVersion %d, and only 4 is read", owner, a.Version)
	c.need(strings.TrimSpace(a.ID) != "" && utf8.RuneCountInString(a.ID) <= 200, "an agent's id must have 1 to 200 characters")
	c.need(a.Capabilities != nil, "%s has no list of capabilities", owner)
	c.schema(owner, a.OutputSchema)
	c.metadata(owner, a.Metadata)
	var ids, skills, servers []string
	sandboxes := 0
	for _, capability := range a.Capabilities {
		ids = append(ids, capability.ID)
		skills, servers = slices.AppendSeq(skills, maps.Keys(capability.Skills)), slices.AppendSeq(servers, maps.Keys(capability.MCPServers))
		if c.capability(owner, capability); capability.Sandbox != nil {
			sandboxes++
		}
		for _, t := range capability.Tools {
			var root struct{ Type any }
			c.need(json.Unmarshal(t.InputSchema, &root) == nil && root.Type == "object", "the input of %s's tool %q is no object", owner, t.Name)
			if c.tool(&t); t.Agent != nil && c.need(parent == nil, "%s is a subagent, and cannot have its own", owner) {
				c.need(t.Agent.ID == t.Name && t.Agent.Description != "", "the subagent %q needs a description, and its id as its name", t.Name)
				c.agent(t.Agent, a)
			}
		}
	}
	c.need(sandboxes <= 1, "%s has more than one sandbox", owner)
	c.need(len(a.ToolNames()) <= maxTools && len(servers) <= 50, "%s has over %d tools or 50 MCP servers", owner, maxTools)
	c.unique(owner, "capabilities", ids)
	c.unique(owner, "tools", a.ToolNames())
	c.unique(owner, "skills", skills)
	c.unique(owner, "MCP servers", servers)
	if parent == nil {
		c.shared((&Definition{Agent: a}).Sandbox(), a)
	}
}

func (c *checker) shared(s *Sandbox, a *Agent) {
	for _, member := range a.Family() {
		c.need(member.Sandbox() == nil || reflect.DeepEqual(member.Sandbox(), s), "the sandbox of %q is not the one that the others share", member.ID)
	}
}

func (c *checker) tool(t *Tool) {
	c.need(toolName.MatchString(t.Name), "%q cannot name a tool", t.Name)
	c.need(t.InputSchema != nil, "the tool %q has no inputSchema", t.Name)
	c.schema("the input of "+t.Name, t.InputSchema)
	c.schema("the output of "+t.Name, t.OutputSchema)
}

func (c *checker) capability(agent string, capability Capability) {
	owner := fmt.Sprintf("%s's capability %q", agent, capability.ID)
	c.need(strings.TrimSpace(capability.ID) != "", "%s has a capability with no id", agent)
	c.need(capability.Type == "agent" || capability.Type == "agent-plugin", "%s has the type %q", owner, capability.Type)
	c.need((capability.Hooks == nil || len(capability.Hooks) > 0) && (capability.Skills == nil || len(capability.Skills) > 0) &&
		(capability.MCPServers == nil || len(capability.MCPServers) > 0), "%s has empty hooks, skills or mcpServers", owner)
	c.metadata(owner, capability.Metadata)
	last := -1
	for _, hook := range capability.Hooks {
		at := slices.Index(hookOrder, hook)
		c.need(at > last, "%s has a hook that is unknown, repeated or out of order", owner)
		last = max(last, at)
	}
	for key, s := range capability.Skills {
		c.need(key == s.Name && skillName.MatchString(key) && len(key) <= maxSkillName(key) &&
			s.Description != "" && utf8.RuneCountInString(s.Description) <= 1024, "%s has the bad skill %q", owner, key)
	}
	for key, s := range capability.MCPServers {
		u, err := url.Parse(s.URL)
		local := s.Type == "stdio" && s.Command != "" && s.URL == "" && s.Headers == nil
		remote := (s.Type == "streamable-http" || s.Type == "sse") && err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" &&
			s.Command+s.Cwd == "" && s.Args == nil && s.Env == nil
		c.need(key == s.Name && serverName.MatchString(key) && (local || remote), "%s has the bad MCP server %q", owner, key)
	}
	c.sandbox(capability.Sandbox)
}

// maxSkillName allows for a plugin's name, and a colon, before that of its skill.
func maxSkillName(name string) int {
	if strings.Contains(name, ":") {
		return 64 + 1 + 64
	}
	return 64
}

func (c *checker) flow(d *Definition) {
	f := d.Flow
	c.need(f.Kind == "workflow" && f.Version == 1, "a workflow's manifest must have the kind \"workflow\" and workflowSchemaVersion 1")
	c.need(pathPart.MatchString(f.ID), "%q cannot name a workflow", f.ID)
	c.sandbox(f.Sandbox)
	for _, id := range slices.Sorted(maps.Keys(d.Agents)) {
		if c.agent(d.Agents[id], nil); d.Agents[id] != nil {
			c.need(d.Agents[id].ID == id, "the agent under %q has another id", id)
			c.shared(f.Sandbox, d.Agents[id])
		}
	}
	c.node(d, f.Root, f.ID, 1)
}

func (c *checker) part(path, name string) {
	c.need(pathPart.MatchString(name), "%s has the id or key %q, which cannot be part of a path", path, name)
}

func (c *checker) tries(path string, t Tries) {
	c.need(t.Retries >= 0 && t.Retries <= maxRetries, "the retries of %s must be from 0 to %d", path, maxRetries)
	c.need(t.TimeoutMs >= 0 && t.TimeoutMs <= maxWaitMs, "the timeoutMs of %s must be from 0 to 365 days", path)
	b := t.Backoff
	if t.Retries == 0 {
		c.need(b == Backoff{}, "%s has a backoff, and no retries", path)
		return
	}
	c.need(b.InitialMs >= 0 && b.InitialMs <= b.MaxMs && b.MaxMs <= maxWaitMs && b.Factor >= 1 && b.Factor <= maxFactor,
		"the backoff of %s needs a factor from 1 to %d, and a maxMs from its initialMs to 365 days", path, maxFactor)
}

func (c *checker) node(d *Definition, n *Node, path string, depth int) {
	if c.nodes++; !c.need(depth <= MaxDepth && c.nodes <= maxNodes, "the workflow is nested over %d deep, or has over %d nodes", MaxDepth, maxNodes) {
		return
	}
	children := n.Children()
	switch n.Kind() {
	case "", KindFunction:
		c.add("%s is not exactly one agent, tool, builder or slot", path)
	case KindAgent:
		c.need(d.Agents[n.Agent] != nil, "%s names the agent %q, whose manifest is missing", path, n.Agent)
	case KindTool:
		c.tool(n.Tool)
		c.need(n.Tool.Agent == nil, "%s is both a tool and an agent", path)
	case KindSwitch:
		c.need(n.Switch.On.Fn && len(n.Switch.Cases) > 0, "%s needs on, and a case", path)
		c.need(!slices.ContainsFunc(n.Switch.Cases, func(c Child) bool { return c.Key == "default" }), "%s has a case named default", path)
	case KindMap:
		c.need(n.Map.Over.Fn, "%s needs over", path)
	case KindSlot:
		c.tries(path, n.Slot.Tries)
		fans := n.Slot.Run.Kind() == KindMap || n.Slot.Run.Kind() == KindParallel
		c.need(n.Slot.Concurrency == 0 || n.Slot.Concurrency > 0 && fans, "the concurrency of %s must be at least 1, and needs a Map or a Parallel", path)
	case KindLoop:
		c.need(n.Loop.Decide.Fn, "%s needs decide", path)
		if n.Loop.Verify.Kind() == KindFunction {
			children = children[:1]
		} else {
			c.need(n.Loop.Verify.Inner().Kind() == KindAgent, "the verify of %s is neither a function nor an agent", path)
		}
	default:
		c.need(len(children) > 0, "%s is empty", path)
	}
	if n.Inner().Kind() != "" {
		c.part(path, n.ID())
	}
	var parts, keys []string
	for _, child := range children {
		parts, keys = append(parts, child.Part), append(keys, child.Key)
		if n.Switch != nil || n.Parallel != nil {
			c.part(path, child.Key)
		}
		c.node(d, child.Node, path+"/"+child.Part, depth+1)
	}
	c.unique(path, "children", parts)
	c.unique(path, "keys", slices.DeleteFunc(keys, func(key string) bool { return key == "" }))
}
