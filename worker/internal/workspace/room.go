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
	if err != nil {
		return err
	}
	written := map[string]time.Time{}
	for _, name := range scopes {
		written[name] = d.written(name)
	}
	slices.SortFunc(scopes, func(a, b string) int { return written[a].Compare(written[b]) })
	return d.cleanEach(ctx, scopes, enough, kept)
}

// written is when a scope last gained or lost a file. It is zero for one that has gone.
func (d *Disk) written(scope string) time.Time {
	info, err := os.Stat(filepath.Join(d.dir, scope))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// due returns the scopes that have not been cleaned for a tenth of the time since they were written,
// or for an hour. A week's recordings are too many to ask the runner about each minute.
func (d *Disk) due(scopes []string) (due []string) {
	cleaned := map[string]time.Time{}
	for _, name := range scopes {
		cleaned[name] = d.cleaned[name]
		if time.Since(cleaned[name]) >= min(time.Since(d.written(name))/10, time.Hour) {
			due, cleaned[name] = append(due, name), time.Now()
		}
	}
	d.cleaned = cleaned
	return due
}
