package snapshot

import (
	"hash/crc32"
	"iter"
	"slices"
	"strings"
)

// Limits on a tree of format 2.
const (
	// MaxTreeEntries bounds the memory that one run can take from its worker.
	MaxTreeEntries = 2_000_000
	// maxTreeObjects bounds the packs and bases of one manifest.
	maxTreeObjects = 400_000
	// maxPageBytes fits into any open pack. It lists about 40 GB of content.
	maxPageBytes = 6 << 20
)

// How a large directory is cut into pages.
const (
	pageEntries = 64
	partBits    = 4
	partCount   = 1 << partBits
	maxDepth    = 32 / partBits
)

// Node is a file, a link, or a directory with all that it holds. A nil Node is
// nothing. Later versions of a tree share the nodes that have not changed, so a
// Node never changes, but for what its Index learns of its content.
type Node struct {
	// entry's Path is the node's name. A file has no chunks until it has been read.
	entry    Entry
	children *page
	// leads marks a directory that is listed only as the way to its children.
	leads bool
	// stamp and linked, which says that it has other names, are of a file on disk.
	stamp  stamp
	linked bool
	labels labels
}

// page holds a directory's entries, or else parts that share them out by the
// hash of their names. So one change in a huge directory makes a few small
// pages anew. A nil page is empty.
type page struct {
	entries []*Node // by name
	parts   *[partCount]*page
	// count is the number of nodes beneath it, at any depth.
	count  int
	stored *chunk
	labels labels
}

func (n *Node) name() string { return n.entry.Path }

func (n *Node) isDirectory() bool { return n != nil && n.entry.Kind == Directory }

func (n *Node) child(name string) *Node {
	if n == nil {
		return nil
	}
	p := n.children
	for depth := 0; p != nil && p.parts != nil; depth++ {
		p = p.parts[partOf(name, depth)]
	}
	if p == nil {
		return nil
	}
	if i, found := p.index(name); found {
		return p.entries[i]
	}
	return nil
}

// at returns the node at a path beneath n.
func (n *Node) at(path string) *Node {
	for name := range strings.SplitSeq(path, "/") {
		n = n.child(name)
	}
	return n
}

// Touches reports whether some changes reach a path, or anything beneath it.
func (n *Node) Touches(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if !n.isDirectory() {
			break
		}
		n = n.child(name)
	}
	return n != nil
}

// HoldsOnly reports whether some changes are all to files on disk that have one of some inodes.
func (n *Node) HoldsOnly(inodes []uint64) bool {
	if !n.isDirectory() {
		return n == nil || n.entry.Kind == File && slices.Contains(inodes, n.stamp.inode)
	}
	for child := range n.children.all() {
		if !child.HoldsOnly(inodes) {
			return false
		}
	}
	return n.leads || n.children != nil
}

// Has reports whether anything lies at a path.
func (n *Node) Has(path string) bool { return n.at(path) != nil }

// HasDirectory reports whether a directory lies at a path.
func (n *Node) HasDirectory(path string) bool { return n.at(path).isDirectory() }

// with returns the directory n after some edits, which is n itself if there are none.
func (n *Node) with(edits []edit) *Node {
	if len(edits) == 0 {
		return n
	}
	return &Node{entry: n.entry, leads: n.leads, children: n.children.with(edits, 0)}
}

// leading returns a directory like n that only leads to some children.
func (n *Node) leading(children []edit) *Node {
	return &Node{entry: n.entry, leads: true, children: (*page)(nil).with(children, 0)}
}

func removal(name string) *Node { return &Node{entry: Entry{Path: name, Kind: removed}} }

// edit puts a node in a directory, or with none takes its name out.
type edit struct {
	name string
	node *Node
}

func partOf(name string, depth int) uint32 {
	return crc32.ChecksumIEEE([]byte(name)) >> (depth * partBits) % partCount
}

func (p *page) index(name string) (int, bool) {
	return slices.BinarySearchFunc(p.entries, name, func(n *Node, name string) int { return strings.Compare(n.name(), name) })
}

func (p *page) size() int {
	if p == nil {
		return 0
	}
	return p.count
}

// with returns p after some edits, no two of which have the same name.
func (p *page) with(edits []edit, depth int) *page {
	if len(edits) == 0 {
		return p
	}
	if p != nil && p.parts != nil {
		return split(*p.parts, edits, depth)
	}
	var entries []*Node
	if p != nil {
		entries = slices.Clone(p.entries)
	}
	for _, e := range edits {
		if p != nil {
			if i, found := p.index(e.name); found {
				entries[i] = e.node
				continue
			}
		}
		entries = append(entries, e.node)
	}
	entries = slices.DeleteFunc(entries, func(n *Node) bool { return n == nil })
	if len(entries) > pageEntries && depth < maxDepth {
		all := make([]edit, len(entries))
		for i, n := range entries {
			all[i] = edit{n.name(), n}
		}
		return split([partCount]*page{}, all, depth)
	}
	slices.SortFunc(entries, func(a, b *Node) int { return strings.Compare(a.name(), b.name()) })
	return newPage(entries, nil)
}

func split(parts [partCount]*page, edits []edit, depth int) *page {
	var shares [partCount][]edit
	for _, e := range edits {
		i := partOf(e.name, depth)
		shares[i] = append(shares[i], e)
	}
	for i := range parts {
		parts[i] = parts[i].with(shares[i], depth+1)
	}
	return newPage(nil, &parts)
}

func newPage(entries []*Node, parts *[partCount]*page) *page {
	p := &page{entries: entries, parts: parts}
	for _, n := range entries {
		p.count += 1 + n.children.size()
	}
	for _, part := range p.subpages() {
		p.count += part.size()
	}
	if p.count == 0 {
		return nil
	}
	return p
}

// subpages returns p's parts, some of which may be nil.
func (p *page) subpages() []*page {
	if p.parts == nil {
		return nil
	}
	return p.parts[:]
}

// all yields the entries of p and of its parts.
func (p *page) all() iter.Seq[*Node] {
	return func(yield func(*Node) bool) { p.each(yield) }
}

func (p *page) each(yield func(*Node) bool) bool {
	if p == nil {
		return true
	}
	for _, n := range p.entries {
		if !yield(n) {
			return false
		}
	}
	for _, part := range p.subpages() {
		if !part.each(yield) {
			return false
		}
	}
	return true
}

// join is path.Join for a clean directory, in which "." is the root, and one name.
func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}
