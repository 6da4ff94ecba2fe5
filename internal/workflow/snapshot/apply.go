package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Apply makes some changes, from a tree that Load gave, in the directory. It
// leaves every other path alone, and returns the tree as it then is. If it
// fails, a part of the changes is made.
func (x *Index) Apply(ctx context.Context, source Source, changes *Node) (*Node, error) {
	if changes != nil {
		a := &applier{cursor: cursor{root: x.Root}, skip: x.Skip, writer: writer{overwritten: map[string]bool{}}}
		defer a.close()
		if err := a.children(ctx, changes, "."); err != nil {
			return nil, err
		}
		if err := a.fill(ctx, source, &a.cursor); err != nil {
			return nil, err
		}
	}
	now, err := x.Now()
	if err == nil {
		x.learn(now, changes)
	}
	return now, err
}

// learn notes that the files which were just restored need not be read to be stored.
func (x *Index) learn(disk, restored *Node) {
	switch {
	case disk == nil || restored == nil:
	case restored.isDirectory():
		for n := range restored.children.all() {
			x.learn(disk.child(n.name()), n)
		}
	case restored.entry.Kind == File:
		// Any write since would have moved its time.
		guess := disk.entry
		if guess.chunks = restored.entry.chunks; same(&guess, &restored.entry) {
			disk.entry.chunks = guess.chunks
			for _, c := range guess.chunks {
				x.chunks[c.sum] = c
			}
		}
	}
}

// applier makes room for some changes, and lists what its writer must then fill in.
type applier struct {
	cursor
	writer
	skip   func(path string) bool
	buffer []byte
}

func (a *applier) children(ctx context.Context, dir *Node, path string) error {
	for n := range dir.children.all() {
		if err := a.apply(ctx, n, join(path, n.name())); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (a *applier) apply(ctx context.Context, n *Node, path string) error {
	if a.skip(path) {
		return nil
	}
	e := n.entry
	e.Path = path
	if e.Kind == removed {
		return a.remove(path, false)
	}
	st, err := a.stat(path)
	if unlessGone(err) != nil {
		return err
	}
	kind, mode := st.Mode&unix.S_IFMT, uint32(st.Mode)&0o777 //nolint:unconvert // 16 bits on macOS.
	switch {
	case e.Kind == Directory && kind == unix.S_IFDIR:
		unlock(a.root, path, mode, 0o700) // The writer sets its mode.
		if n.leads {
			e.Mode = mode
		}
	case e.Kind == File && kind == unix.S_IFREG && a.holds(&e, &st):
		return nil
	// A process may have the file open, and must go on writing to the file that bears
	// its name. But a program must not change as it runs, nor a file's other names with it.
	case e.Kind == File && kind == unix.S_IFREG && st.Nlink == 1 && mode&0o311 == 0o200:
		a.overwritten[path] = true
		if err := a.resize(&e); err != nil {
			return err
		}
	default:
		if err == nil {
			if err := a.remove(path, true); err != nil {
				return err
			}
		}
		if err := a.create(&e, nil); err != nil {
			return err
		}
	}
	if e.Kind == Directory && e.Seconds == 0 { // See plainDirectory.
		e.Seconds = time.Now().Unix()
	}
	a.entries = append(a.entries, e)
	return a.children(ctx, n, path)
}

// holds reports whether the file on disk is e already. If only its time
// differs, it sets that, as reading a file costs less than fetching it.
func (a *applier) holds(e *Entry, st *unix.Stat_t) bool {
	sameTime := st.Mtim.Sec == e.Seconds && st.Mtim.Nsec == e.Nanos
	if st.Size != e.Size || uint32(st.Mode)&0o7777 != e.Mode || !sameTime && st.Nlink > 1 { //nolint:unconvert // 16 bits on macOS.
		return false
	}
	file, err := a.openFile(e.Path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return false
	}
	defer file.Close()
	for _, c := range e.chunks {
		a.buffer = slices.Grow(a.buffer[:0], int(c.size))[:c.size]
		if _, err := io.ReadFull(file, a.buffer); err != nil || sha256.Sum256(a.buffer) != c.sum {
			return false
		}
	}
	return sameTime || a.setTime(e) == nil
}

func (a *applier) resize(e *Entry) error {
	file, err := a.openFile(e.Path, unix.O_WRONLY|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(e.Size), file.Close())
}

// remove deletes what lies at path. Unless the place is needed, it spares
// sockets and pipes, which a live process may be using, and their directories.
func (a *applier) remove(path string, needed bool) error {
	st, err := a.stat(path)
	if err != nil {
		return unlessGone(err)
	}
	flags := 0
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG, unix.S_IFLNK:
	case unix.S_IFDIR:
		flags = unix.AT_REMOVEDIR
		unlock(a.root, path, uint32(st.Mode)&0o777, 0o700) //nolint:unconvert // 16 bits on macOS.
		names, err := a.list(path)
		if err != nil {
			return unlessGone(err)
		}
		for _, name := range names {
			if err := a.remove(join(path, name), needed); err != nil {
				return err
			}
		}
	default:
		if !needed {
			return nil
		}
	}
	err = a.at("remove", path, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) })
	if !needed && errors.Is(err, fs.ErrExist) { // The directory is not empty.
		return nil
	}
	return unlessGone(err)
}
