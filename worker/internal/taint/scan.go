package taint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/filetree"
)

// A file's name begins with its root.
const inWorkspace, inTemp = "workspace", "tmp"

const (
	// Past these, a file is known only by its size and times, and so can be removed but not put back.
	maxFileBytes, maxTotalBytes = 1 << 20, 16 << 20
	// maxPathBytes is the longest path that a tool can be pointed at.
	maxPathBytes = 4096
)

// homeFiles hold settings because the workspace is $HOME. The directories among them count only as links.
var homeFiles = []string{
	".gitconfig", ".config", ".config/git", ".config/git/config", ".config/gh", ".config/gh/config.yml", ".config/curlrc",
	".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".profile", ".zshenv", ".zshrc", ".zprofile", ".zlogin",
	".curlrc", ".wgetrc", ".ssh", ".ssh/config",
}

// file is one of the settings.
type file struct {
	mode fs.FileMode
	// text is the content or a link's target, unless opaque is set.
	text   string
	opaque bool
}

func (s *State) rootOf(name string) (dir, rest string) {
	root, rest, _ := strings.Cut(name, "/")
	if root == inTemp {
		return s.Temp, rest
	}
	return s.Workspace, rest
}

// scan finds all of the run's settings. It leaves out no directory, since a .git file can point to any.
func (s *State) scan() map[string]file {
	w := &walk{found: map[string]file{}, wasBare: s.bare, bare: map[leaf]bool{}}
	for name, dir := range map[string]string{inWorkspace: s.Workspace, inTemp: s.Temp} {
		if root, err := os.OpenRoot(dir); err == nil { // With no directory there are no settings.
			w.visit(root, name, false)
			root.Close()
		}
	}
	s.bare = w.bare
	return w.found
}

type walk struct {
	found map[string]file
	bytes int64
	// bare holds the directories with no settings and no directory in them, and wasBare those of the last walk.
	wasBare, bare map[leaf]bool
}

// leaf is a directory as it was at some time.
type leaf struct {
	name    string
	isHooks bool
	inode   uint64
	changed int64
}

// enter spares a bare directory a second listing. A run cannot set the time of a directory's last change.
func (w *walk) enter(parent *os.Root, parentFD int, base, name string, isHooks bool) {
	const coarsestClock = 2 * time.Second
	var stat unix.Stat_t
	if unix.Fstatat(parentFD, base, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return
	}
	now := leaf{name, isHooks, stat.Ino, stat.Ctim.Nano()}
	isBare, isOld := w.wasBare[now], time.Since(time.Unix(0, now.changed)) > coarsestClock
	if !isBare {
		filetree.Enter(parent, base, func(dir *os.Root) { isBare = w.visit(dir, name, isHooks) })
	}
	if isBare && isOld {
		w.bare[now] = true
	}
}

func (w *walk) visit(dir *os.Root, name string, isHooks bool) (isBare bool) {
	opened, err := openPlainly(dir)
	if err != nil {
		return false
	}
	defer opened.Close()
	entries, _ := opened.ReadDir(-1) // It may have been removed.
	isBare = len(entries) > 0        // With none, the listing may have failed.
	has := func(base string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == base })
	}
	isGit := has("objects") && has("refs") || has("commondir") || path.Base(name) == ".git"
	for _, entry := range entries {
		base := entry.Name()
		switch {
		case entry.IsDir() && len(name) < maxPathBytes:
			w.enter(dir, int(opened.Fd()), base, name+"/"+base, isGit && base == "hooks")
		case entry.IsDir():
		case base == ".npmrc", isHooks && !strings.HasSuffix(base, ".sample"),
			isGit && (base == "config" || base == "config.worktree" || base == "hooks"),
			isHome(name + "/" + base):
			w.read(dir, base, name+"/"+base)
		default:
			continue
		}
		isBare = false
	}
	return isBare
}

func isHome(name string) bool {
	rest, ok := strings.CutPrefix(name, inWorkspace+"/")
	return ok && slices.Contains(homeFiles, rest)
}

// openPlainly does not return a Root's own file, which would stat every entry that it lists.
func openPlainly(dir *os.Root) (*os.File, error) {
	opened, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	fd, err := unix.FcntlInt(opened.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	return os.NewFile(uintptr(fd), opened.Name()), err
}

func (w *walk) read(dir *os.Root, base, name string) {
	info, err := dir.Lstat(base)
	if err != nil {
		return
	}
	f := file{mode: info.Mode()}
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		f.text, err = dir.Readlink(base)
	case info.Mode().IsRegular() && info.Size() <= maxFileBytes && w.bytes <= maxTotalBytes:
		f.text, err = readFile(dir, base)
		w.bytes += int64(len(f.text))
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		f.text, f.opaque = fmt.Sprint(info.Size(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ino), true
	}
	w.found[name] = f
}

func readFile(dir *os.Root, base string) (string, error) {
	opened, err := dir.OpenFile(base, os.O_RDONLY|syscall.O_NONBLOCK, 0) // A pipe may have taken the file's place.
	if err != nil {
		return "", err
	}
	defer opened.Close()
	if info, err := opened.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.ErrUnsupported
	}
	text, err := io.ReadAll(io.LimitReader(opened, maxFileBytes+1))
	return string(text), err
}
