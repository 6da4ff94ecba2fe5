package declarative

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/journal/facts"
	"github.com/trestle-run/trestle/worker/internal/jsonvalue"
	"github.com/trestle-run/trestle/worker/internal/toolcall"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/builtin"
)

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

type skillArgs struct {
	Name, Path string
	Offset     int
}

func (t *turn) skillTools() toolcall.Toolset {
	define := func(name, description, schema string) *toolcall.Tool {
		traits := toolcall.Traits{Effects: tools.Read, CheckInput: t.rt.checker(json.RawMessage(schema), "tool.invalid-arguments", "the input of "+name)}
		return &toolcall.Tool{
			Tool:   tools.Tool{Name: name, Description: description, InputSchema: schema},
			Traits: func(context.Context) (toolcall.Traits, error) { return traits, nil },
			Invoke: func(ctx context.Context, c *toolcall.Call) (*toolcall.Reply, error) {
				var args skillArgs
				if err := json.Unmarshal(c.Input, &args); err != nil { // The schema also takes 1.0 and 1e99.
					return nil, failure.New("tool.invalid-arguments", "offset must be the nextOffset of an earlier result")
				}
				s, err := t.findSkill(ctx, args.Name)
				if err != nil {
					return nil, err
				}
				value, err := t.readSkill(s, args)
				data := jsonvalue.Encode(jsonvalue.Object{"name": args.Name, "file": args.Path})
				c.Shown = tools.Result{Kind: tools.KindSkill, Summary: strings.TrimSpace(args.Name + " " + args.Path), DataJSON: string(data)}
				return &toolcall.Reply{Outcome: facts.Outcome{Value: jsonvalue.Encode(value)}}, err
			},
		}
	}
	const properties = `{"type":"object","properties":{"name":{"type":"string"},` + builtin.SkillOffsetSchema
	return toolcall.Toolset{
		define(definition.SkillTools[0], "Load a skill's instructions before doing work that it covers. If it gives a nextOffset, load that too.",
			properties+`},"required":["name"],"additionalProperties":false}`),
		define(definition.SkillTools[1], "Read one of the resources that load_skill listed.",
			properties+`,"path":{"type":"string","minLength":1}},"required":["name","path"],"additionalProperties":false}`),
	}
}

func (t *turn) readSkill(s skill.Skill, args skillArgs) (jsonvalue.Object, error) {
	fsys := t.rt.Team.Package.FS()
	page, err := builtin.ReadSkill(t.rt.Team.Tools, fsys, s, args.Path, args.Offset)
	switch {
	case err != nil && args.Path != "":
		return nil, failure.New("skill.unknown_resource", "%v", err)
	case err != nil:
		return nil, failure.New(toolErrors.Failed, "%v", err)
	}
	value := jsonvalue.Object{"name": s.Name, "content": page.Text}
	if args.Path != "" {
		value["path"] = args.Path
	}
	if page.Next > 0 {
		value["nextOffset"] = page.Next
	}
	if page.Directory != "" && t.Manifest.Sandbox() != nil {
		value["directory"] = page.Directory
		page.Notes = append(page.Notes, "The skill's relative paths start at directory, which is read-only. Run its scripts by their full paths.")
	}
	if page.Notes != nil {
		value["notes"] = page.Notes
	}
	if files := slices.DeleteFunc(page.Files, func(name string) bool { return !s.IsText(fsys, name) }); len(files) > 0 {
		value["resources"] = files
	}
	return value, nil
}

func (t *turn) findSkill(ctx context.Context, name string) (skill.Skill, error) {
	known, err := t.rt.TraitsOf(ctx, "agentTraits", t.Address)
	if err != nil {
		return skill.Skill{}, err
	}
	var offered []skill.Skill
	for _, c := range t.Manifest.Capabilities {
		if !on(t.patch.Capabilities, c.ID) {
			continue
		}
		for _, listed := range slices.Sorted(maps.Keys(c.Skills)) {
			offered = append(offered, locateSkill(known.Directories[c.ID], listed))
		}
	}
	if s, found := skill.Find(offered, name); found {
		return s, nil
	}
	return skill.Skill{}, failure.New("skill.unknown", "there is no skill named %.100q", name).WithHint("choose one from the list in your instructions")
}

// locateSkill reads a capability's directory: the one that holds its skills' folders, or a plugin's references by name.
func locateSkill(directory any, name string) skill.Skill {
	references, _ := directory.(map[string]any)
	reference, _ := references[name].(string)
	if s, ok := skill.FromReference(reference); ok {
		return s
	}
	parent, _ := directory.(string)
	return skill.Skill{Path: path.Join(cmp.Or(parent, skill.Dir), name), Folder: name, Name: name}
}
