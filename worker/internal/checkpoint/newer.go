package checkpoint

import (
	"slices"
	"sort"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// patch is work that lies on disk, with the paths that it changed.
type patch struct {
	number, epoch, buildsOn int64
	changes                 *snapshot.Node
}

// addPatch notes that the paths which c changed now hold its work, so that an
// older checkpoint cannot overwrite them.
func (k *Keeper) addPatch(c *journalv1.Checkpoint, changes *snapshot.Node) {
	if changes == nil || k.Epoch == 0 { // With no earlier checkpoint, nothing will be restored.
		return
	}
	at := len(k.patches) - len(k.patchesAbove(c))
	k.patches = slices.Insert(k.patches, at, patch{c.GetNumber(), c.GetEpoch(), c.GetBuildsOn(), changes})
}

func (k *Keeper) patchesAbove(c *journalv1.Checkpoint) []patch {
	return k.patches[sort.Search(len(k.patches), func(i int) bool { return k.patches[i].number > c.GetNumber() }):]
}

// addLayer is addPatch for the whole of c's directories.
func (k *Keeper) addLayer(c *journalv1.Checkpoint) {
	if !c.GetChanged() || c.GetOnlyChanges() {
		return
	}
	for _, dir := range inTree(c.GetDirectories()) {
		if c.GetNumber() > k.layers[dir].GetNumber() {
			k.layers[dir] = c
		}
	}
}

// includes reports whether newer work, of an earlier attempt than this, was done with c's changes in place.
func includes(epoch, buildsOn int64, c *journalv1.Checkpoint) bool {
	return epoch == c.GetEpoch() || buildsOn >= c.GetNumber()
}

// newerPaths returns the paths that hold newer work than a call's: those where
// it was done with the call's changes in place, and those where it was not.
func (k *Keeper) newerPaths(c *journalv1.Checkpoint, disk *snapshot.Node) (including, lacking []*snapshot.Node) {
	for dir, whole := range k.restoredIn {
		switch {
		case whole.GetNumber() <= c.GetNumber():
		case includes(whole.GetEpoch(), whole.GetBuildsOn(), c):
			including = append(including, snapshot.Removals([]string{dir}))
		case whole.GetChanged(): // Which paths it changed is not recorded, so any that is there may be one.
			lacking = append(lacking, snapshot.Select(disk, []string{dir}))
		}
	}
	for _, p := range k.patchesAbove(c) {
		if p.epoch != k.Epoch && includes(p.epoch, p.buildsOn, c) {
			including = append(including, p.changes)
		} else {
			lacking = append(lacking, p.changes)
		}
	}
	for w := range k.writing {
		lacking = append(lacking, w.ownChanges(disk))
	}
	return including, lacking
}

// newerWork is what lies in the directories of a checkpoint, and must outlive its restore.
type newerWork struct {
	paths []*snapshot.Node
	// lacking says that some of it was done without the checkpoint's files in
	// place, and lost, that those hold changes.
	lacking, lost bool
}

// above finds the work that is newer than a checkpoint of whole directories.
func (k *Keeper) above(c *journalv1.Checkpoint) (newer newerWork) {
	dirs := inTree(c.GetDirectories())
	note := func(dir string, paths *snapshot.Node, epoch, buildsOn int64) {
		included := includes(epoch, buildsOn, c)
		if epoch == k.Epoch && epoch != c.GetEpoch() {
			included = k.inPlace(c, dir)
		}
		newer.paths, newer.lacking = append(newer.paths, paths), newer.lacking || !included
	}
	for dir, layer := range k.layers {
		if layer.GetNumber() > c.GetNumber() && overlaps(dirs, dir) {
			note(dir, snapshot.Removals([]string{dir}), layer.GetEpoch(), layer.GetBuildsOn())
		}
	}
	for w := range k.writing {
		for _, dir := range w.paths {
			if overlaps(dirs, dir) {
				note(dir, snapshot.Removals([]string{dir}), k.Epoch, 0)
			}
		}
	}
	for _, p := range k.patchesAbove(c) {
		for _, dir := range dirs {
			if p.changes.Touches(dir) {
				note(dir, p.changes, p.epoch, p.buildsOn)
			}
		}
	}
	newer.lost = newer.lacking && c.GetChanged()
	return newer
}

// inPlace reports whether this attempt has restored c's changes within dir. A
// higher checkpoint includes them, but only in its own directories.
func (k *Keeper) inPlace(c *journalv1.Checkpoint, dir string) bool {
	covered := func(name string) bool {
		for in, whole := range k.restoredIn {
			if whole.GetNumber() >= c.GetNumber() && holds(in, name) {
				return true
			}
		}
		return false
	}
	return covered(dir) || !slices.ContainsFunc(inTree(c.GetDirectories()), func(own string) bool {
		return holds(own, dir) || holds(dir, own) && !covered(own)
	})
}
