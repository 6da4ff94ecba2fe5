// Package filetree writes out files that are held in memory.
package filetree

import (
	"errors"
	"os"
	"path/filepath"
)

// Write puts files, keyed by their paths within dir, on disk. The caller vouches for the paths.
func Write(dir string, files map[string][]byte) error {
	for name, data := range files {
		file := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o777), os.WriteFile(file, data, 0o666)); err != nil {
			return err
		}
	}
	return nil
}

// Enter calls visit with a directory of parent's, if that still is one. Its owner may have
// closed it to hide what it holds, so it is opened for as long as that takes.
func Enter(parent *os.Root, name string, visit func(*os.Root)) {
	const listable = 0o500
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() {
		return
	} else if info.Mode()&listable != listable && parent.Chmod(name, info.Mode()|listable) == nil {
		defer parent.Chmod(name, info.Mode()) //nolint:errcheck // It may be gone by now.
	}
	if dir, err := parent.OpenRoot(name); err == nil {
		defer dir.Close()
		visit(dir)
	}
}
