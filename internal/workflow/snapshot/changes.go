package snapshot

import "strings"

// Changes returns what turns one tree into another: a tree of the paths that
// were added, changed or removed, or nil if there are none. A directory's time
// is no change. It costs what differs, as shared pages are passed over.
func Changes(from, to *Node) *Node {
	switch {
	case from == to:
		return nil
	case to == nil:
		return removal(from.name())
	case from == nil || from.entry.Kind != to.entry.Kind:
		return to
	case to.entry.Kind != Directory:
		if from.isRead() && to.isRead() && same(&from.entry, &to.entry) {
			return nil
		}
		return to
	}
	children := pageChanges(from.children, to.children, nil)
	sameMode := from.entry.Mode == to.entry.Mode || to.leads
	if sameMode && len(children) == 0 {
		return nil
	}
	changes := to.leading(children)
	changes.leads = sameMode
	return changes
}

func pageChanges(from, to *page, changes []edit) []edit {
	if from == to || from != nil && to != nil && from.stored.samePlace(to.stored) {
		return changes
	}
	before := len(changes)
	if from != nil && to != nil && from.parts != nil && to.parts != nil {
		for i := range partCount {
			changes = pageChanges(from.parts[i], to.parts[i], changes)
		}
	} else {
		changes = entryChanges(from, to, changes)
	}
	// The page on disk is now known to be stored, which spares the next comparison and the next upload.
	if len(changes) == before && !from.isStored() && to.isStored() {
		from.stored = to.stored
	}
	return changes
}

func entryChanges(from, to *page, changes []edit) []edit {
	old := map[string]*Node{}
	for n := range from.all() {
		old[n.name()] = n
	}
	for n := range to.all() {
		if change := Changes(old[n.name()], n); change != nil {
			changes = append(changes, edit{n.name(), change})
		}
		delete(old, n.name())
	}
	for name := range old {
		changes = append(changes, edit{name, removal(name)})
	}
	return changes
}

// WithVanished adds to some changes the removal of each path that earlier
// changes made, and that the tree now lacks.
func WithVanished(changes, earlier, now *Node) *Node {
	if earlier == now || !earlier.isDirectory() || !now.isDirectory() {
		return changes
	}
	var edits []edit
	for n := range earlier.children.all() {
		change, present := changes.child(n.name()), now.child(n.name())
		more := WithVanished(change, n, present)
		if present == nil && change == nil && n.entry.Kind != removed {
			more = removal(n.name())
		}
		if more != change {
			edits = append(edits, edit{n.name(), more})
		}
	}
	if changes == nil && len(edits) > 0 {
		return now.leading(edits)
	}
	return changes.with(edits)
}

// Overlay returns tree with some changes made to it.
func Overlay(tree, changes *Node) *Node {
	switch {
	case changes == nil:
		return tree
	case changes.entry.Kind == removed:
		return nil
	case !changes.isDirectory():
		return changes
	case !tree.isDirectory():
		tree = &Node{entry: changes.entry}
	case !changes.leads:
		tree = &Node{entry: changes.entry, children: tree.children}
	}
	var edits []edit
	for change := range changes.children.all() {
		edits = append(edits, edit{change.name(), Overlay(tree.child(change.name()), change)})
	}
	return tree.with(edits)
}

// Without returns the changes that leave the paths of some other changes alone,
// and reports whether it had to drop any. disk is the tree that they are meant for.
func Without(changes, others, disk *Node) (_ *Node, dropped bool) {
	switch {
	case changes == nil || others == nil:
		return changes, false
	case !others.isDirectory():
		return nil, true
	case !changes.isDirectory():
		// The others need a directory here, so only the rest of what it holds can go.
		var removals []edit
		if disk.isDirectory() {
			for n := range disk.children.all() {
				removals = append(removals, edit{n.name(), removal(n.name())})
			}
		}
		rest, _ := Without(others.leading(removals), others, disk)
		return rest, true
	}
	fewer := changes
	if others.children.size() < changes.children.size() {
		fewer = others
	}
	var edits []edit
	for n := range fewer.children.all() {
		change := changes.child(n.name())
		rest, hit := Without(change, others.child(n.name()), disk.child(n.name()))
		if rest != change {
			edits = append(edits, edit{n.name(), rest})
		}
		dropped = dropped || hit
	}
	rest := changes.with(edits)
	if !others.leads && !rest.leads { // The others have set the directory's mode.
		rest = &Node{entry: rest.entry, leads: true, children: rest.children}
	}
	if rest.leads && rest.children == nil {
		return nil, dropped
	}
	return rest, dropped
}

// Select returns the part of a tree that lies at some paths. The directories
// that lead to them are all there, so that any two selections of the same paths
// differ only within those.
func Select(tree *Node, paths []string) *Node {
	return pick(tree, ".", paths, func(_ string, n *Node) *Node { return n })
}

// Removals returns the changes that remove some paths, and so touch all that lies there.
func Removals(paths []string) *Node {
	return pick(nil, ".", paths, func(name string, _ *Node) *Node { return removal(name) })
}

func pick(dir *Node, name string, paths []string, choose func(name string, n *Node) *Node) *Node {
	whole, beneath := map[string]bool{}, map[string][]string{}
	for _, path := range paths {
		first, rest, deeper := strings.Cut(path, "/")
		whole[first], beneath[first] = whole[first] || !deeper, append(beneath[first], rest)
	}
	var children []edit
	for name, rest := range beneath {
		if whole[name] {
			children = append(children, edit{name, choose(name, dir.child(name))})
		} else {
			children = append(children, edit{name, pick(dir.child(name), name, rest, choose)})
		}
	}
	if !dir.isDirectory() {
		dir = plainDirectory(name)
	}
	return dir.leading(children)
}

// plainDirectory stands in for a directory whose mode and time are not known.
func plainDirectory(name string) *Node {
	return &Node{entry: Entry{Path: name, Kind: Directory, Mode: 0o755}}
}
