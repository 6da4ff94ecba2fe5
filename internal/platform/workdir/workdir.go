// Package workdir gives a worker or a computer replica a directory of its own,
// and clears away those of others that were killed.
package workdir

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const prefix = "trestle-"

// Dir is a directory that is locked for as long as its owner lives.
type Dir struct {
	Path string
	lock *os.File
}

// Open makes a Dir in parent, which others may share. An empty parent means one
// of this user's in the temporary directory.
func Open(parent string) (*Dir, error) {
	parent = orDefault(parent)
	d, err := open(parent)
	if err != nil {
		return nil, fault.New(fault.Validation, "cannot work in %s: %v", parent, err).
			WithHint("give --work-dir a directory of your own")
	}
	return d, nil
}

func orDefault(parent string) string {
	return cmp.Or(parent, filepath.Join(os.TempDir(), "trestle-worker-"+strconv.Itoa(os.Getuid())))
}

// resolve refuses a parent that someone else made first, in a shared temporary directory.
func resolve(parent string) (string, error) {
	if info, err := os.Lstat(parent); err != nil {
		return "", err
	} else if owner := int(info.Sys().(*syscall.Stat_t).Uid); owner != os.Getuid() && owner != 0 {
		return "", fault.New(fault.Forbidden, "it belongs to another user")
	}
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(parent)
}

func open(parent string) (*Dir, error) {
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	parent, err := resolve(parent)
	if err != nil {
		return nil, err
	}
	// It gets the name that Sweep looks for only once it is locked.
	fresh, err := os.MkdirTemp(parent, prefix)
	if err != nil {
		return nil, err
	}
	d := &Dir{Path: fresh + ".worker"}
	if d.lock, err = lock(fresh); err != nil {
		return nil, err
	}
	return d, os.Rename(fresh, d.Path)
}

func lock(dir string) (*os.File, error) {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Sweep removes the directories that were opened in parent and that nobody holds.
func Sweep(parent string) {
	parent, err := resolve(orDefault(parent))
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) || !strings.HasSuffix(entry.Name(), ".worker") {
			continue
		}
		if held, err := lock(filepath.Join(parent, entry.Name())); err == nil {
			_ = Remove(held.Name()) // The next worker tries again.
			held.Close()
		}
	}
}

// Close removes d.
func (d *Dir) Close() error {
	defer d.lock.Close()
	return Remove(d.Path)
}

// Remove is os.RemoveAll for a tree in which a run may have left read-only directories.
func Remove(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
