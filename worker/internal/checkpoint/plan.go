package checkpoint

import (
	"maps"
	"path"
	"slices"

	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// maxSelected is where replacing whole directories gets quicker than picking paths.
const maxSelected = 500

// placed is a path as an earlier restore left it.
type placed struct {
	entry snapshot.Entry
	stamp stamp
}

// plan finds the paths that a restore must replace. A run may restore many
// checkpoints of one large tree, and its processes may be standing in it.
type plan struct {
	dirs, spared []string
	want         *snapshot.Manifest
	disk         *listing
	placed       map[string]placed
	// created is put back even within spared, if it is missing.
	created [][]byte
}

// free reports whether name may be replaced, with all that it holds.
func (p plan) free(name string) bool {
	return name != "." && anyHolds(p.dirs, name) && !anyHolds(p.spared, name) && !holdsAny(name, p.spared)
}

func (p plan) intact(e snapshot.Entry) bool {
	now, there := p.disk.paths[e.Path]
	if e.Kind == snapshot.Directory {
		return there && now.isDirectory() && now.mode&0o777 == e.Mode
	}
	then, known := p.placed[e.Path]
	return there && known && then.stamp == now && sameEntry(then.entry, e)
}

func (p plan) stale() map[string]bool {
	stale, wanted := map[string]bool{}, make(map[string]bool, len(p.want.Entries))
	for _, e := range p.want.Entries {
		if wanted[e.Path] = true; p.free(e.Path) && !p.intact(e) {
			stale[e.Path] = true
		}
	}
	for name := range p.disk.paths {
		if !wanted[name] && p.free(name) {
			stale[name] = true
		}
	}
	for _, raw := range p.created {
		name := string(raw)
		parent := path.Dir(name)
		if _, there := p.disk.paths[name]; !there && wanted[name] && (parent == "." || p.disk.paths[parent].isDirectory()) {
			stale[name] = true
		}
	}
	return stale
}

// make returns the part of the manifest to restore, and the paths that it replaces.
func (p plan) make() (*snapshot.Manifest, snapshot.Selection) {
	chosen := topmost(p.stale())
	if len(chosen) > maxSelected {
		lifted := map[string]bool{}
		for name := range chosen {
			for p.free(path.Dir(name)) && !slices.Contains(p.dirs, path.Dir(name)) {
				name = path.Dir(name)
			}
			lifted[name] = true
		}
		chosen = topmost(lifted)
	}
	leading := map[string]bool{}
	for name := range chosen {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			leading[dir] = true
		}
	}
	part := new(snapshot.Manifest)
	for _, e := range p.want.Entries {
		if leading[e.Path] && e.Kind == snapshot.Directory || within(chosen, e.Path) {
			part.Entries = append(part.Entries, e)
		}
	}
	return part, slices.Sorted(maps.Keys(chosen))
}

func topmost(paths map[string]bool) map[string]bool {
	top := map[string]bool{}
	for name := range paths {
		if !within(paths, path.Dir(name)) {
			top[name] = true
		}
	}
	return top
}

func within(paths map[string]bool, name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if paths[name] {
			return true
		}
	}
	return false
}
