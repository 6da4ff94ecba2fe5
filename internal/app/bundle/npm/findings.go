package npm

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/trestle-run/trestle/sdk"
)

// findings is what the passes of a build have learnt. Packages are known by their directories.
type findings struct {
	// reasons says why each package must be whole. Those that they depend on are not listed.
	reasons map[string]string
	// imports holds the names that each package imports, which its package.json may not list, and the workflow's under "".
	imports map[string]map[string]bool
	// linked holds the author's own packages that are imported by name.
	linked map[string]bool
	// bundledOnly says why a package works only in a bundle.
	bundledOnly map[string]string
	// modules holds the files that have the syntax of an ES module.
	modules map[string]bool
	// byName says that a whole package may load any other, by a name that the workflow gives it.
	byName bool
	// hoists has whole ES modules load before the bundle's code, and not in their turn. See lazyAsyncModule.
	hoists bool
	// loaded sums up what the last pass took from whole packages.
	loaded string
}

func newFindings() *findings {
	return &findings{
		reasons: map[string]string{}, imports: map[string]map[string]bool{}, linked: map[string]bool{},
		bundledOnly: map[string]string{}, modules: map[string]bool{},
	}
}

// owner returns the directory of the package that holds an input, or "" if that is the workflow's own.
func (f *findings) owner(d *disk, input string) string {
	if isStandIn(input) {
		return ""
	}
	if dir := DependencyDir(input); dir != "" {
		return d.abs(dir)
	}
	for _, dir := range ancestors(filepath.Dir(d.abs(input))) {
		if dir == d.root {
			break
		}
		if f.linked[dir] {
			return dir
		}
	}
	return ""
}

func (f *findings) keep(dir, reason string) {
	if f.bundledOnly[dir] == "" && f.reasons[dir] == "" {
		f.reasons[dir] = reason
	}
}

var needsCompiler = regexp.MustCompile(`\.([cm]?ts|[jt]sx)$`)

// readErrors keeps whole each dependency that esbuild cannot compile, and reports whether another pass may do better.
func (f *findings) readErrors(d *disk, tree *Tree, problems []api.Message) bool {
	known := len(f.reasons)
	for _, problem := range problems {
		if tree != nil && !f.hoists && strings.Contains(problem.Text, "top-level await") {
			f.hoists = true
			return true
		}
		if problem.Location == nil || needsCompiler.MatchString(problem.Location.File) {
			continue
		}
		if f.owner(d, problem.Location.File) == "" {
			f.findLinked(d, d.abs(problem.Location.File))
		}
		dir := f.owner(d, problem.Location.File)
		// A mistake in the author's own package is better shown now than in a run.
		if dir != "" && (!f.linked[dir] || strings.Contains(problem.Text, ".node") || strings.Contains(problem.Text, ".wasm")) {
			f.keep(dir, "cannot be bundled")
			f.byName = f.byName || strings.HasPrefix(problem.Text, "Could not resolve")
		}
	}
	return len(f.reasons) > known
}

// findLinked notes the package that holds file, if the workflow can import that by its name.
func (f *findings) findLinked(d *disk, file string) {
	for _, dir := range ancestors(filepath.Dir(file)) {
		if p := d.at(dir); dir != d.root && d.find(d.root, p.Name) == p {
			f.linked[dir] = true
			return
		}
	}
}

// readImports learns which package imports which.
func (f *findings) readImports(d *disk, meta Metafile) {
	for input, about := range meta.Inputs {
		for _, imported := range about.Imports {
			if name := nameOf(imported.Original); name != "" && !strings.Contains(imported.Path, "node_modules/") {
				if p := d.find(filepath.Dir(d.abs(input)), name); p != nil && p.isLinked() && p.dir != d.root {
					f.linked[p.dir] = true
				}
			}
		}
	}
	for input, about := range meta.Inputs {
		dir := f.owner(d, input)
		if f.imports[dir] == nil {
			f.imports[dir] = map[string]bool{}
		}
		for _, imported := range about.Imports {
			if name := nameOf(imported.Original); name != "" {
				f.imports[dir][name] = true
			}
		}
		if dir == "" {
			continue
		}
		if about.Format == "esm" {
			f.modules[d.abs(input)] = true
		}
		if needsCompiler.MatchString(input) {
			f.bundledOnly[dir] = "it is imported as TypeScript or JSX"
		}
		if slices.ContainsFunc(about.Imports, func(i importOf) bool { return isSDK(nameOf(cmp.Or(i.Original, i.Path))) }) {
			f.bundledOnly[dir] = "it imports " + sdk.Name
		}
		if path.Ext(input) == ".css" && !f.linked[dir] && !importedBy(meta, input, func(importer string) bool { return f.owner(d, importer) == "" }) {
			f.keep(dir, "cannot be bundled")
		}
	}
}

func importedBy(meta Metafile, input string, matches func(importer string) bool) bool {
	for importer, about := range meta.Inputs {
		if slices.ContainsFunc(about.Imports, func(i importOf) bool { return i.Path == input }) && matches(importer) {
			return true
		}
	}
	return false
}

func isSDK(name string) bool { return name == sdk.Name || sdk.Aliases[name] != "" }

// readCode keeps whole each package whose bundled code needs that, and warns of those that cannot be.
func (f *findings) readCode(d *disk, code map[string][]byte) (warnings []string) {
	found := map[string][]string{}
	for dir, text := range code {
		if dir != "" {
			found[dir] = needsOf(text)
		}
	}
	for _, dir := range keys(found) {
		p := d.at(dir)
		if p.isLimited() || p.hasPlatformPackages() || p.compiles() || slices.ContainsFunc(addonLoaders, func(name string) bool { return f.imports[dir][name] }) {
			found[dir] = append(found[dir], isNative)
		}
		if len(found[dir]) == 0 {
			continue
		}
		f.keep(dir, found[dir][0])
		f.byName = f.byName || loadsAny(found[dir])
		if why := f.bundledOnly[dir]; why != "" {
			warnings = append(warnings, fmt.Sprintf("the dependency %s %s, but is bundled, since %s; if a run misses a file, "+
				"move that code to a JavaScript package of its own", p.folderName(), found[dir][0], why))
		}
	}
	for dir, reasons := range found {
		if !slices.Contains(reasons, readsImporter) {
			continue
		}
		for importer := range found {
			if f.imports[importer][d.at(dir).folderName()] {
				f.keep(importer, "imports a package that "+readsImporter)
			}
		}
	}
	return warnings
}

func loadsAny(reasons []string) bool {
	return slices.Contains(reasons, loadsByName) || slices.Contains(reasons, startsThreads)
}

var (
	quotedName   = regexp.MustCompile("[\"'`]((?:@[\\w.~-]+/)?[\\w.~-]+)[\"'`/]")
	nameInPath   = regexp.MustCompile(`node_modules/((?:@[\w.~-]+/)?[\w.~-]+)`)
	importedName = regexp.MustCompile("\\b(?:from|import|require)\\s*\\(?\\s*[\"'`]((?:@[\\w.~-]+/)?[\\w.~-]+)[\"'`/]")
	script       = regexp.MustCompile(`\.[cm]?js$`)
)

// readNames keeps whole, and returns, the dependencies that may be loaded with no import that esbuild follows.
func (f *findings) readNames(d *disk, meta Metafile, code, beside map[string][]byte) (kept []string) {
	keep := func(lister *installed, from, name string) {
		if !lister.lists(name) || isSDK(name) {
			return
		}
		if p := d.find(from, name); p != nil && p.dir != d.root {
			f.keep(p.dir, "may be loaded by its name")
			kept = append(kept, p.dir)
		}
	}
	project := d.project()
	keepMatches := func(pattern *regexp.Regexp, text []byte) {
		for _, match := range pattern.FindAllSubmatch(text, -1) {
			keep(project, d.root, string(match[1]))
		}
	}
	keepMatches(nameInPath, code[""])
	for name, text := range beside {
		if _, bundled := meta.Inputs[name]; !bundled && script.MatchString(name) {
			keepMatches(importedName, text)
		}
	}
	if f.byName || loadsAny(needsOf(code[""])) {
		keepMatches(quotedName, code[""])
		for dir, text := range code {
			if dir == "" {
				continue
			}
			for name := range d.at(dir).Dependencies {
				if !f.imports[dir][name] && bytes.Contains(text, []byte(`"`+name+`"`)) {
					keep(d.at(dir), dir, name)
				}
			}
		}
		// The name may also come from a file or the input. Why else would a dependency be listed that nothing imports?
		for name := range project.Dependencies {
			if project.dir == d.root && !f.imports[""][name] && !strings.HasPrefix(name, "@types/") {
				keep(project, d.root, name)
			}
		}
	}
	slices.Sort(kept)
	return slices.Compact(kept)
}

// project returns the nearest package.json, which lists the workflow's dependencies.
func (d *disk) project() *installed {
	for _, dir := range ancestors(d.root) {
		if exists(filepath.Join(dir, "package.json")) {
			return d.at(dir)
		}
	}
	return d.at(d.root)
}
