package bundle

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/internal/workflow/skill"
)

const describeTimeout = time.Minute

// description is what an entry says of itself when it is loaded.
type description struct {
	// Definition is absent if the entry is a program.
	Definition                 json.RawMessage
	Signature                  *signature.Signature
	Files, SkillDirs, Warnings []string
	Error                      *struct{ Message, Hint, Stack string }
	// Loaded says that an error came after the entry's own code had run.
	Loaded bool
}

func nodeEnv() []string { return []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME")} }

// load runs the bundle in Node, with the files that a run finds beside it. It gets
// none of the author's variables, so that no secret of theirs ends up in the manifest.
func load(t *tree, code *compiled, beside []archive.File, node string, cache *Cache) (*description, error) {
	process, done, err := cache.takeDescriber(t.root.real, node)
	if err != nil {
		return nil, err
	}
	defer done()
	files := map[string][]byte{archive.BundleFile: code.bundle, archive.SourceMapFile: code.sourceMap}
	for _, f := range beside {
		files[f.Path] = f.Data
	}
	if err := filetree.Write(process.home, files); err != nil {
		return nil, err
	}
	if err := code.whole.Link(process.home); err != nil {
		return nil, err
	}
	output, failure := process.run()
	text, err := os.ReadFile(process.answer)
	if err != nil {
		return nil, fault.New(fault.Validation, "the entry could not be loaded to find its definition or its schemas (%v): %.2000s", failure, output).
			WithHint("building needs Node.js 20 or later, and an entry that loads within %s and does not exit", describeTimeout)
	}
	d := new(description)
	if err := json.Unmarshal(text, d); err != nil || d.Error == nil {
		return d, err
	}
	message := strings.ReplaceAll(d.Error.Message+d.Error.Stack, process.home+string(filepath.Separator), "")
	if d.Error.Hint == "" && strings.HasPrefix(message, "ENOENT") {
		d.Error.Hint = `a file that the entry reads must ship: list it under "files" in a workflow.jsonc`
	}
	if !code.declares && !d.Loaded {
		message = "the entry failed when it was loaded to read its schemas: " + message
		d.Error.Hint = "the build runs the entry's top level with no variables, secrets or SDK calls, so move what needs those into run"
	}
	return nil, fault.New(fault.Validation, "%s", message).WithHint("%s", d.Error.Hint)
}

// declare completes a program that has a definition.
func (p *program) declare(d *description) (err error) {
	if p.definition, err = definition.Parse(d.Definition); err != nil {
		return err
	}
	if p.descriptor == nil {
		fields := map[string]any{"slug": p.definition.Slug(), "triggers": []any{map[string]string{"kind": "manual"}}}
		if a := p.definition.Agent; a != nil && a.Description != "" {
			fields["description"] = string([]rune(a.Description)[:min(len([]rune(a.Description)), 500)])
		}
		text, _ := json.Marshal(fields) // It holds only strings.
		if p.descriptor, err = descriptor.Parse("descriptor", text); err != nil {
			return fault.New(fault.Validation, "no descriptor can be made from the definition %q:\n%v", p.definition.ID(), err).
				WithHint("give it an id of at most 100 ASCII letters, digits and hyphens, or add a workflow.jsonc with a slug")
		}
	}
	if s := p.definition.Sandbox(); s != nil && p.descriptor.Container.Image == "" {
		p.descriptor.Container.Image = s.Image
	}
	p.definitionJSON = d.Definition
	return p.definition.Unsupported(p.descriptor)
}

// declaredSkills lists those that a definition's agents have, by name.
func declaredSkills(d *definition.Definition) []skill.Skill {
	found := map[string]skill.Skill{}
	for _, agent := range d.AllAgents() {
		for _, c := range agent.Capabilities {
			for name, s := range c.Skills {
				found[name] = skill.Skill{Folder: name, Name: name, Description: s.Description}
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b skill.Skill) int { return strings.Compare(a.Name, b.Name) })
}
