package setup

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/workdir"
)

const (
	lockSuffix, receiptSuffix = ".lock", ".json"
	// blockBytes is counted for each file on top of its size.
	blockBytes = 4096
)

// entry is the place of one result in a cache directory, which several workers may share. Whoever
// uses the result shares its lock, and whoever fills or removes it has the lock alone.
type entry struct {
	dir  string
	lock *flock.Flock
}

// receipt is written once a result is whole. Its file's time is that of the last use.
type receipt struct {
	size
	// Modes is the sum of the files' modes, which Landlock cannot keep a run from changing.
	Modes int64
	// ID differs each time that the directory is filled.
	ID string
}

func entryAt(dir string) entry { return entry{dir: dir, lock: flock.New(dir + lockSuffix)} }

// receipt is empty if the result is not whole.
func (e entry) receipt() (r receipt) {
	if text, err := os.ReadFile(e.dir + receiptSuffix); err != nil || json.Unmarshal(text, &r) != nil {
		return receipt{}
	}
	return r
}

// measure returns a receipt with no ID. With protect, it first takes away each right to write.
func (e entry) measure(protect bool) (r receipt, err error) {
	err = filepath.WalkDir(e.dir, func(path string, found fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := found.Info()
		if err != nil {
			return err
		}
		mode := info.Mode()
		if protect && mode&fs.ModeSymlink == 0 {
			mode &^= 0o222
			err = os.Chmod(path, mode)
		}
		r.Entries++
		r.Modes += int64(mode.Perm())
		if mode.IsRegular() {
			r.Bytes += info.Size()
		}
		return err
	})
	return r, err
}

// intact reports whether a cleaner of temporary files, or a loss of power, has spared the result.
// It may have more files, since modes do not keep an unconfined root from caching bytecode there.
func (e entry) intact(r receipt) bool {
	found, err := e.measure(false)
	found.ID = r.ID
	return err == nil && (found == r || found.Entries > r.Entries && found.Bytes >= r.Bytes)
}

// remove needs the lock. The lock's file stays, since another may be about to lock it.
func (e entry) remove() error {
	if err := os.Remove(e.dir + receiptSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return workdir.Remove(e.dir)
}

// reset leaves an empty directory. It needs the lock.
func (e entry) reset() error {
	if err := e.remove(); err != nil {
		return err
	}
	return os.Mkdir(e.dir, 0o755)
}

// seal marks the result as whole. protect takes away the right to write, where no sandbox does.
func (e entry) seal(protect bool) (r receipt, err error) {
	if r, err = e.measure(protect); err != nil {
		return r, err
	}
	r.ID = rpc.NewID()
	text, _ := json.Marshal(r) // It has only numbers and text.
	return r, os.WriteFile(e.dir+receiptSuffix, text, 0o600)
}

// Shrink removes the results that are not in use, those unused for longest first, until all take at most limit.
func (c *Cache) Shrink(limit int64) {
	type held struct {
		entry
		bytes int64
		// used is zero for what a killed worker left unfinished, which always goes.
		used time.Time
	}
	var all []held
	var total int64
	found, _ := os.ReadDir(c.Dir) // There may be no cache yet.
	for _, child := range found {
		if !child.IsDir() || strings.Contains(child.Name(), ".") {
			continue
		}
		h := held{entry: entryAt(filepath.Join(c.Dir, child.Name()))}
		if info, err := os.Stat(h.dir + receiptSuffix); err == nil {
			r := h.receipt()
			h.bytes, h.used = r.Bytes+r.Entries*blockBytes, info.ModTime()
		}
		all, total = append(all, h), total+h.bytes
	}
	slices.SortFunc(all, func(a, b held) int { return a.used.Compare(b.used) })
	for _, h := range all {
		if total <= limit && !h.used.IsZero() {
			return
		}
		if locked, _ := h.lock.TryLock(); !locked {
			continue
		}
		if finishedSince := h.used.IsZero() && h.receipt().ID != ""; !finishedSince && h.remove() == nil {
			total -= h.bytes
		}
		_ = h.lock.Close()
	}
}
