package npm

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Tree is the packages that are kept whole, each with its place in a node_modules of their own.
//
// That is the same whichever package manager installed them. The first package of each name lies at the top, and
// any other version in a hidden directory, with a link from each package that depends on it.
// A hidden package has links to all its dependencies beside it.
type Tree struct {
	disk  *disk
	roots []*node
	byDir map[string]*node
	// top holds the package that each name at the top leads to.
	top map[string]*node
	// names holds every name by which one is imported.
	names  map[string]bool
	hidden int
	// notes are warnings for the author.
	notes []string
}

// A node is one copy of a package.
type node struct {
	name string
	// place is its path below node_modules.
	place string
	// installed is nil for a package of another platform, which only the lockfile knows.
	installed *installed
	locked    *locked
	// why tells the author why it is whole.
	why   string
	needs map[string]*node
	// optional holds the names in needs that it can do without.
	optional map[string]bool
}

func newNode(name, why string) *node {
	return &node{name: name, why: why, needs: map[string]*node{}, optional: map[string]bool{}}
}

// tree returns the packages that must be whole, with all that they depend on, or nil if there are none.
func (f *findings) tree(d *disk) (*Tree, error) {
	if len(f.reasons) == 0 {
		return nil, nil //nolint:nilnil // No tree is the usual case.
	}
	t := &Tree{disk: d, byDir: map[string]*node{}, top: map[string]*node{}, names: map[string]bool{}}
	project := d.project()
	var all []*node
	add := func(p *installed, why string) *node {
		if t.byDir[p.dir] == nil {
			n := newNode(p.folderName(), why)
			n.installed, t.byDir[p.dir], t.names[n.name] = p, n, true
			all = append(all, n)
		}
		return t.byDir[p.dir]
	}
	for _, dir := range slices.Sorted(maps.Keys(f.reasons)) {
		p := d.at(dir)
		if !exists(dir) {
			return nil, fault.New(fault.Validation, "the dependency %s %s, so it must be installed as plain files", p.folderName(), f.reasons[dir]).
				WithHint("with Yarn, set `nodeLinker: node-modules` in .yarnrc.yml and run `yarn install`")
		}
		t.roots = append(t.roots, add(p, p.folderName()+" "+f.reasons[dir]))
	}
	for i := 0; i < len(all); i++ {
		n, p := all[i], all[i].installed
		names := slices.Concat(keys(p.Dependencies), keys(p.OptionalDependencies), keys(p.PeerDependencies), keys(p.PeerDependenciesMeta), keys(f.imports[p.dir]))
		for _, name := range names {
			_, required := p.Dependencies[name]
			_, optional := p.OptionalDependencies[name]
			if _, optionalPeer := p.PeerDependenciesMeta[name]; optionalPeer && !required && !project.lists(name) {
				optional = true
			}
			switch dependency := d.find(p.dir, name); {
			case isSDK(name):
			case dependency != nil && dependency.dir != d.root:
				n.needs[name], n.optional[name], t.names[name] = add(dependency, n.why), optional, true
			case dependency == nil && required && !optional:
				return nil, fault.New(fault.Validation, "%s depends on %s, which is not installed", n.name, name).WithHint("run `npm install` in the package")
			}
		}
		// Node loads a package without its peer, and some never import theirs, so this is no error.
		for _, name := range keys(p.PeerDependencies) {
			forTypes := name == "typescript" || strings.HasPrefix(name, "@types/")
			if !p.PeerDependenciesMeta[name].Optional && !forTypes && !isSDK(name) && d.find(p.dir, name) == nil {
				t.notes = append(t.notes, fmt.Sprintf("the dependency %s needs %s as a peer, which is not installed, so a run may fail to load it; run `npm install %[2]s`", n.name, name))
			}
		}
	}
	// The workflow's own names come first, since a package may look one up from the bundle's place.
	for _, name := range slices.Concat(keys(project.Dependencies), keys(project.OptionalDependencies), keys(project.DevDependencies), keys(t.names)) {
		if p := d.find(d.root, name); p != nil && t.byDir[p.dir] != nil {
			t.top[name], t.names[name] = t.byDir[p.dir], true
		}
	}
	for _, n := range all {
		t.place(n)
	}
	return t, nil
}

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (t *Tree) place(n *node) {
	if t.top[n.name] == nil {
		t.top[n.name] = n
	}
	if t.top[n.name] == n && !n.needsSiblings() {
		n.place = n.name
		return
	}
	t.hidden++
	n.place = fmt.Sprintf(".versions/%d/node_modules/%s", t.hidden, n.name)
}

// needsSiblings reports whether it may hold a binary that finds a library at ../DEPENDENCY, where the top may have another version.
func (n *node) needsSiblings() bool {
	if p := n.installed; p != nil {
		return p.isLimited() && len(p.Dependencies)+len(p.OptionalDependencies) > 0
	}
	return n.locked.isLimited() && len(n.locked.needs)+len(n.locked.optional) > 0
}

// holder returns the whole package that a file lies in, or nil.
func (t *Tree) holder(file string) *node {
	for _, dir := range ancestors(filepath.Dir(file)) {
		if n := t.byDir[dir]; n != nil || filepath.Base(dir) == "node_modules" || dir == t.disk.root {
			return n
		}
	}
	return nil
}

// Link lets a bundle in dir run on this machine, with links to where the packages are installed.
func (t *Tree) Link(dir string) error {
	if t == nil {
		return nil
	}
	links := maps.Clone(t.top)
	for _, n := range t.byDir {
		links[n.place] = n
	}
	for place, n := range links {
		if n.installed == nil {
			continue
		}
		link := filepath.Join(dir, "node_modules", place)
		if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
			return err
		}
		if err := os.Symlink(n.installed.dir, link); err != nil {
			return err
		}
	}
	return nil
}
