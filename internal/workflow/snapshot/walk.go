package snapshot

import (
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// stampTick is the most that a file system's clock lags.
const stampTick = 10 * time.Millisecond

var (
	sumSeed           = maphash.MakeSeed()
	errTooManyEntries = fault.New(fault.LimitExceeded, "there are over %s files and directories", humanize.Comma(MaxTreeEntries))
)

// indexedBytes is about the memory that an entry takes, while it is stored too.
const indexedBytes = 1 << 10

// walk brings an Index's tree up to date, by looking at its suspects.
type walk struct {
	*Index
	// shared gains the inodes of changed files that have other names.
	shared map[uint64]bool
	// newSums will take the place of the Index's sums.
	newSums map[string]uint64
	// newest is when the last file that it saw was changed.
	newest  int64
	visited int
	// added counts the entries that the tree does not have yet.
	added int
}

func (w *walk) run() error {
	if !w.suspects.deep && len(w.suspects.children) == 0 {
		return nil
	}
	suspects := *w.suspects
	w.suspects.deep = true // In case it fails halfway.
	top, err := w.Root.Open(".")
	if err != nil {
		return err
	}
	defer top.Close()
	w.visited, w.added = 0, 0
	tree, err := w.visit(int(top.Fd()), ".", ".", w.tree, suspects)
	switch {
	case err != nil:
		return err
	case tree == nil:
		return &fs.PathError{Op: "list", Path: w.Root.Name(), Err: fs.ErrNotExist}
	case tree.children.size() > MaxTreeEntries:
		return errTooManyEntries
	}
	w.tree, w.suspects, w.added = tree, &suspect{}, 0
	return w.fits()
}

func (w *walk) fits() error {
	if w.Fits == nil {
		return nil
	}
	entries := w.added
	if w.tree != nil {
		entries += w.tree.children.size()
	}
	return w.Fits(entries * indexedBytes)
}

// visit returns what now lies at a name in the directory parent, which is old itself if that is still true.
func (w *walk) visit(parent int, name, path string, old *Node, s suspect) (n *Node, err error) {
	if w.visited++; w.visited > 2*MaxTreeEntries { // Those that are gone count too.
		return nil, errTooManyEntries
	}
	if len(path) > maxPathBytes {
		return nil, CheckPath(path)
	}
	if old == nil {
		w.added++
		if err := w.fits(); err != nil {
			return nil, err
		}
	}
	var st unix.Stat_t
	if err := unix.Fstatat(parent, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, unlessGone(&fs.PathError{Op: "stat", Path: path, Err: err})
	}
	e := Entry{Path: name, Mode: uint32(st.Mode) & 0o777, Seconds: st.Mtim.Sec, Nanos: st.Mtim.Nsec} //nolint:unconvert // 16 bits on macOS.
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		e.Kind = Directory
		n, err = w.directory(parent, path, e, old, s)
	case unix.S_IFREG:
		e.Kind, e.Size = File, st.Size
		n = w.file(parent, path, e, &st, old, s.written)
	case unix.S_IFLNK:
		e.Kind, e.Mode = Link, 0
		n, err = link(parent, e, old)
	}
	if isGone(err) {
		return nil, nil
	}
	return n, err
}

func link(parent int, e Entry, old *Node) (*Node, error) {
	var target [maxPathBytes]byte
	size, err := unix.Readlinkat(parent, e.Path, target[:])
	if err == unix.EINVAL { // It has stopped being a link, which the next look will find.
		return old, nil
	} else if err != nil {
		return nil, err
	}
	if e.Target = string(target[:size]); old != nil && same(&old.entry, &e) {
		return old, nil
	}
	return &Node{entry: e}, nil
}

func (w *walk) file(parent int, path string, e Entry, st *unix.Stat_t, old *Node, written bool) *Node {
	mark := stampOf(st)
	mark.fresh = time.Since(time.Unix(0, mark.changed)) < stampTick
	w.newest = max(w.newest, mark.changed)
	unchanged := old != nil && old.entry.Kind == File && old.entry.Mode == e.Mode && old.entry.Size == e.Size &&
		old.entry.Seconds == e.Seconds && old.entry.Nanos == e.Nanos &&
		old.stamp.inode == mark.inode && old.stamp.changed == mark.changed && (!written || !old.stamp.fresh)
	// A write through memory need not move a file's times, so only the content can tell.
	if before, wasMapped := w.sums[path]; wasMapped || w.mapped[mark.inode] {
		now := checksum(parent, e.Path, e.Size)
		if w.mapped[mark.inode] {
			w.newSums[path] = now
		}
		unchanged = unchanged && (!wasMapped || now == before)
	}
	if unchanged {
		return old
	}
	if st.Nlink > 1 {
		w.shared[mark.inode] = true
	}
	return &Node{entry: e, stamp: mark, linked: st.Nlink > 1}
}

// checksum covers as much of a file as can be read. It passes over holes, as a
// database may map a huge file of which it uses little.
func checksum(parent int, name string, size int64) uint64 {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NOCTTY, 0)
	if err != nil {
		return 0
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	var hash maphash.Hash
	hash.SetSeed(sumSeed)
	for end := int64(0); end < size; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if err != nil { // There is no more data.
			break
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			break
		}
		maphash.WriteComparable(&hash, start)
		_, _ = io.Copy(&hash, io.NewSectionReader(file, start, min(end, size)-start))
	}
	return hash.Sum64()
}

func (w *walk) directory(parent int, path string, e Entry, old *Node, s suspect) (*Node, error) {
	if !old.isDirectory() {
		old, s.deep = &Node{entry: e}, true
	} else if !same(&old.entry, &e) {
		old = &Node{entry: e, children: old.children}
	}
	if !s.deep && len(s.children) == 0 {
		return old, nil
	}
	defer unlock(w.Root, path, e.Mode, 0o500)()
	fd, err := unix.Openat(parent, e.Path, openDirectory, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	dir := os.NewFile(uintptr(fd), path)
	defer dir.Close()
	names := map[string]bool{}
	for name := range s.children {
		names[name] = true
	}
	if s.deep {
		// Watched before it is listed, so that no change falls between the two.
		if w.notifier != nil && !w.notifier.watch(fd, path) {
			w.Close()
		}
		listed, err := dir.Readdirnames(-1)
		if err != nil {
			return nil, err
		}
		for _, name := range listed {
			names[name] = true
		}
		for n := range old.children.all() {
			names[n.name()] = true
		}
	}
	var edits []edit
	for name := range names {
		inner, beneath, before := join(path, name), suspect{}, old.child(name)
		if w.Skip(inner) {
			continue
		}
		if reported := s.children[name]; reported != nil {
			beneath = *reported
		}
		beneath.deep = beneath.deep || s.deep
		now, err := w.visit(fd, name, inner, before, beneath)
		if err != nil {
			return nil, err
		}
		if now != before {
			edits = append(edits, edit{name, now})
		}
	}
	return old.with(edits), nil
}

// unlock gives a path's owner some rights, if its mode lacks them, until relock
// is called. A failure shows in whatever needed them.
func unlock(root *os.Root, path string, mode, rights uint32) (relock func()) {
	if mode&rights == rights || root.Chmod(path, fs.FileMode(mode|rights)) != nil {
		return func() {}
	}
	return func() { _ = root.Chmod(path, fs.FileMode(mode)) } // It may be gone by now.
}
