package workspace

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// roomyShelf is a shelf that has its disk make room before it is written to.
type roomyShelf struct {
	shelf
	disk *Disk
}

// CheckRoom refuses nothing: a worker's own disk has no quota.
func (s roomyShelf) CheckRoom(ctx context.Context, bytes int64) error {
	if s.disk.MakeRoom != nil {
		s.disk.MakeRoom(ctx, bytes)
	}
	return nil
}

// CleanUntil is Clean for a disk that is short of room. It begins with the scope
// that has gone unwritten for longest, and stops as soon as there is enough.
func (d *Disk) CleanUntil(ctx context.Context, enough func() bool, kept func(org, scope string) ([]string, error)) error {
	scopes, err := fs.Glob(os.DirFS(d.dir), "*/*")
	written := map[string]time.Time{}
	for _, name := range scopes {
		if info, err := os.Stat(filepath.Join(d.dir, name)); err == nil {
			written[name] = info.ModTime()
		}
	}
	slices.SortFunc(scopes, func(a, b string) int { return written[a].Compare(written[b]) })
	if err != nil {
		return err
	}
	return d.cleanEach(ctx, scopes, enough, kept)
}
