package workspace

import (
	"context"
	"crypto/sha256"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// FirstUnlike returns the path of a file or a link that two directories do not both have alike, or "".
// Files with the same size and time count as alike unread. skip may be nil.
func FirstUnlike(ctx context.Context, dirA, dirB string, skip func(path string) bool) (string, error) {
	a, err := os.OpenRoot(dirA)
	if err != nil {
		return "", err
	}
	defer a.Close()
	b, err := os.OpenRoot(dirB)
	if err != nil {
		return "", err
	}
	defer b.Close()
	path, err := firstFile(ctx, a, skip, func(path string) bool { return !alike(a, b, path) })
	if path != "" || err != nil {
		return path, err
	}
	return firstFile(ctx, b, skip, func(path string) bool {
		_, err := a.Lstat(path)
		return err != nil
	})
}

// firstFile returns the first that is wanted. A directory that cannot be read is.
func firstFile(ctx context.Context, root *os.Root, skip, wanted func(path string) bool) (found string, _ error) {
	err := fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, unreadable error) error {
		switch {
		case skip != nil && skip(path):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case unreadable != nil, entry.Type()&^fs.ModeSymlink == 0 && wanted(path):
			found = path
			return fs.SkipAll
		}
		return context.Cause(ctx)
	})
	return found, err
}

func alike(a, b *os.Root, path string) bool {
	x, errA := a.Lstat(path)
	y, errB := b.Lstat(path)
	switch {
	case errA != nil || errB != nil || x.Mode().Type() != y.Mode().Type() || x.Size() != y.Size():
		return false
	case x.Mode().Type() == fs.ModeSymlink:
		toA, errA := a.Readlink(path)
		toB, errB := b.Readlink(path)
		return errA == nil && errB == nil && toA == toB
	case x.ModTime().Equal(y.ModTime()):
		return true
	}
	sumA, errA := digest(a, path, x.Size())
	sumB, errB := digest(b, path, x.Size())
	return errA == nil && errB == nil && sumA == sumB
}

func digest(root *os.Root, path string, size int64) (string, error) {
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // A run may have put a pipe there since.
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, io.NewSectionReader(file, 0, size))
	return string(sum.Sum(nil)), err
}
