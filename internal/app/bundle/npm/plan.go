package npm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// plan tells a worker how to make the tree. It is Plan in the host program's install.ts.
type plan struct {
	// Packages lists each after those that it depends on.
	Packages []step `json:"packages"`
	// Links maps the place of each link to that of its package.
	Links map[string]string `json:"links"`
}

type step struct {
	Place string `json:"place"`
	// Fetch is the name and version of one that does not ship.
	Fetch     string `json:"fetch,omitempty"`
	Integrity string `json:"integrity,omitempty"`
	// Build has its install scripts run.
	Build bool `json:"build,omitempty"`
	// Optional lets those fail.
	Optional bool `json:"optional,omitempty"`
	platform
}

// planner chooses for each whole package whether it ships, or a worker fetches it.
type planner struct {
	*Tree
	plan
	visited  map[*node]bool
	order    []*node
	byID     map[string]*node
	shipped  []*parcel
	warnings []string
}

// Pack returns the whole packages as an archive holds them, and warnings for the author.
// It fails if a Linux worker could not get the native code that one needs.
// onRead hears of each file that ships from a package of the author's own.
func (t *Tree) Pack(onRead func(file string)) (*archive.Modules, []string, error) {
	if t == nil {
		return nil, nil, nil
	}
	p := &planner{Tree: t, plan: plan{Links: map[string]string{}}, visited: map[*node]bool{}, byID: map[string]*node{}}
	for _, dir := range keys(t.byDir) {
		n := t.byDir[dir]
		p.byID[n.installed.Name+"@"+n.installed.Version] = n
	}
	required := map[*node]bool{}
	for _, n := range t.roots {
		if err := p.visit(n); err != nil {
			return nil, nil, err
		}
	}
	for _, n := range t.roots {
		if !p.isOnlyOptional(n) {
			markRequired(n, required)
		}
	}
	for _, n := range p.order {
		if err := p.add(n, !required[n]); err != nil {
			return nil, nil, err
		}
	}
	for name, n := range t.top {
		if name != n.place {
			p.Links[name] = n.place
		}
	}
	for _, shipped := range p.shipped {
		if shipped.installed.isLinked() {
			for _, f := range shipped.files {
				onRead(filepath.Join(shipped.installed.dir, f.name))
			}
		}
	}
	tarball, err := pack(t.disk.root, p.shipped)
	if err != nil {
		return nil, nil, err
	}
	text, err := json.Marshal(p.plan)
	return &archive.Modules{Plan: text, Tarball: tarball}, slices.Compact(p.warnings), err
}

// isOnlyOptional reports whether the workflow, or else some whole package, lists n as a dependency that it can do without.
func (p *planner) isOnlyOptional(n *node) bool {
	project := p.disk.project()
	if _, optional := project.OptionalDependencies[n.name]; optional || project.Dependencies[n.name] != "" {
		return optional
	}
	for _, other := range p.disk.packages {
		if _, optional := other.OptionalDependencies[n.name]; optional {
			return true
		}
	}
	return false
}

func markRequired(n *node, required map[*node]bool) {
	if required[n] {
		return
	}
	required[n] = true
	for name, dependency := range n.needs {
		if !n.optional[name] {
			markRequired(dependency, required)
		}
	}
}

// visit adds the packages of other platforms to n and to all below it, and puts them in order.
func (p *planner) visit(n *node) error {
	if p.visited[n] {
		return nil
	}
	p.visited[n] = true
	if n.installed != nil && len(n.installed.OptionalDependencies) > 0 {
		if err := p.findPlatforms(n); err != nil {
			return err
		}
	}
	if n.locked != nil {
		for _, name := range keys(n.locked.optional) {
			if l := n.locked.optional[name]; n.needs[name] == nil && l.isLimited() && (l.runsOnSome("linux") || l.runsOnSome("darwin")) {
				n.needs[name], n.optional[name] = p.lockedNode(l, n.why), true
			}
		}
	}
	if n.installed == nil {
		for _, name := range keys(n.locked.needs) {
			n.needs[name] = p.lockedNode(n.locked.needs[name], n.why)
		}
	}
	for _, name := range keys(n.needs) {
		if err := p.visit(n.needs[name]); err != nil {
			return err
		}
	}
	p.order = append(p.order, n)
	return nil
}

func (p *planner) lockedNode(l *locked, why string) *node {
	if p.byID[l.id()] == nil {
		n := newNode(l.name, why)
		n.locked, p.byID[l.id()] = l, n
		p.place(n)
	}
	return p.byID[l.id()]
}

// findPlatforms reads the lockfile's entry for n, and checks that it has each Linux package that n names.
func (p *planner) findPlatforms(n *node) error {
	file, err := p.lookUp(n)
	if !n.installed.hasPlatformPackages() {
		return nil // Any that it has under other names can only be known from a lockfile.
	}
	if err != nil {
		return err
	}
	for _, name := range keys(n.installed.OptionalDependencies) {
		if wanted := platformOfName(name); wanted.isLimited() && wanted.runsOnSome("linux") && n.locked.optional[name] == nil {
			return fault.New(fault.Validation, "%s lacks %s, which %s needs on a Linux worker", p.shown(file), name, n.name).
				WithHint("delete node_modules and %s, and run `%s`, which then locks every platform's packages", filepath.Base(file.path), file.renew)
		}
	}
	return nil
}

// lookUp sets the lockfile's entry for an installed package.
func (p *planner) lookUp(n *node) (*lockfile, error) {
	near, err := lockfilesAbove(n.installed.dir)
	if err != nil {
		return nil, err
	}
	own, err := lockfilesAbove(p.disk.root)
	if err != nil {
		return nil, err
	}
	files, id := append(near, own...), n.installed.Name+"@"+n.installed.Version
	for _, file := range files {
		if n.locked = file.entries[id]; n.locked != nil {
			return file, nil
		}
	}
	if len(files) == 0 {
		return nil, fault.New(fault.Validation, "%s has native code, which a worker installs by a lockfile, and there is none%s", n.name, n.because()).
			WithHint("run `npm install` in the package, and keep its package-lock.json; pnpm-lock.yaml and yarn.lock serve too")
	}
	return nil, fault.New(fault.Validation, "%s is installed and has native code, but %s does not list that version%s", id, p.shown(files[0]), n.because()).
		WithHint("run `%s`, so that the two agree", files[0].renew)
}

func (p *planner) shown(file *lockfile) string {
	path, err := filepath.Rel(p.disk.root, file.path)
	if err != nil {
		return file.path
	}
	return path
}

func (n *node) because() string { return " (it is kept whole because " + n.why + ")" }

// add makes the step for n.
func (p *planner) add(n *node, optional bool) error {
	for name, dependency := range n.needs {
		if n.place != n.name && name != n.name {
			p.Links[strings.TrimSuffix(n.place, n.name)+name] = dependency.place
		} else if p.top[name] != dependency || name == n.name && dependency != n {
			p.Links[n.place+"/node_modules/"+name] = dependency.place
		}
	}
	s := step{Place: n.place, Optional: optional}
	if n.installed != nil {
		s.platform = n.installed.platform
	} else {
		s.platform = n.locked.platform
	}
	if !optional && !s.runsOnSome("linux") {
		return fault.New(fault.Validation, "%s does not run on Linux, as workers do: it is for %v %v%s", n.name, s.OS, s.CPU, n.because()).
			WithHint("use a package that does, or list it under optionalDependencies and import it in a try block")
	}
	var err error
	if n.installed == nil {
		err = p.fetch(n, &s)
	} else {
		err = p.shipOrFetch(n, &s)
	}
	p.Packages = append(p.Packages, s)
	return err
}

// shipOrFetch ships a package, unless what is installed here may be for this machine alone.
func (p *planner) shipOrFetch(n *node, s *step) error {
	about := n.installed
	// One that no Linux worker installs, such as fsevents, serves a local worker as it is.
	forLinux := about.runsOnSome("linux")
	s.Build = forLinux && about.hasInstallScript()
	var unlocked error
	if (s.Build || about.isLimited()) && !about.isLinked() {
		var file *lockfile
		if file, unlocked = p.lookUp(n); unlocked == nil {
			dir := filepath.Dir(file.path)
			changed := n.locked.patched || hasPatchFile(dir, about.Name) || hasPatchFile(p.disk.root, about.Name)
			if !changed && !n.locked.elsewhere && (about.isLimited() || !p.isPrivate(about.Name)) {
				return p.fetch(n, s)
			}
		}
	}
	files, err := p.disk.list(n, s.Build)
	if err != nil {
		return err
	}
	if unlocked != nil && forLinux {
		if about.isLimited() || about.compiles() || files.hasMachineCode() {
			return unlocked
		}
		s.Build = false // Its script has made nothing that is for one machine.
	}
	// The author's own package may have any script, such as one that needs their tools.
	s.Build = s.Build && (!about.isLinked() || about.compiles())
	if addon := files.foreignAddon(); addon != "" && !s.Build && !s.Optional {
		return fault.New(fault.Validation, "%s has the addon %s but none for Linux, and no install script that would make one%s", n.name, addon, n.because()).
			WithHint("add a Linux build to it, or a binding.gyp")
	}
	p.shipped = append(p.shipped, files)
	return nil
}

func (p *planner) isPrivate(name string) bool {
	home, _ := os.UserHomeDir() // Without one there is no .npmrc in it.
	return hasOwnRegistry(name, append(ancestors(p.disk.root), home)...)
}

var exactVersion = regexp.MustCompile(`^\d+\.\d+\.\d+[\w.+-]*$`)

func (p *planner) fetch(n *node, s *step) error {
	l := n.locked
	if l.elsewhere || l.patched || !exactVersion.MatchString(l.version) {
		if !s.runsOnSome("linux") {
			return nil // Only a local worker could want it, and then it is installed and ships.
		}
		return fault.New(fault.Validation, "a Linux worker needs %s, which is not installed here, and which it cannot fetch: "+
			"it is patched, or comes from git, a URL or a file%s", l.name, n.because()).
			WithHint("depend on a version from a registry, or build the package on Linux")
	}
	if l.host != "" || p.isPrivate(l.name) {
		p.warnings = append(p.warnings, fmt.Sprintf("native code was installed from %s, but a worker fetches it from its own registry, with none of your credentials; "+
			"if that lacks it, start the worker with --setup-env npm_config_registry=URL", cmp.Or(l.host, "a registry that .npmrc names")))
	}
	s.Fetch, s.Integrity, s.Build = l.id(), l.integrity, true
	return nil
}
