// Package workdir gives a worker, a run or a computer replica a directory of its own,
// and clears away those of others that were killed.
package workdir

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	prefix, suffix = "trestle-", ".worker"
	// handOver is how long a name's last owner may take to give it up.
	handOver = 2 * time.Second
)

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
	return create(unusedPath(parent))
}

func unusedPath(parent string) string { return filepath.Join(parent, prefix+rand.Text()[:12]+suffix) }

func create(path string) (*Dir, error) {
	// It gets the name that Sweep looks for only once it is locked.
	fresh, err := os.MkdirTemp(filepath.Dir(path), prefix)
	if err != nil {
		return nil, err
	}
	held, err := lock(fresh)
	if err != nil {
		return nil, err
	}
	if err := os.Rename(fresh, path); err != nil {
		return nil, errors.Join(err, held.Close(), os.Remove(fresh))
	}
	return &Dir{Path: path, lock: held}, nil
}

// Named makes an empty Dir beside d, whose path follows from the name. It fails if another keeps that name.
func (d *Dir) Named(name string) (*Dir, error) {
	path := filepath.Join(filepath.Dir(d.Path), prefix+name+suffix)
	for deadline := time.Now().Add(handOver); ; time.Sleep(10 * time.Millisecond) {
		removeIfAbandoned(path)
		if named, err := create(path); !errors.Is(err, fs.ErrExist) || time.Now().After(deadline) {
			return named, err
		}
	}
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
		if strings.HasPrefix(entry.Name(), prefix) && strings.HasSuffix(entry.Name(), suffix) {
			removeIfAbandoned(filepath.Join(parent, entry.Name()))
		}
	}
}

func removeIfAbandoned(path string) {
	if held, err := lock(path); err == nil {
		_ = (&Dir{Path: path, lock: held}).Close() // The next worker tries again.
	}
}

// Close removes d. It frees its name first, as a large tree takes long.
func (d *Dir) Close() error {
	defer d.lock.Close()
	locked, err := d.lock.Stat()
	if err != nil {
		return err
	}
	if present, err := os.Lstat(d.Path); err != nil || !os.SameFile(locked, present) {
		return nil // It is gone, and the name may be another's.
	}
	doomed := unusedPath(filepath.Dir(d.Path))
	if os.Rename(d.Path, doomed) != nil { // A full disk may have no room for another name.
		doomed = d.Path
	}
	return Remove(doomed)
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
