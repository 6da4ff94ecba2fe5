package checkpoint

import (
	"hash/maphash"
	"os"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// clockTick is the most that a file system's clock lags.
const clockTick = 10 * time.Millisecond

var seed = maphash.MakeSeed()

// stamp differs whenever a path's content may.
type stamp struct {
	mode    uint32
	inode   uint64
	size    int64
	changed int64
}

func (s stamp) isDirectory() bool { return s.mode&unix.S_IFMT == unix.S_IFDIR }

// listing is what some directories hold. Taking one reads no file.
type listing struct {
	began time.Time
	sum   uint64
	// newest is when the last file was changed.
	newest int64
	// paths is cut off at what a snapshot can hold, twice over. sum is not.
	paths map[string]stamp
}

func list(root *os.Root, dirs []string) *listing {
	l := &listing{began: time.Now(), paths: map[string]stamp{}}
	for _, dir := range dirs {
		if parent, err := root.OpenFile(path.Dir(dir), os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
			l.visit(parent, dir)
			parent.Close()
		}
	}
	return l
}

// visit leaves out what it cannot read, which a snapshot then reports.
func (l *listing) visit(parent *os.File, name string) {
	var st unix.Stat_t
	if unix.Fstatat(int(parent.Fd()), path.Base(name), &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return
	}
	s := stamp{mode: uint32(st.Mode)} //nolint:unconvert // 16 bits on macOS.
	if !s.isDirectory() {
		s.inode, s.size, s.changed = st.Ino, st.Size, st.Ctim.Nano()
	}
	l.sum += maphash.Comparable(seed, struct {
		string
		stamp
	}{name, s})
	if l.newest = max(l.newest, s.changed); name != "." && len(l.paths) < 2*snapshot.MaxEntries {
		l.paths[name] = s
	}
	if !s.isDirectory() || len(name) > unix.PathMax {
		return
	}
	fd, err := unix.Openat(int(parent.Fd()), path.Base(name), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, child := range names {
		l.visit(dir, path.Join(name, child))
	}
}

// settle returns once any further write would give its file a new stamp.
func (l *listing) settle() {
	time.Sleep(min(time.Until(time.Unix(0, l.newest).Add(clockTick)), clockTick))
}

// lister lets calls that start together share a listing.
type lister struct {
	mu   sync.Mutex
	key  string
	last *listing
}

func (s *lister) list(root *os.Root, dirs []string) *listing {
	asked := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if key := keyOf(dirs); s.last == nil || s.key != key || !s.last.began.After(asked) {
		s.key, s.last = key, list(root, dirs)
	}
	return s.last
}
