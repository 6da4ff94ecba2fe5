package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/broker"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
	"github.com/trestle-run/trestle/worker/internal/tools/exec"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
	"github.com/trestle-run/trestle/worker/internal/tools/screen"
)

// Inline starts one of the program's own tools, and returns what waits for its result.
type Inline func(context.Context, *hostv1.ToolCall) func() (*hostv1.ToolResult, error)

// equipment is what an agent has to work with.
type equipment struct {
	env      tools.Env
	tools    toolcall.Toolset
	skills   []skill.Skill
	memory   memory
	builtins []string
	inline   Inline
	session  *screens.Session
	// secrets has a line for each brokered secret that its commands may use.
	secrets []string
	// deferred are the tools that the model is shown only once it has found them.
	deferred toolcall.Toolset
}

func (t *Team) equip(a *Agent, inline Inline) (e equipment, err error) {
	call := a.call
	e.env, e.inline = t.Tools, inline
	if e.env.Cwd, err = files.CheckCwd(e.env.Root, e.env.Cell.Inside().Workspace, call.GetCwd()); err != nil {
		return e, err
	}
	if err := t.equipSecrets(&e, call.GetSecrets()); err != nil {
		return e, err
	}
	more, driving, err := t.equipSession(&e, call.GetSessionId())
	if err != nil {
		return e, err
	}
	more = append(more, builtin.Subagent(e.env, a.delegate), exec.RunCode(e.env, toolbox{a}))
	selected, err := builtin.Select(e.env, call.GetBuiltinSet(), call.GetBuiltinNames(), more...)
	if err != nil {
		return e, err
	}
	e.tools.Add(selected...)
	e.builtins = e.tools.Names()
	if a.log.Within == "" && e.secrets != nil && e.tools.Find("bash") == nil && e.tools.Find("run_code") == nil {
		return e, fault.New(fault.Validation, "the option secrets is for an agent's commands, and this one has neither bash nor run_code").
			WithHint("add bash to its builtins, or leave secrets out")
	}
	e.tools.Add(driving...)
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
		e.tools.Add(builtin.Skills(e.env, t.Package.FS(), e.skills))
	}
	if call.Memory != nil {
		if err := t.equipMemory(&e, call.GetMemory()); err != nil {
			return e, err
		}
	}
	if call.GetHumanInput() {
		e.tools.Add(t.humanInputTool())
	}
	for _, given := range call.GetTools() {
		if err := t.checkInline(e, given); err != nil {
			return e, err
		}
		e.tools = append(e.tools, &toolcall.Tool{Tool: inlineTool(given, inline), Inline: true})
	}
	return e, nil
}

func (t *Team) checkInline(e equipment, tool *hostv1.InlineTool) error {
	if e.tools.Find(tool.GetName()) != nil {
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
		Effects: cmp.Or(tools.Effects(given.GetEffects()), tools.Idempotent),
		Run: func(ctx context.Context, call tools.Call) (tools.Result, error) {
			if !jsonvalue.IsObject(call.InputJSON) {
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

// equipSecrets gives the agent's commands placeholders, and a group in which those work.
func (t *Team) equipSecrets(e *equipment, names []string) error {
	for _, name := range names {
		variables, hosts, err := t.Brokered(name)
		if err != nil {
			return err
		}
		e.env.Environ = slices.Concat(e.env.Environ, node.Environ(variables))
		e.secrets = append(e.secrets, fmt.Sprintf("In commands, $%s stands for a credential. It works only in the header that carries "+
			"credentials, or as a URL's password, and only over HTTPS to %s.", name, strings.Join(hosts, ", ")))
	}
	e.env.Group = broker.Group(names)
	return nil
}

const whyAfresh = "it drove a browser or a desktop, which ended with its attempt; to keep its answer, put the session and the agent in a step()"

// equipSession returns the tools of a session: those that are built in, or else the others.
func (t *Team) equipSession(e *equipment, id string) (builtins, others []tools.Tool, err error) {
	if id == "" {
		return nil, nil, nil
	}
	if e.session, err = t.Sessions.Find(id); err != nil {
		return nil, nil, err
	}
	if !e.session.Desktop {
		return nil, screen.Browser(e.env, e.session), nil
	}
	e.env.Environ = slices.Concat(e.env.Environ, node.Environ(t.Sessions.Display()))
	return screen.Desktop(e.env, e.session), nil, nil
}

// memory is an agent's memory directory, if it has one.
type memory struct {
	*files.Memory
	// shown is the index that the model saw last.
	shown string
}

func (t *Team) equipMemory(e *equipment, dir string) (err error) {
	if e.memory.Memory, err = files.OpenMemory(e.env, dir); err != nil {
		return err
	}
	e.tools.Add(e.memory.Tools()...)
	return t.Remember(e.memory.Dir())
}

// news returns the index, unless the model has seen it as it is.
func (m *memory) news() string {
	if m.Memory == nil {
		return ""
	}
	index := m.Index()
	if index == m.shown {
		return ""
	}
	m.shown = index
	return index
}
