package declarative

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const maxResources = 200

// catalog lists the skills of the capabilities that are not hidden.
func (t *turn) catalog() string {
	var lines []string
	for _, c := range t.Manifest.Capabilities {
		for _, name := range slices.Sorted(maps.Keys(c.Skills)) {
			if on(t.patch.Capabilities, c.ID) && on(t.patch.Tools, definition.SkillTools[0]) {
				lines = append(lines, "- "+name+": "+c.Skills[name].Description)
			}
		}
	}
	if lines == nil {
		return ""
	}
	return "<skills>\nBefore work that one of these covers, load its instructions with load_skill.\n" + strings.Join(lines, "\n") + "\n</skills>"
}

func (t *turn) skillTools() toolcall.Toolset {
	fsys := t.rt.Team.Package.FS()
	define := func(name, description, schema string, read func(s skill.Skill, path string) (jsonvalue.Object, error)) *toolcall.Tool {
		traits := toolcall.Traits{Effects: tools.Read, CheckInput: t.rt.checker(json.RawMessage(schema), "tool.invalid-arguments", "the input of "+name)}
		return &toolcall.Tool{
			Tool:   tools.Tool{Name: name, Description: description, InputSchema: schema},
			Traits: func(context.Context) (toolcall.Traits, error) { return traits, nil },
			Invoke: func(ctx context.Context, c *toolcall.Call) (*toolcall.Reply, error) {
				var args struct{ Name, Path string }
				_ = json.Unmarshal(c.Input, &args) // They fit the schema.
				s, err := t.findSkill(ctx, args.Name)
				if err != nil {
					return nil, err
				}
				value, err := read(s, args.Path)
				data := jsonvalue.Encode(jsonvalue.Object{"name": args.Name, "file": args.Path})
				c.Shown = tools.Result{Kind: tools.KindSkill, Summary: strings.TrimSpace(args.Name + " " + args.Path), DataJSON: string(data)}
				return &toolcall.Reply{Outcome: facts.Outcome{Value: jsonvalue.Encode(value)}}, err
			},
		}
	}
	return toolcall.Toolset{
		define(definition.SkillTools[0], "Load a skill's instructions before doing work that it covers.",
			`{"type":"object","properties":{"name":{"type":"string"}},"required":["name"],"additionalProperties":false}`,
			func(s skill.Skill, _ string) (jsonvalue.Object, error) {
				body, files, err := s.Body(fsys)
				loaded := jsonvalue.Object{"name": s.Name, "content": body}
				if files = slices.DeleteFunc(files[:min(len(files), maxResources)], func(name string) bool { return !s.IsText(fsys, name) }); len(files) > 0 {
					loaded["resources"] = files
				}
				return loaded, err
			}),
		define(definition.SkillTools[1], "Read one of the resources that load_skill listed.",
			`{"type":"object","properties":{"name":{"type":"string"},"path":{"type":"string"}},"required":["name","path"],"additionalProperties":false}`,
			func(s skill.Skill, path string) (jsonvalue.Object, error) {
				content, err := s.File(fsys, path)
				if err != nil {
					return nil, failure.New("skill.unknown_resource", "%v", fault.From(err))
				}
				return jsonvalue.Object{"name": s.Name, "path": path, "content": content}, nil
			}),
	}
}

func (t *turn) findSkill(ctx context.Context, name string) (skill.Skill, error) {
	for _, c := range t.Manifest.Capabilities {
		if _, has := c.Skills[name]; has && on(t.patch.Capabilities, c.ID) {
			known, err := t.rt.TraitsOf(ctx, "agentTraits", t.Address)
			return skill.Skill{Parent: known.Directories[c.ID], Folder: name, Name: name}, err
		}
	}
	return skill.Skill{}, failure.New("skill.unknown", "there is no skill named %.100q", name).WithHint("choose one from the list in your instructions")
}
