package flow

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const maxResources = 200

// catalog lists the skills of the capabilities that are not hidden.
func (t *turn) catalog() string {
	var lines []string
	for _, c := range t.manifest.Capabilities {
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

func (t *turn) skillTools(owners []string) []*tool {
	if owners == nil {
		return nil
	}
	fsys := t.in.Team.Package.FS()
	define := func(name, description, schema string, read func(s skill.Skill, path string) (object, error)) *tool {
		return &tool{
			Tool: definition.Tool{Name: name, Description: description, InputSchema: json.RawMessage(schema)}, owners: owners,
			traits: func(context.Context) (traits, error) { return traits{Effects: "read"}, nil },
			run: func(ctx context.Context, c *invocation) (*outcome, error) {
				var args struct{ Name, Path string }
				_ = json.Unmarshal(c.input, &args) // They fit the schema.
				s, err := t.findSkill(ctx, args.Name)
				if err != nil {
					return nil, err
				}
				value, err := read(s, args.Path)
				c.shown = tools.Result{Kind: tools.KindSkill, Summary: strings.TrimSpace(args.Name + " " + args.Path), DataJSON: string(encode(object{"name": args.Name, "file": args.Path}))}
				return &outcome{Value: encode(value)}, err
			},
		}
	}
	return []*tool{
		define(definition.SkillTools[0], "Load a skill's instructions before doing work that it covers.",
			`{"type":"object","properties":{"name":{"type":"string"}},"required":["name"],"additionalProperties":false}`,
			func(s skill.Skill, _ string) (object, error) {
				body, files, err := s.Body(fsys)
				loaded := object{"name": s.Name, "content": body}
				if files = slices.DeleteFunc(files[:min(len(files), maxResources)], func(name string) bool { return !s.IsText(fsys, name) }); len(files) > 0 {
					loaded["resources"] = files
				}
				return loaded, err
			}),
		define(definition.SkillTools[1], "Read one of the resources that load_skill listed.",
			`{"type":"object","properties":{"name":{"type":"string"},"path":{"type":"string"}},"required":["name","path"],"additionalProperties":false}`,
			func(s skill.Skill, path string) (object, error) {
				content, err := s.File(fsys, path)
				if err != nil {
					return nil, fail("skill.unknown_resource", "%v", fault.From(err))
				}
				return object{"name": s.Name, "path": path, "content": content}, nil
			}),
	}
}

func (t *turn) findSkill(ctx context.Context, name string) (skill.Skill, error) {
	for _, c := range t.manifest.Capabilities {
		if _, has := c.Skills[name]; has && on(t.patch.Capabilities, c.ID) {
			known, err := t.in.traitsOf(ctx, "agentTraits", t.address)
			return skill.Skill{Parent: known.Directories[c.ID], Folder: name, Name: name}, err
		}
	}
	return skill.Skill{}, fail("skill.unknown", "there is no skill named %.100q", name).hint("choose one from the list in your instructions")
}
