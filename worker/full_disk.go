package worker

import (
	"context"
	"syscall"

	"github.com/trestle-run/trestle/internal/platform/chore"
)

// minFreeFiles is well over what an attempt creates before its program starts.
const minFreeFiles = 1000

func (w *Worker) diskIsFull() bool { return isShort(w.dir.Path, int64(w.config.MinFreeDisk)) }

// isShort reports whether a directory lacks room for so many bytes. It is
// false for a file system that does not count its blocks or files.
func isShort(dir string, bytes int64) bool {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil {
		return false // The attempt will say what is wrong.
	}
	return fs.Blocks > 0 && fs.Bavail*uint64(fs.Bsize) < uint64(bytes) || fs.Files > 0 && fs.Ffree < minFreeFiles
}

// makeDiskRoom reports whether a run has room to start, giving up the caches if need be.
func (w *Worker) makeDiskRoom() bool {
	if !w.diskIsFull() {
		return true
	}
	w.executor.Workspaces.Cache.Empty()
	w.executor.Packages.Empty()
	w.executor.Setups.Shrink(0)
	return !w.diskIsFull()
}

// awaitDiskRoom keeps a worker that would crash every run from taking any. It
// reports whether there was room before ctx ended.
func (w *Worker) awaitDiskRoom(ctx context.Context) bool {
	if w.makeDiskRoom() {
		return true
	}
	w.giveUpRecordings(ctx, 0) // The two directories may share a disk.
	if !w.diskIsFull() {
		return true
	}
	w.config.Log.Warn("the disk is nearly full, so this worker takes no runs; free some space, move --work-dir or lower --min-free-disk",
		"dir", w.dir.Path, "min_free_disk", w.config.MinFreeDisk.String(), "min_free_files", minFreeFiles)
	for chore.Pause(ctx, retryPause) {
		if w.makeDiskRoom() {
			w.config.Log.Info("the disk has room again")
			return true
		}
	}
	return false
}
