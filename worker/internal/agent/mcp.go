package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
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

// connect adds the tools of the agent's MCP servers.
func (a *Agent) connect(ctx context.Context) (end func(), err error) {
	if len(a.call.GetMcp()) == 0 {
		return func() {}, nil
	}
	offered, disconnect, err := mcp.Connect(ctx, a.team.MCP, a.call.GetMcp())
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(a.call.GetMcp(), func(s *hostv1.McpServer) bool { return s.GetTransport() == "stdio" }) {
		a.team.Taint.Mark()
	}
	size, own := 0, len(a.tools)
	for _, tool := range offered {
		if _, secret := a.team.Mask.Find(tool.Name); secret || a.tools.Find(tool.Name) != nil {
			disconnect()
			return nil, fault.New(fault.Validation, "the name of the MCP tool %q is taken, or holds a secret", tool.Name).
				WithHint("rename its server, or list the tool in excludeTools")
		}
		a.tools.Add(tool.Tool)
		size += len(tool.Name + tool.Description + tool.InputSchema)
	}
	if a.tools.Find(findTools) == nil && len(offered) >= deferFromTools && size >= deferFromChars {
		a.deferred = slices.Clone(a.tools[own:])
		a.tools.Add(a.findTool())
	}
	a.team.connected.Add(1)
	return func() {
		disconnect()
		a.team.connected.Add(-1)
	}, nil
}

// find returns the first deferred tools that match the arguments of find_tools.
func (a *Agent) find(inputJSON string) (found toolcall.Toolset, total int) {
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
		Name: findTools, Effects: tools.Read,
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

func (a *Agent) noteSearches(message *agentloopv1.Message) {
	for _, call := range callsOf(message) {
		if call.GetName() == findTools {
			a.searches = append(a.searches, call.GetInputJson())
		}
	}
}

// advertise sets the tools that the model is shown, and reports whether it added
// any. They follow from the transcript, so a resumed agent is shown the same.
func (a *Agent) advertise() bool {
	if a.Spec.Tools != nil && a.deferred == nil {
		return false
	}
	shown := slices.DeleteFunc(slices.Clone(a.tools), func(tool *toolcall.Tool) bool { return slices.Contains(a.deferred, tool) })
	for _, search := range a.searches {
		found, _ := a.find(search)
		for _, tool := range found {
			if len(shown) < maxAdvertised && !slices.Contains(shown, tool) {
				shown = append(shown, tool)
			}
		}
	}
	before := len(a.Spec.GetTools())
	for _, tool := range shown[before:] {
		a.Spec.Tools = append(a.Spec.Tools, tool.Spec())
	}
	return len(shown) > before
}
