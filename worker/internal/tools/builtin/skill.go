package builtin

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/trestle-run/trestle/internal/workflow/skill"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	maxSkillPageBytes = 64 << 10
	maxSkillFiles     = 200
)

// SkillOffsetSchema is that of the argument with which a model asks for a later page.
const SkillOffsetSchema = `"offset":{"type":"integer","minimum":0}`

// SkillPage is as much of a skill's instructions, or of one of its files, as a model gets at once.
type SkillPage struct {
	Text string
	// Next is the offset of the next page, or 0 after the last.
	Next int

	// The rest come only with the first page of the instructions.

	// Directory is the skill's, as a command sees it.
	Directory string
	// Files are its first other files, and MoreFiles counts the rest.
	Files     []string
	MoreFiles int
	// Notes explain what Claude Code would have filled in.
	Notes []string
}

var inlineCommand = regexp.MustCompile("(?m)(^|\\s)!`[^`\\n]+`|^```!")

// ReadSkill returns a masked page of a skill's file, or of its instructions if file is empty.
func ReadSkill(env tools.Env, fsys fs.FS, s skill.Skill, file string, offset int) (page SkillPage, err error) {
	inside := env.Cell.Inside()
	var text string
	var files []string
	if file == "" {
		text, files, err = s.Body(fsys)
		text = s.Expand(text, inside.Package(), inside.Workspace)
	} else {
		text, err = s.File(fsys, file, inside.Package())
	}
	if err != nil {
		return SkillPage{}, err
	}
	text = tools.Clean(env.Redactor.String(text))
	if offset > 0 && offset >= len(text) {
		return SkillPage{}, fmt.Errorf("offset %d is past the end, which is at %d", offset, len(text))
	}
	from, to := tools.RuneStart(text, offset), len(text)
	if to-from > maxSkillPageBytes {
		to = tools.RuneStart(text, from+maxSkillPageBytes)
		page.Next = to
	}
	page.Text = text[from:to]
	if file != "" || offset > 0 {
		return page, nil
	}
	page.Directory = path.Join(inside.Package(), s.Directory())
	page.Files = files[:min(len(files), maxSkillFiles)]
	page.MoreFiles = len(files) - len(page.Files)
	if strings.Contains(text, "$ARGUMENTS") {
		page.Notes = append(page.Notes, "$ARGUMENTS stands for the details of your task.")
	}
	if inlineCommand.MatchString(text) {
		page.Notes = append(page.Notes, "The commands marked with ! have not been run. Run them if you can.")
	}
	return page, nil
}

// Skills returns the tool that loads skills, and no others, from the package in fsys.
func Skills(env tools.Env, fsys fs.FS, skills []skill.Skill) tools.Tool {
	return tools.Define(env.Redactor, tools.Tool{
		Name: "skill", Effects: tools.Read,
		Description: "Load a skill's instructions before doing work that it covers. With file, load one of the files that the skill lists.",
		InputSchema: `{"type":"object","properties":{
			"name":{"type":"string"},
			"file":{"type":"string"},` + SkillOffsetSchema + `
		},"required":["name"],"additionalProperties":false}`,
	}, func(_ context.Context, args skillArgs, _ tools.Call) (tools.Result, error) {
		s, found := skill.Find(skills, args.Name)
		if !found {
			var names []string
			for _, s := range skills {
				names = append(names, s.Name)
			}
			return tools.Result{}, fmt.Errorf("there is no skill called %s; choose from %s", args.Name, strings.Join(names, ", "))
		}
		page, err := ReadSkill(env, fsys, s, args.File, args.Offset)
		if err != nil {
			return tools.Result{}, err
		}
		return tools.Result{
			Text: page.render(), Kind: tools.KindSkill, Summary: s.Name + " " + args.File,
			DataJSON: tools.ToJSON(tools.Data{"name": s.Name, "file": args.File, "truncated": page.Next > 0}),
		}, nil
	})
}

type skillArgs struct {
	Name, File string
	Offset     int
}

// render puts the directory first, where it outlasts a cut that a small context window calls for.
func (p SkillPage) render() string {
	var text strings.Builder
	if p.Directory != "" {
		fmt.Fprintf(&text, "[This skill's directory is %s, which is read-only. Its relative paths start there, so run its scripts by their full paths.]\n\n", p.Directory)
	}
	if strings.TrimSpace(p.Text) == "" {
		text.WriteString("[The file is empty.]")
	}
	text.WriteString(p.Text)
	if p.Next > 0 {
		fmt.Fprintf(&text, "\n[There is more. Continue with offset %d.]", p.Next)
	}
	for _, note := range p.Notes {
		fmt.Fprintf(&text, "\n[%s]", note)
	}
	if len(p.Files) > 0 {
		more := ""
		if p.MoreFiles > 0 {
			more = fmt.Sprintf(", and %d more", p.MoreFiles)
		}
		fmt.Fprintf(&text, "\n[Files of this skill, to load with file: %s%s]", strings.Join(p.Files, ", "), more)
	}
	return text.String()
}
