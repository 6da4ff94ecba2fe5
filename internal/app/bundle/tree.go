package bundle

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// maxVisits bounds the directory entries that one build looks at.
const maxVisits = 1_000_000

// A tree is a package directory. Symbolic links inside it count as what they
// point to; one that leads anywhere else is an error once it is needed.
type tree struct {
	deriver *deriver
	root    *item
	visits  int
	shipped map[string]archive.File
	size    int64
}

type item struct {
	parent *item
	path   string // in the package
	real   string // on disk, with links resolved
	isDir  bool
	err    error // why it cannot be used
}

func (t *tree) child(parent *item, name string) *item {
	it := &item{parent: parent, path: path.Join(parent.path, name), real: filepath.Join(parent.real, name), err: parent.err}
	if it.err != nil {
		return it
	}
	info, err := os.Lstat(it.real)
	if err == nil && info.Mode()&fs.ModeSymlink != 0 {
		if it.err = t.follow(it); it.err != nil {
			return it
		}
		info, err = os.Lstat(it.real)
	}
	switch {
	case err != nil:
		it.err = unreadable(it.path, err)
	case info.IsDir():
		it.isDir = true
	case !info.Mode().IsRegular():
		it.err = fault.New(fault.Validation, "%s is not a plain file", it.path).WithHint("move it out of what the package ships")
	}
	return it
}

func (t *tree) follow(link *item) error {
	refuse := func(why string) error {
		return fault.New(fault.Validation, "%s is a symbolic link %s", link.path, why).WithHint("replace it with a copy, or remove it")
	}
	target, err := filepath.EvalSymlinks(link.real)
	if err != nil {
		return refuse("to nothing")
	}
	for above := link.parent; above != nil; above = above.parent {
		if above.real == target {
			return refuse("to a directory that contains it")
		}
	}
	rel, err := filepath.Rel(t.root.real, target)
	if err != nil || !filepath.IsLocal(rel) {
		return refuse("that leaves the package")
	}
	if rel = filepath.ToSlash(rel); archive.Excluded(rel) {
		return refuse("to " + rel + ", and dot paths and node_modules never ship")
	}
	link.real = target
	return nil
}

// find returns the item at a path of the package.
func (t *tree) find(name string) *item {
	it := t.root
	for segment := range strings.SplitSeq(name, "/") {
		it = t.child(it, segment)
	}
	return it
}

func (t *tree) exists(name string) bool {
	_, err := os.Lstat(filepath.Join(t.root.real, name))
	return err == nil
}

// children returns the entries of dir that may ship.
func (t *tree) children(dir *item) ([]*item, error) {
	entries, err := os.ReadDir(dir.real)
	if err != nil {
		return nil, unreadable(dir.path, err)
	}
	if t.visits += len(entries); t.visits > maxVisits {
		return nil, fault.New(fault.Validation, "gave up at %s, after looking at %d directory entries", dir.path, maxVisits).
			WithHint(`narrow the globs in "files"`)
	}
	var items []*item
	for _, entry := range entries {
		if !archive.Excluded(entry.Name()) {
			items = append(items, t.child(dir, entry.Name()))
		}
	}
	return items, nil
}

// rootFiles returns the files in the root that have one of names, in any case.
func (t *tree) rootFiles(names ...string) ([]string, error) {
	items, err := t.children(t.root)
	var found []string
	for _, it := range items {
		if !it.isDir && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, it.path) }) {
			found = append(found, it.path)
		}
	}
	return found, err
}

func (t *tree) read(name string) ([]byte, error) {
	f, err := t.load(t.find(name))
	return f.Data, err
}

// load reads a file, unless it would take the package past its limits.
func (t *tree) load(it *item) (archive.File, error) {
	if it.err != nil {
		return archive.File{}, it.err
	}
	info, err := os.Stat(it.real)
	if err != nil {
		return archive.File{}, unreadable(it.path, err)
	}
	if err := archive.CheckSize(len(t.shipped)+1, t.size+info.Size(), it.path); err != nil {
		return archive.File{}, err
	}
	data, err := os.ReadFile(it.real)
	if err != nil {
		return archive.File{}, unreadable(it.path, err)
	}
	return archive.File{Path: it.path, Data: data, Executable: info.Mode()&0o111 != 0}, nil
}

func unreadable(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fault.New(fault.Validation, "%s cannot be read: %v", name, err)
}
