package snapshot

import (
	"cmp"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
)

// differences yields the entries of each path that differs. One may be nil.
func differences(from, to *Manifest) iter.Seq2[*Entry, *Entry] {
	return func(yield func(before, after *Entry) bool) {
		for a, b := from.Entries, to.Entries; len(a)+len(b) > 0; {
			var before, after *Entry
			switch {
			case len(b) == 0 || len(a) > 0 && a[0].Path < b[0].Path:
				before, a = &a[0], a[1:]
			case len(a) == 0 || b[0].Path < a[0].Path:
				after, b = &b[0], b[1:]
			default:
				before, after, a, b = &a[0], &b[0], a[1:], b[1:]
			}
			if !same(before, after) && !yield(before, after) {
				return
			}
		}
	}
}

// Equal reports whether two manifests describe the same tree.
func Equal(a, b *Manifest) bool {
	for range differences(a, b) {
		return false
	}
	return true
}

// Diff lists the paths that differ in more than their time.
func Diff(from, to *Manifest) (changes []*artifactv1.FileChange) {
	for before, after := range differences(from, to) {
		change, shown := &artifactv1.FileChange{}, after
		switch {
		case before == nil:
			change.Change, change.NewBytes = "added", after.Size
		case after == nil:
			change.Change, change.OldBytes, shown = "deleted", before.Size, before
		case before.sameContent(after):
			continue
		default:
			change.Change, change.OldBytes, change.NewBytes = "modified", before.Size, after.Size
		}
		if change.Path = strings.ToValidUTF8(shown.Path, "\uFFFD"); shown.Kind == Directory {
			change.Path += "/"
		}
		changes = append(changes, change)
	}
	return changes
}

// ReplayBase returns the base for Merge when mine was made anew from start, by a
// program that got as far as saved before. Where theirs has changed a path since,
// mine has no say if it only wrote the same content again, or never touched it.
func ReplayBase(start, saved, mine, theirs *Manifest) *Manifest {
	all := make(map[string]*Entry, len(saved.Entries))
	for i := range saved.Entries {
		all[saved.Entries[i].Path] = &saved.Entries[i]
	}
	for before, after := range differences(saved, mine) {
		name := cmp.Or(after, before).Path
		rewritten := before != nil && after != nil && before.sameContent(after)
		if (rewritten || same(after, start.find(name))) && !same(before, theirs.find(name)) {
			all[name] = after
		}
	}
	base := new(Manifest)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if all[name] != nil {
			base.Entries = append(base.Entries, *all[name])
		}
	}
	return base
}

// Merge applies what changed from base to mine onto theirs, path by path. It
// also returns the files and links whose change in theirs it has undone.
func Merge(base, mine, theirs *Manifest) (_ *Manifest, overwritten []string) {
	all := make(map[string]*Entry, len(theirs.Entries))
	for i := range theirs.Entries {
		all[theirs.Entries[i].Path] = &theirs.Entries[i]
	}
	// apply makes a path as one side has it.
	apply := func(name string, side *Manifest) {
		if all[name] = side.find(name); all[name] == nil {
			delete(all, name)
			return
		}
		// The other may have removed its directories, or put files in their place.
		for dir := path.Dir(name); dir != "." && (all[dir] == nil || all[dir].Kind != Directory); dir = path.Dir(dir) {
			all[dir] = side.find(dir)
		}
	}
	for before, after := range differences(base, mine) {
		apply(cmp.Or(after, before).Path, mine)
	}
	for name, side := range databaseFiles(base, mine, theirs) {
		apply(name, side)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		// What they added to a directory outlives its deletion, but not a file in its place.
		var deleted []string
		dir := path.Dir(name)
		for ; dir != "." && all[dir] == nil; dir = path.Dir(dir) {
			deleted = append(deleted, dir)
		}
		if dir != "." && all[dir].Kind != Directory {
			delete(all, name)
			continue
		}
		for _, dir := range deleted {
			all[dir] = theirs.find(dir)
		}
	}
	merged := &Manifest{Entries: make([]Entry, 0, len(all)), AgentWrote: mine.AgentWrote || theirs.AgentWrote}
	merged.Planted = slices.Compact(slices.Sorted(slices.Values(slices.Concat(mine.Planted, theirs.Planted))))
	if mine.SearchedFor == theirs.SearchedFor {
		merged.SearchedFor = mine.SearchedFor
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		merged.Entries = append(merged.Entries, *all[name])
	}
	for _, their := range differences(base, theirs) {
		if their != nil && their.Kind != Directory && (all[their.Path] == nil || !their.sameContent(all[their.Path])) {
			overwritten = append(overwritten, their.Path)
		}
	}
	return merged, overwritten
}
