package snapshot

import (
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const openDirectory = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// cursor reaches paths beneath a root through no link, which os.Root would
// follow. It keeps the last directory open, as paths come in order. It serves
// one goroutine.
type cursor struct {
	root *os.Root
	dir  string
	open *os.File
}

func (c *cursor) close() {
	if c.open != nil {
		_ = c.open.Close()
		c.open = nil
	}
}

func (c *cursor) enter(dir string) (int, error) {
	if c.open != nil && c.dir == dir {
		return int(c.open.Fd()), nil
	}
	rest := dir
	if c.open != nil && beneath(dir, c.dir) {
		rest = dir[len(c.dir)+1:]
	} else {
		c.close()
		top, err := c.root.Open(".")
		if err != nil {
			return 0, err
		}
		c.open = top
	}
	for part := range strings.SplitSeq(rest, "/") {
		fd, err := unix.Openat(int(c.open.Fd()), part, openDirectory, 0)
		if c.close(); err != nil {
			return 0, err
		}
		c.open = os.NewFile(uintptr(fd), dir)
	}
	c.dir = dir
	return int(c.open.Fd()), nil
}

// at calls do with name's directory and its last part.
func (c *cursor) at(op, name string, do func(dir int, base string) error) error {
	dir, err := c.enter(path.Dir(name))
	if err == nil {
		err = do(dir, path.Base(name))
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

func (c *cursor) stat(name string) (st unix.Stat_t, err error) {
	err = c.at("stat", name, func(dir int, base string) error { return unix.Fstatat(dir, base, &st, unix.AT_SYMLINK_NOFOLLOW) })
	return st, err
}

func (c *cursor) openFile(name string, flags int) (file *os.File, err error) {
	err = c.at("open", name, func(dir int, base string) error {
		fd, err := unix.Openat(dir, base, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NOCTTY, 0o600)
		if err == nil {
			file = os.NewFile(uintptr(fd), name)
		}
		return err
	})
	return file, err
}

func (c *cursor) list(dir string) ([]string, error) {
	file, err := c.openFile(dir, openDirectory)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Readdirnames(-1)
}

func (c *cursor) setTime(e *Entry) error {
	return c.at("set the time of", e.Path, func(dir int, base string) error {
		at := unix.Timespec{Sec: e.Seconds, Nsec: e.Nanos}
		return unix.UtimesNanoAt(dir, base, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// seal gives a directory its mode and time, once nothing in it will change.
func (c *cursor) seal(e *Entry) error {
	dir, err := c.openFile(e.Path, openDirectory)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Chmod(fs.FileMode(e.Mode)); err != nil {
		return err
	}
	return c.setTime(e)
}

// stamp shows whether a file has been touched. A program can set a file's size
// and modification time back, but not these.
type stamp struct {
	inode   uint64
	changed int64
	// fresh marks a file written so recently that the clock may not have ticked
	// before another write.
	fresh bool
}

func stampOf(st *unix.Stat_t) stamp { return stamp{inode: st.Ino, changed: st.Ctim.Nano()} }

// Tree is a manifest together with the directory that it was last true of.
type Tree struct {
	*Manifest
	// Skipped lists selected paths that a snapshot cannot hold: pipes, sockets,
	// devices, and what lies behind a link.
	Skipped []string
	// Exact is false if the directory has something that a restore would not
	// give: a skipped path, a second name for a file, or a special mode.
	Exact  bool
	stamps []stamp // by entry
}

// Empty returns the tree of a directory with nothing in it.
func Empty() *Tree { return &Tree{Manifest: &Manifest{}, Exact: true} }
