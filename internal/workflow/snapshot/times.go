package snapshot

import "time"

// LastChange returns when any file had last changed at the last call of Now.
func (x *Index) LastChange() time.Time { return time.Unix(0, x.lastChange) }

// Backdate sets the time of each file of a tree that has been written since a moment, and leaves one that was given a time.
func (x *Index) Backdate(tree *Node, since, to time.Time) error {
	files := cursor{root: x.Root}
	defer files.close()
	var visit func(n *Node, path string) error
	visit = func(n *Node, path string) error {
		written := time.Unix(n.entry.Seconds, n.entry.Nanos)
		if n.entry.Kind == File && written.After(since.Add(-stampTick)) && written.After(to) && written.UnixNano() <= n.stamp.changed {
			return unlessGone(files.setTime(&Entry{Path: path, Seconds: to.Unix(), Nanos: int64(to.Nanosecond())}))
		}
		for child := range n.children.all() {
			if err := visit(child, join(path, child.name())); err != nil {
				return err
			}
		}
		return nil
	}
	if tree == nil {
		return nil
	}
	return visit(tree, ".")
}
