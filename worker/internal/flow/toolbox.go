package flow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// equip returns all the agent's tools, in the order of its capabilities.
func (t *turn) equip() (all []*tool) {
	var skilled []string
	for _, c := range t.manifest.Capabilities {
		var own []*tool
		for _, listed := range c.Tools {
			at := t.address
			if at.Capability, at.Tool = c.ID, listed.Name; listed.Agent == nil {
				own = append(own, t.in.programTool(listed, at))
			} else {
				own = append(own, t.subagent(listed))
			}
		}
		if c.Sandbox != nil {
			own = append(own, t.in.box.tools()...)
		}
		for _, tool := range append(own, t.in.servers.tools(t.address, c)...) {
			tool.owners = []string{c.ID}
			all = append(all, tool)
		}
		if len(c.Skills) > 0 {
			skilled = append(skilled, c.ID)
		}
	}
	return append(all, t.skillTools(skilled)...)
}

// shown returns the tools that no hook has hidden.
func (t *turn) shown() []*tool {
	return slices.DeleteFunc(slices.Clone(t.tools), func(tool *tool) bool {
		return !on(t.patch.Tools, tool.Name) || !slices.ContainsFunc(tool.owners, func(id string) bool { return on(t.patch.Capabilities, id) })
	})
}

func on(toggles map[string]bool, name string) bool {
	state, set := toggles[name]
	return state || !set
}

func (t *turn) offered() (specs []*agentloopv1.ToolSpec) {
	for _, tool := range t.shown() {
		specs = append(specs, &agentloopv1.ToolSpec{Name: tool.Name, Description: tool.Description, InputSchemaJson: string(tool.InputSchema)})
	}
	return specs
}

func (t *turn) instructions() (parts []string) {
	for _, c := range t.manifest.Capabilities {
		parts = append(parts, c.Instructions...)
	}
	if t.manifest.Sandbox() != nil {
		parts = append(parts, "Your file tools and bash work in "+t.in.Team.Tools.Cell.Inside().Workspace+", and paths are relative to it.")
	}
	return slices.DeleteFunc(slices.Concat(parts, []string{t.catalog()}, t.patch.Instructions), func(part string) bool { return strings.TrimSpace(part) == "" })
}

// native returns a tool that the worker runs, and that checks its own arguments.
func native(name, effects string, run func(context.Context, *invocation) (*outcome, error)) *tool {
	return &tool{Tool: definition.Tool{Name: name}, run: run, traits: func(context.Context) (traits, error) {
		return traits{Effects: effects, ChecksInput: true, ChecksOutput: true}, nil
	}}
}

func effectsOf(t tools.Tool) string {
	switch {
	case t.ReadOnly:
		return "read"
	case t.Idempotent:
		return "idempotent"
	}
	return "write"
}

// outcomeOf takes the result of one of agent()'s tools, whose errors are for the model.
func (c *invocation) outcomeOf(result tools.Result, err error, code string) (*outcome, error) {
	if err != nil {
		return nil, cmp.Or(failureOf(err), fail(code, "%v", err))
	}
	c.shown = result
	o := &outcome{Value: encode(result.Text)}
	for _, m := range result.Media {
		o.Media = append(o.Media, file{m.GetMimeType(), m.GetData()})
	}
	return o, nil
}

// subagent may be run again, as its own steps are recorded.
func (t *turn) subagent(listed definition.Tool) *tool {
	tool := native(listed.Name, "idempotent", func(ctx context.Context, c *invocation) (*outcome, error) {
		var args map[string]string
		if json.Unmarshal(c.input, &args) != nil || len(args) != 1 || strings.TrimSpace(args["task"]) == "" {
			return nil, fail("tool.invalid-arguments", `the arguments must be exactly {"task": "what to do"}`)
		}
		child := &turn{in: t.in, speaker: speaker{
			manifest: listed.Agent, address: address{Agent: t.address.Agent, Subagent: listed.Name}, path: t.path + "/" + listed.Name,
			scope: c.entry.id(), thread: newThread(), parent: c,
		}}
		output, err := child.run(ctx, encode(args["task"]))
		switch f := failureOf(err); {
		case errors.Is(err, errInteraction):
			return &outcome{Error: new(*errInteraction)}, nil
		case f != nil && child.said != "":
			said := []rune(child.said)
			return nil, fail("delegation.failed", "%s: %v\nIts last words were: %s", f.Code, f.Unwrap(), string(said[max(0, len(said)-4000):]))
		case err != nil:
			return nil, recode(err, "delegation.failed")
		case strings.TrimSpace(textOf(output)) == "":
			return nil, fail("delegation.empty-output", "%s gave no answer", listed.Name)
		}
		return &outcome{Value: output}, nil
	})
	tool.Tool = listed
	return tool
}
