package bundle

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
)

// collect returns the files that ship beside the bundle, sorted: those that
// the package lists, those at paths, and all from earlier calls.
func (t *tree) collect(p program, paths []string) ([]archive.File, error) {
	docs, err := t.rootFiles("README.md", "AGENTS.md")
	if err != nil {
		return nil, err
	}
	// Agents read AGENTS.md by its exact name.
	docs = slices.DeleteFunc(docs, func(name string) bool { return strings.EqualFold(name, "AGENTS.md") && name != "AGENTS.md" })
	for _, name := range slices.Concat(docs, paths, []string{p.descriptorFile, p.entry}) {
		if name == "" || archive.Excluded(name) && !archive.IsPluginSetting(name) || !t.exists(name) {
			continue
		}
		it, ship := t.find(name), t.ship
		if !it.isDir { // The code needs this very file, wherever it lies.
			ship = t.shipFile
		}
		if _, err := ship(it); err != nil {
			return nil, err
		}
	}
	d := cmp.Or(p.descriptor, new(descriptor.Descriptor))
	unmatched, err := t.shipPatterns("files", d.Files)
	if err != nil {
		return nil, err
	}
	inputs, err := t.shipPatterns("setup.inputs", d.Setup.Inputs)
	if err != nil {
		return nil, err
	}
	unmatched = append(unmatched, inputs...)
	if len(unmatched) > 0 {
		file := cmp.Or(p.descriptorFile, p.entry)
		return nil, fault.New(fault.Validation, "%s: %s", file, strings.Join(unmatched, "\n"+file+": ")).WithHint("correct it or remove it")
	}
	return slices.SortedFunc(maps.Values(t.shipped), func(a, b archive.File) int { return cmp.Compare(a.Path, b.Path) }), nil
}

// shipPatterns ships the matches of a descriptor's field, and describes the patterns that have none.
func (t *tree) shipPatterns(field string, patterns []string) (unmatched []string, err error) {
	for i, pattern := range patterns {
		matched, err := t.shipMatches(t.root, strings.Split(pattern, "/"))
		switch {
		case err != nil:
			return nil, err
		case archive.Excluded(pattern):
			unmatched = append(unmatched, fmt.Sprintf("%s[%d]: %q is a dot path or in node_modules, and those never ship", field, i, pattern))
		case !matched && inEvaluations(pattern):
			unmatched = append(unmatched, fmt.Sprintf("%s[%d]: %q is in evals/, from which only what the code imports ships", field, i, pattern))
		case !matched:
			unmatched = append(unmatched, fmt.Sprintf("%s[%d]: %q matches no file", field, i, pattern))
		}
	}
	return unmatched, nil
}

// ship adds a file, or all under a directory, and reports whether there was any.
func (t *tree) ship(it *item) (bool, error) {
	if inEvaluations(it.path) { // An agent must not find what is expected of it.
		return false, nil
	}
	if it.isDir {
		return t.eachChild(it, t.ship)
	}
	return t.shipFile(it)
}

func inEvaluations(name string) bool { return strings.HasPrefix(name+"/", evaluation.Dir+"/") }

func (t *tree) shipFile(it *item) (bool, error) {
	if _, done := t.shipped[it.path]; done {
		return true, nil
	}
	f, err := t.load(it)
	if err != nil {
		return false, err
	}
	t.shipped[it.path] = f
	t.size += int64(len(f.Data))
	return true, nil
}

// shipMatches ships what the rest of a glob matches below it. Only *, ** and ?
// are special, so that a name such as "[id].html" means itself.
func (t *tree) shipMatches(it *item, glob []string) (bool, error) {
	switch {
	case len(glob) == 0 || len(glob) == 1 && glob[0] == "**" && it.isDir:
		return t.ship(it)
	case !it.isDir:
		return false, nil
	case glob[0] == "**":
		here, err := t.shipMatches(it, glob[1:])
		if err != nil {
			return false, err
		}
		below, err := t.eachChild(it, func(child *item) (bool, error) { return t.shipMatches(child, glob) })
		return here || below, err
	}
	return t.eachChild(it, func(child *item) (bool, error) {
		name := path.Base(child.path)
		if ok, err := path.Match(strings.ReplaceAll(glob[0], "[", `\[`), name); !ok {
			return false, err
		}
		if child.err != nil && name == glob[0] {
			return false, child.err // a link that the author named on the way down
		}
		return t.shipMatches(child, glob[1:])
	})
}

func (t *tree) eachChild(dir *item, visit func(*item) (bool, error)) (shipped bool, err error) {
	children, err := t.children(dir)
	for _, child := range children {
		ok, err := visit(child)
		if err != nil {
			return false, err
		}
		shipped = shipped || ok
	}
	return shipped, err
}
