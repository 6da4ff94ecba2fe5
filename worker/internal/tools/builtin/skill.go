package builtin

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxSkillBytes = 64 << 10
	maxSkillFiles = 200
)

// Skills returns the tool that loads skills, and no others, from the package in fsys.
func Skills(fsys fs.FS, skills []skill.Skill, r *redact.Redactor) tools.Tool {
	return tools.Define(r, tools.Tool{
		Name: "skill", Effects: tools.Read,
		Description: "Load a skill's instructions before doing work that it covers. With file, load one of the files that the skill lists.",
		InputSchema: `{"type":"object","properties":{
			"name":{"type":"string"},
			"file":{"type":"string"}
		},"required":["name"],"additionalProperties":false}`,
	}, func(_ context.Context, args struct{ Name, File string }, _ tools.Call) (tools.Result, error) {
		s, err := findSkill(skills, args.Name)
		if err != nil {
			return tools.Result{}, err
		}
		var text string
		var files []string
		if args.File == "" {
			text, files, err = s.Body(fsys)
		} else {
			text, err = s.File(fsys, args.File)
		}
		if err != nil {
			return tools.Result{}, err
		}
		text = tools.Clean(r.String(text))
		truncated := len(text) > maxSkillBytes
		if truncated {
			text = text[:tools.RuneStart(text, maxSkillBytes)] + "\n[Cut at 64 KiB.]"
		} else if strings.TrimSpace(text) == "" {
			text = "[The file is empty.]"
		}
		if len(files) > maxSkillFiles {
			files = append(files[:maxSkillFiles], fmt.Sprintf("and %d more", len(files)-maxSkillFiles))
		}
		if len(files) > 0 {
			text = strings.TrimRight(text, "\n") + "\n\n[Files of this skill, to load with file: " + strings.Join(files, ", ") + "]"
		}
		return tools.Result{
			Text: text, Kind: tools.KindSkill, Summary: s.Name + " " + args.File,
			DataJSON: tools.ToJSON(tools.Data{"name": s.Name, "file": args.File, "truncated": truncated}),
		}, nil
	})
}

func findSkill(skills []skill.Skill, name string) (skill.Skill, error) {
	if i := slices.IndexFunc(skills, func(s skill.Skill) bool { return s.Folder == name }); i >= 0 {
		return skills[i], nil
	}
	var names []string
	for _, s := range skills {
		if s.Name == name {
			return s, nil
		}
		names = append(names, s.Name)
	}
	return skill.Skill{}, fmt.Errorf("there is no skill called %s; choose from %s", name, strings.Join(names, ", "))
}
