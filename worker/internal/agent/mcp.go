package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/mcp"
)

// MCP tools are deferred when they are this many, and their definitions this long.
const (
	deferFromTools = 5
	deferFromChars = 16_000
	findTools      = "find_tools"
	maxFound       = 12
	// maxAdvertised is what agentloop takes.
	maxAdvertised = 512
)

// withoutCredentials is what tells one agent call from another.
func withoutCredentials(call *hostv1.AgentCall) *hostv1.AgentCall {
	if len(call.GetMcp()) > 0 || call.GetSessionId() != "" {
		if call = proto.CloneOf(call); call.GetSessionId() != "" {
			call.SessionId = "any" // It differs in each attempt.
		}
		for _, server := range call.GetMcp() {
			server.Headers, server.Env = nil, nil
		}
	}
	return call
}

// connect adds the tools of the agent's MCP servers.
func (a *Agent) connect(ctx context.Context) (disconnect func(), err error) {
	if len(a.servers) == 0 {
		return func() {}, nil
	}
	offered, disconnect, err := mcp.Connect(ctx, a.team.MCP, a.servers)
	if err != nil {
		return nil, err
	}
	size, own := 0, len(a.tools)
	for _, tool := range offered {
		_, taken := a.tool(tool.Name)
		if _, secret := a.team.Mask.Find(tool.Name); taken || secret {
			disconnect()
			return nil, fault.New(fault.Validation, "the name of the MCP tool %q is taken, or holds a secret", tool.Name).
				WithHint("rename its server, or list the tool in excludeTools")
		}
		a.tools, size = append(a.tools, tool.Tool), size+len(tool.Name+tool.Description+tool.InputSchema)
	}
	if _, taken := a.tool(findTools); !taken && len(offered) >= deferFromTools && size >= deferFromChars {
		a.deferred, a.tools = slices.Clone(a.tools[own:]), append(a.tools, a.findTool())
	}
	return disconnect, nil
}

// find returns the first deferred tools that match the arguments of find_tools.
func (a *Agent) find(inputJSON string) (found []tools.Tool, total int) {
	var args struct{ Query string }
	_ = json.Unmarshal([]byte(inputJSON), &args) // With no query, all match.
	for _, tool := range a.deferred {
		if strings.Contains(strings.ToLower(tool.Name+"\n"+tool.Description), strings.ToLower(strings.TrimSpace(args.Query))) {
			found = append(found, tool)
		}
	}
	return found[:min(len(found), maxFound)], len(found)
}

func (a *Agent) findTool() tools.Tool {
	return tools.Tool{
		Name: findTools, ReadOnly: true,
		Description: "Load the definitions of up to 12 deferred tools, so that you can call them.",
		InputSchema: `{"type":"object","properties":{"query":{"type":"string","description":"Part of a name or a description"}}}`,
		Run: func(_ context.Context, call tools.Call) (tools.Result, error) {
			found, total := a.find(call.InputJSON)
			if total == 0 {
				return tools.Result{}, errors.New("no tool matches; try one word, or a name from the list")
			}
			text := fmt.Sprintf("Loaded %d of %d matches.", len(found), total)
			for _, tool := range found {
				text += "\n\n" + tool.Name + ": " + tool.Description + "\n" + tool.InputSchema
			}
			return tools.Result{Text: text}, nil
		},
	}
}

// catalog lists the deferred tools for the prompt.
func (a *Agent) catalog() (lines []string) {
	for _, tool := range a.deferred {
		first, _, _ := strings.Cut(strings.TrimSpace(a.team.Mask.Text(tool.Description)), "\n")
		lines = append(lines, fmt.Sprintf("%s: %.200s", tool.Name, first))
	}
	return lines
}

// advertise sets the tools that the model is shown, and reports whether it added
// any. They follow from the transcript, so a resumed agent is shown the same.
func (a *Agent) advertise() bool {
	if a.spec.Tools != nil && a.deferred == nil {
		return false
	}
	named := func(name string) func(tools.Tool) bool { return func(t tools.Tool) bool { return t.Name == name } }
	shown := slices.DeleteFunc(slices.Clone(a.tools), func(t tools.Tool) bool { return slices.ContainsFunc(a.deferred, named(t.Name)) })
	for _, call := range a.searches {
		found, _ := a.find(call.GetInputJson())
		for _, tool := range found {
			if len(shown) < maxAdvertised && !slices.ContainsFunc(shown, named(tool.Name)) {
				shown = append(shown, tool)
			}
		}
	}
	before := len(a.spec.GetTools())
	for _, tool := range shown[before:] {
		a.spec.Tools = append(a.spec.Tools, &agentloopv1.ToolSpec{Name: tool.Name, Description: tool.Description, InputSchemaJson: tool.InputSchema, Looks: tool.Looks})
	}
	return len(shown) > before
}
