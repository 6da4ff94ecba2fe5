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
