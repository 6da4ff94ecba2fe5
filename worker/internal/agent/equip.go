package agent

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
	"github.com/trestle-run/trestle/worker/internal/tools/exec"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

// Inline starts one of the program's own tools, and returns what waits for its result.
type Inline func(context.Context, *hostv1.ToolCall) func() (*hostv1.ToolResult, error)

type equipment struct {
	env      tools.Env
	tools    []tools.Tool
	skills   []skill.Skill
	memory   memory
	builtins []string
	inline   Inline
	servers  []*hostv1.McpServer
	session  *screens.Session
	// deferred are the tools that the model is shown only once it has found them.
	deferred []tools.Tool
	// replayed says of each inline tool whether its recorded calls are made again.
	replayed map[string]bool
}

func (e equipment) tool(name string) (tools.Tool, bool) {
	if i := slices.IndexFunc(e.tools, func(t tools.Tool) bool { return t.Name == name }); i >= 0 {
		return e.tools[i], true
	}
	return tools.Tool{}, false
}

func (a *Agent) equip(inline Inline) (e equipment, err error) {
	t, call := a.team, a.call
	e.env, e.inline, e.replayed = t.Tools, inline, map[string]bool{}
	e.servers = call.GetMcp()
	if e.env.Cwd, err = files.CheckCwd(e.env.Root, e.env.Cell.Inside().Workspace, call.GetCwd()); err != nil {
		return e, err
	}
	more, driving, err := a.equipSession(&e)
	if err != nil {
		return e, err
	}
	more = append(more, builtin.Subagent(e.env, a.delegate), exec.RunCode(e.env, toolbox{a}))
	if e.tools, err = builtin.Select(e.env, call.GetBuiltinSet(), call.GetBuiltinNames(), more...); err != nil {
		return e, err
	}
	for _, tool := range e.tools {
		e.builtins = append(e.builtins, tool.Name)
	}
	e.tools = append(e.tools, driving...)
	for _, name := range call.GetSkills() {
		s, err := skill.Load(t.Package.FS(), name)
		if err != nil {
			return e, err
		}
		if !slices.Contains(e.skills, s) {
			e.skills = append(e.skills, s)
		}
	}
	if len(e.skills) > 0 {
		e.tools = append(e.tools, builtin.Skills(t.Package.FS(), e.skills, t.Mask.Redactor))
	}
	if call.Memory != nil {
		if err := t.equipMemory(&e, call.GetMemory()); err != nil {
			return e, err
		}
	}
	if call.GetHumanInput() {
		e.tools = append(e.tools, t.humanInputTool())
	}
	for _, given := range call.GetTools() {
		if err := t.checkInline(e, given); err != nil {
			return e, err
		}
		e.tools, e.replayed[given.GetName()] = append(e.tools, inlineTool(given, inline)), given.GetEffects() != "write"
	}
	return e, nil
}

func (t *Team) checkInline(e equipment, tool *hostv1.InlineTool) error {
	if _, taken := e.tool(tool.GetName()); taken {
		return fault.New(fault.Validation, "the agent already has a tool named %q", tool.GetName()).
			WithHint(`rename yours, or leave the built-in one out with the option "builtins"`)
	}
	if secret, found := t.Mask.Find(tool.GetName()); found {
		return fault.New(fault.Validation, "the name of a tool holds the secret %s, and the model would see it", secret).
			WithHint("rename the tool")
	}
	var schema map[string]any
	if json.Unmarshal([]byte(tool.GetInputSchemaJson()), &schema) != nil || schema["type"] != "object" {
		return fault.New(fault.Validation, "the inputSchema of the tool %q does not describe an object", tool.GetName()).
			WithHint(`write it as { type: "object", properties: { ... } }`)
	}
	return nil
}

func inlineTool(given *hostv1.InlineTool, inline Inline) tools.Tool {
	return tools.Tool{
		Name: given.GetName(), Description: given.GetDescription(), InputSchema: given.GetInputSchemaJson(),
		ReadOnly: given.GetEffects() == "read", Idempotent: given.GetEffects() != "write",
		Run: func(ctx context.Context, call tools.Call) (tools.Result, error) {
			if !isObject(call.InputJSON) {
				return tools.Result{}, errors.New("the arguments are not a JSON object; the tool's schema is " + given.GetInputSchemaJson())
			}
			wait := inline(ctx, &hostv1.ToolCall{Name: given.GetName(), InputJson: call.InputJSON, Scope: call.Scope})
			call.Started()
			result, err := wait()
			if result.GetIsError() {
				return tools.Result{}, errors.New(result.GetText())
			}
			return tools.Result{Text: result.GetText()}, err
		},
	}
}

func isObject(text string) bool {
	return json.Valid([]byte(text)) && strings.HasPrefix(strings.TrimSpace(text), "{")
}
