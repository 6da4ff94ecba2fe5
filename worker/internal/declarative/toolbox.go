package declarative

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/agent"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// equip gives the agent its tools, in the order of its capabilities.
func (t *turn) equip() {
	t.owners = map[string][]string{}
	add := func(owners []string, tools ...*toolcall.Tool) {
		for _, tool := range tools {
			t.tools, t.owners[tool.Name] = append(t.tools, tool), owners
		}
	}
	var skilled []string
	for _, c := range t.Manifest.Capabilities {
		owner := []string{c.ID}
		for _, listed := range c.Tools {
			if listed.Agent != nil {
				add(owner, t.subagent(listed))
				continue
			}
			at := t.Address
			at.Capability, at.Tool = c.ID, listed.Name
			add(owner, t.rt.programTool(listed, at, t.site))
		}
		if c.Sandbox != nil {
			add(owner, t.rt.box.offered...)
		}
		add(owner, t.rt.servers.tools(t.Address, c)...)
		if len(c.Skills) > 0 {
			skilled = append(skilled, c.ID)
		}
	}
	if skilled != nil {
		add(skilled, t.skillTools()...)
	}
}

// shown returns the tools that no hook has hidden.
func (t *turn) shown() toolcall.Toolset {
	return slices.DeleteFunc(slices.Clone(t.tools), func(tool *toolcall.Tool) bool {
		active := slices.ContainsFunc(t.owners[tool.Name], func(id string) bool { return on(t.patch.Capabilities, id) })
		return !active || !on(t.patch.Tools, tool.Name)
	})
}

func on(toggles map[string]bool, name string) bool {
	state, set := toggles[name]
	return state || !set
}

func (t *turn) instructions() (parts []string) {
	for _, c := range t.Manifest.Capabilities {
		parts = append(parts, c.Instructions...)
	}
	if t.Manifest.Sandbox() != nil {
		parts = append(parts, "Your file tools and bash work in "+t.rt.Team.Tools.Cell.Inside().Workspace+", and paths are relative to it.")
	}
	parts = slices.Concat(parts, []string{t.catalog()}, t.patch.Instructions)
	return slices.DeleteFunc(parts, func(part string) bool { return strings.TrimSpace(part) == "" })
}

// subagent may be run again, as its own steps are recorded.
func (t *turn) subagent(listed definition.Tool) *toolcall.Tool {
	tool := described(listed)
	tool.Effects = tools.Idempotent
	tool.Invoke = func(ctx context.Context, c *toolcall.Call) (*toolcall.Reply, error) {
		var args map[string]string
		if json.Unmarshal(c.Input, &args) != nil || len(args) != 1 || strings.TrimSpace(args["task"]) == "" {
			return nil, failure.New("tool.invalid-arguments", `the arguments must be exactly {"task": "what to do"}`)
		}
		child := t.rt.newTurn(ctx, AgentNode{
			Manifest: listed.Agent, Address: Address{Agent: t.Address.Agent, Subagent: listed.Name},
			Path: t.Path + "/" + listed.Name, Scope: c.Record.ID(), Forgetful: true,
		})
		child.site.agent["path"], child.site.agent["delegationId"] = t.Manifest.ID+"/"+listed.Agent.ID, c.Record.ID()
		output, err := child.run(ctx, jsonvalue.Encode(args["task"]), agent.Opening{Parent: t.talk, ParentCall: c.ID})
		failed := failure.Of(err)
		switch {
		case errors.Is(err, toolcall.ErrCannotPause):
			return nil, new(*toolcall.ErrCannotPause) // A copy, which fails this call and not the parent.
		case failed != nil && child.lastText != "":
			said := []rune(child.lastText)
			return nil, failure.New("delegation.failed", "%s: %v\nIts last words were: %s", failed.Code, failed.Unwrap(), string(said[max(0, len(said)-4000):]))
		case err != nil:
			return nil, failure.Recode(err, "delegation.failed")
		case strings.TrimSpace(jsonvalue.Text(output)) == "":
			return nil, failure.New("delegation.empty-output", "%s gave no answer", listed.Name)
		}
		return &toolcall.Reply{Outcome: facts.Outcome{Value: output}}, nil
	}
	return tool
}
