package snapshot

import (
	"io"
	"slices"

	"golang.org/x/sys/unix"
)

// labels is what IndexConfig.Label has said of a file, or of all beneath a page.
type labels struct {
	known bool
	names []string
}

// Labels returns, sorted, all that Label says of the files in a tree. It asks
// once about each version of a file.
func (x *Index) Labels(tree *Node) []string {
	if x.Label == nil || tree == nil {
		return nil
	}
	c := &cursor{root: x.Root}
	defer c.close()
	return x.pageLabels(c, tree.children, ".")
}

func (x *Index) pageLabels(c *cursor, p *page, dir string) []string {
	if p == nil {
		return nil
	}
	if p.labels.known {
		return p.labels.names
	}
	var names []string
	for _, part := range p.subpages() {
		names = append(names, x.pageLabels(c, part, dir)...)
	}
	for _, n := range p.entries {
		if !n.labels.known {
			n.labels = labels{true, x.label(c, n, join(dir, n.name()))}
		}
		names = append(names, n.labels.names...)
	}
	slices.Sort(names)
	p.labels = labels{true, slices.Compact(names)}
	return p.labels.names
}

func (x *Index) label(c *cursor, n *Node, path string) []string {
	if n.isDirectory() {
		defer unlock(x.Root, path, n.entry.Mode, 0o500)()
		return x.pageLabels(c, n.children, path)
	}
	if n.entry.Size == 0 {
		return nil
	}
	defer unlock(x.Root, path, n.entry.Mode, 0o400)()
	file, err := c.openFile(path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil // It is gone, and so in no snapshot either.
	}
	defer file.Close()
	return x.Label(io.LimitReader(file, n.entry.Size), n.entry.Size)
}
