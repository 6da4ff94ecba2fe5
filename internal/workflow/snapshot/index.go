package snapshot

import (
	"crypto/cipher"
	"io"
	"os"
	"strings"
	"time"
)

// Index keeps a tree true of a directory, at a cost that follows what changes
// there. It serves one goroutine at a time, and so do its trees.
//
// The kernel tells it which paths to look at. It looks at all of them the first
// time, after the kernel's queue has overflowed, and always where the kernel
// cannot tell: on macOS, or once the user's watches or instances have run out.
type Index struct {
	IndexConfig
	tree *Node
	// notifier is nil where every path must be looked at.
	notifier *notifier
	// suspects holds the paths that may have changed since tree was true.
	suspects *suspect
	// mapped holds the inodes that were mapped at the last look, and sums, by
	// path, a checksum of each such file in the tree.
	mapped map[uint64]bool
	sums   map[string]uint64
	// chunks and pages hold what is known to be stored, or on its way.
	chunks map[sum]chunk
	pages  map[place]*page
}

// IndexConfig says what an Index follows. Only Root and Key are required.
type IndexConfig struct {
	Root *os.Root
	// Key returns what encrypts the packs of its snapshots.
	Key func() (cipher.Block, error)
	// SpoolDir holds a Batch's new bytes until they are stored.
	SpoolDir string
	// Skip names the paths to leave out. Sockets, pipes and devices always are.
	Skip func(path string) bool
	// Mapped returns the inodes of the files that processes can now write to
	// through memory, which the kernel does not report.
	Mapped func() []uint64
	// Label returns what is of note in a file's content; see Labels.
	Label func(content io.Reader, size int64) []string
	// WalkOnly does without the kernel's reports.
	WalkOnly bool
	// Fits, which may be nil, is told how much memory the Index needs, and may refuse it.
	Fits func(bytes int) error
}

// NewIndex returns an Index that has read nothing yet. Close it.
func NewIndex(config IndexConfig) *Index {
	x := &Index{IndexConfig: config, suspects: &suspect{deep: true}, chunks: map[sum]chunk{}, pages: map[place]*page{}}
	if x.Skip == nil {
		x.Skip = func(string) bool { return false }
	}
	if !x.WalkOnly {
		x.notifier = newNotifier()
	}
	return x
}

// Close gives the kernel's watches back. The Index still works, by walking.
func (x *Index) Close() {
	if x.notifier != nil {
		x.notifier.close()
		x.notifier = nil
	}
}

// suspect is a path to look at, with those beneath it.
type suspect struct {
	// deep says that all beneath it must be looked at too.
	deep bool
	// written says that a write was reported, which the file's stamp may not show.
	written  bool
	children map[string]*suspect
}

func (s *suspect) add(path string) *suspect {
	if path == "." {
		return s
	}
	for name := range strings.SplitSeq(path, "/") {
		if s.children == nil {
			s.children = map[string]*suspect{}
		}
		if s.children[name] == nil {
			s.children[name] = &suspect{}
		}
		s = s.children[name]
	}
	return s
}

// Now returns the tree as it is now. It reads no file but those that are mapped.
func (x *Index) Now() (*Node, error) {
	// shared holds the inodes that may have changed under a name that no report gives.
	shared := x.newlyMapped()
	for path := range x.sums {
		x.suspects.add(path)
	}
	complete := x.notifier != nil && x.notifier.drain(func(path string, newDirectory, written bool) {
		s := x.suspects.add(path)
		s.deep, s.written = s.deep || newDirectory, s.written || written
		if old := x.tree.at(path); old != nil && old.linked {
			shared[old.stamp.inode] = true
		}
	})
	x.suspects.deep = x.suspects.deep || !complete
	w := &walk{Index: x, shared: shared, newSums: map[string]uint64{}}
	if err := w.run(); err != nil {
		return nil, err
	}
	if len(shared) > 0 {
		x.suspectNamesOf(shared, x.tree, ".")
		if err := w.run(); err != nil {
			return nil, err
		}
	}
	x.sums = w.newSums
	if x.notifier == nil {
		// With only stamps to go by, the next write must fall into a later tick of the clock.
		time.Sleep(min(time.Until(time.Unix(0, w.newest).Add(stampTick)), stampTick))
	}
	return x.tree, nil
}

func (x *Index) newlyMapped() map[uint64]bool {
	before, added := x.mapped, map[uint64]bool{}
	if x.Mapped == nil {
		return added
	}
	x.mapped = map[uint64]bool{}
	for _, inode := range x.Mapped() {
		if x.mapped[inode] = true; !before[inode] {
			added[inode] = true
		}
	}
	return added
}

// suspectNamesOf searches the whole tree, though only in memory.
func (x *Index) suspectNamesOf(inodes map[uint64]bool, dir *Node, path string) {
	for n := range dir.children.all() {
		if n.isDirectory() {
			x.suspectNamesOf(inodes, n, join(path, n.name()))
		} else if inodes[n.stamp.inode] {
			s := x.suspects.add(join(path, n.name()))
			s.written = s.written || n.linked
		}
	}
}
