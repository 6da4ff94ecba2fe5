// Package bundle builds a package directory into an archive.
//
// The same files give the same bytes wherever the directory lies.
// Nothing is written to the directory, and none of
// its code is run unless it imports the declarative API or exports a schema.
package bundle

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/definition"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/signature"
	"github.com/trestle-run/trestle/internal/workflow/skill"
)

// Options says what the platform supplies at run time.
type Options struct {
	// SDKExports maps an import path, such as "@trestle/sdk", to the names
	// that it exports at run time.
	SDKExports map[string][]string
	// Node is the command that loads a declarative package; empty means "node".
	Node string
	// CheckLiterals has Node judge the durations and limits that the code spells out. Without it, a program with no schema builds with no Node.
	CheckLiterals bool
	// Cache may be nil.
	Cache *Cache
}

// Result is a built package.
type Result struct {
	Descriptor *descriptor.Descriptor
	Definition *definition.Definition // nil for a program
	Signature  *signature.Signature   // nil if it has no schema
	Archive    []byte
	Digest     string
	SourceMap  []byte   // of the bundle
	Files      []string // shipped beside the bundle, sorted
	Skills     []skill.Skill
	Warnings   []string // for the author; each names its file or dependency
}

// Build builds the package in dir. A mistake in the package gives an error that
// errors.As reads as a *fault.Error, and paths in it are relative to dir. Build
// accepts every valid descriptor: see descriptor.Descriptor.Unsupported.
func Build(dir string, opts Options) (*Result, error) {
	t, err := openTree(dir)
	if err != nil {
		return nil, err
	}
	if opts.Cache != nil {
		t.deriver = &opts.Cache.deriver
		t.deriver.anticipate()
	} else {
		t.deriver = new(deriver)
		defer t.deriver.close()
	}
	p, err := t.findProgram()
	if err != nil {
		return nil, err
	}
	code, err := compile(t, p, opts)
	if err != nil {
		return nil, err
	}
	modules, warnings, err := code.whole.Pack(func(file string) {
		if opts.Cache != nil {
			opts.Cache.OnRead(file)
		}
	})
	if err != nil {
		return nil, err
	}
	code.warnings = append(code.warnings, warnings...)
	node, spelt := cmp.Or(opts.Node, "node"), &literals{}
	if opts.CheckLiterals {
		spelt = findLiterals(code.bundle)
	}
	if err := judge(spelt.ofCalls, code.sourceMap, node); err != nil {
		return nil, err
	}
	needs := []string{skill.Dir}
	if code.exportsSchema && !code.declares && !code.hasDefault {
		return nil, errSchemaWithoutRun(p.entry)
	}
	var signed *signature.Signature
	if code.declares || code.exportsSchema {
		beside, err := t.collect(p, code.sources)
		if err != nil {
			return nil, err
		}
		described, err := load(t, code, beside, node, opts.Cache)
		if err != nil {
			// A builder refuses a bad slot, but knows only its own line.
			if lines := judge(spelt.ofSlots, code.sourceMap, node); lines != nil {
				err = fault.New(fault.Validation, "%s\n%s", fault.From(lines).Message, fault.From(err).Message).WithHint("%s", fault.From(err).Hint)
			}
			return nil, err
		}
		if described.Definition != nil {
			if err := p.declare(described); err != nil {
				return nil, err
			}
		}
		if code.exportsSchema && !code.hasDefault && p.definition == nil {
			return nil, errSchemaWithoutRun(p.entry)
		}
		signed, code.warnings = described.Signature, append(code.warnings, described.Warnings...)
		if p.definition != nil && slices.Contains(described.SkillDirs, skill.Dir) {
			needs = nil // skills() has chosen among its files.
		}
		needs = append(needs, described.Files...)
	}
	if p.descriptor == nil {
		return nil, t.noDescriptor()
	}
	if err := p.definition.CheckRoutes(p.descriptor.Routes); err != nil {
		return nil, err
	}
	if p.descriptorFile != "" && !code.hasDefault && p.definition == nil {
		return nil, fault.New(fault.Validation, "%s has no default export, so there is nothing to run", p.entry).
			WithHint("add `export default async function run(input, context) { ... }`")
	}
	if signed, err = sign(t, &p, code, signed, node); err != nil {
		return nil, err
	}
	files, err := t.collect(p, slices.Concat(code.sources, needs))
	if err != nil {
		return nil, err
	}
	skills, err := skill.List(os.DirFS(t.root.real))
	if err != nil && p.definition == nil { // skills() has warned of those that it skips.
		return nil, err
	}
	tgz, err := archive.Write(archive.Package{
		Descriptor: p.descriptor, Entry: p.entry, Bundle: code.bundle, SourceMap: code.sourceMap, Files: files,
		Definition: p.definitionJSON, Signature: signed, Modules: modules, Hasty: opts.Cache != nil,
	})
	if err != nil {
		return nil, err
	}
	result := &Result{Descriptor: p.descriptor, Definition: p.definition, Signature: signed, Archive: tgz, Digest: archive.Digest(tgz), Skills: skills}
	result.SourceMap = code.sourceMap
	for _, f := range files {
		result.Files = append(result.Files, f.Path)
	}
	if result.Warnings = slices.Concat(code.warnings, t.unshipped(code.sources, result.Files)); p.definition == nil {
		result.Warnings = append(result.Warnings, strayFolders(result.Files, skills)...)
	} else {
		result.Skills = declaredSkills(p.definition)
	}
	return result, nil
}

// strayFolders warns of folders under skills/ that ship but hold no skill.
func strayFolders(files []string, skills []skill.Skill) []string {
	var warnings []string
	for _, file := range files {
		parts := strings.SplitN(file, "/", 3)
		if len(parts) == 3 && parts[0] == skill.Dir && !slices.ContainsFunc(skills, func(s skill.Skill) bool { return s.Folder == parts[1] }) {
			warnings = append(warnings, fmt.Sprintf("%s/%s has no SKILL.md, so no agent can load it as a skill", skill.Dir, parts[1]))
		}
	}
	return slices.Compact(warnings)
}

func openTree(dir string) (*tree, error) {
	root, err := filepath.Abs(dir)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.Validation, "there is no directory %s", dir).WithHint("check the path, or make a package with `trestle init`")
	}
	if err != nil {
		return nil, unreadable(dir, err)
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return nil, fault.New(fault.Validation, "%s is not a directory", dir).WithHint("name the directory that holds workflow.jsonc")
	}
	return &tree{root: &item{real: root, isDir: true}, shipped: map[string]archive.File{}}, nil
}
