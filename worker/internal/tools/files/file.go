package files

import (
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path"
	"strings"
	"sync"
)

// maxFile is the size of the largest file that write or edit makes, or edit loads.
const maxFile = 16 << 20

var errTooBig = errors.New("this tool takes files of up to 16 MiB; use a command instead")

func (f *folder) lock(resolved string) *sync.RWMutex {
	// Some file systems ignore letter case.
	key := strings.ToLower(path.Join(f.cwd, resolved))
	return &f.env.Locks[crc32.ChecksumIEEE([]byte(key))%uint32(len(f.env.Locks))]
}

func (f *folder) load(resolved string) ([]byte, error) {
	file, err := f.open(resolved, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	if len(raw) > maxFile {
		return nil, errTooBig
	}
	return raw, err
}

// store writes in place, which keeps the file's mode and its other names.
func (f *folder) store(resolved string, content []byte) error {
	file, err := f.open(resolved, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	if _, err = file.Write(content); err == nil {
		err = file.Truncate(int64(len(content)))
	}
	return errors.Join(err, file.Close())
}
