package filetree

import (
	"errors"
	"os"
)

// Spool returns a temporary file that has no name, so that not even a crash leaves it behind. An empty dir means $TMPDIR.
func Spool(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "trestle-spool-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
