// Package packages keeps the packages that a worker has run, unpacked.
//
// A package is used only if its bytes match its digest, and only for the org
// that it was downloaded for.
package packages

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

// blockBytes is counted for each file on top of its size, so that many small
// packages are bounded too.
const blockBytes = 4096

// Key names a package.
type Key struct{ Org, Digest string }

// Download opens a package's archive.
type Download func(context.Context) (io.Reader, error)

// Cache is safe for concurrent use.
type Cache struct {
	dir      string
	maxBytes int64
	link     bool

	mu      sync.Mutex
	entries []*entry // least recently used first
}

type entry struct {
	key   Key
	users int   // guarded by Cache.mu
	bytes int64 // likewise

	turn  chan struct{} // held to read or change what follows
	dir   string
	files []string
}

// New returns a Cache that keeps about maxBytes in dir. If link is set, runs get
// hard links and not copies, so they must be unable to write to them.
func New(dir string, maxBytes int64, link bool) *Cache {
	return &Cache{dir: dir, maxBytes: maxBytes, link: link}
}

// Place puts a package's files in the directory to. A sandbox may have that
// mounted already, so it is never replaced.
func (c *Cache) Place(ctx context.Context, key Key, download Download, to string) error {
	return c.Read(ctx, key, download, func(dir string, files []string) error {
		err := c.copy(dir, files, to)
		if err != nil {
			for _, name := range files {
				_ = os.Remove(filepath.Join(to, name)) // Not all were placed.
			}
		}
		return err
	})
}

// Read calls read with a package's directory and the names of its files, and again with a fresh copy if that fails.
func (c *Cache) Read(ctx context.Context, key Key, download Download, read func(dir string, files []string) error) error {
	e := c.acquire(key)
	defer c.release(e)
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// A cleaner of temporary files may have taken part of a cached package.
	if e.dir != "" && read(e.dir, e.files) == nil {
		return nil
	}
	size, err := c.fill(ctx, e, download)
	c.mu.Lock()
	e.bytes = size
	c.mu.Unlock()
	if err != nil {
		return err
	}
	return read(e.dir, e.files)
}

func (c *Cache) acquire(key Key) *entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := &entry{key: key, turn: make(chan struct{}, 1)}
	if i := slices.IndexFunc(c.entries, func(e *entry) bool { return e.key == key }); i >= 0 {
		e = c.entries[i]
		c.entries = slices.Delete(c.entries, i, i+1)
	}
	e.users++
	c.entries = append(c.entries, e)
	return e
}

func (c *Cache) release(used *entry) {
	c.mu.Lock()
	used.users--
	c.mu.Unlock()
	c.shrink(c.maxBytes)
}

// Empty removes every package that is not being placed.
func (c *Cache) Empty() { c.shrink(0) }

func (c *Cache) shrink(limit int64) {
	c.mu.Lock()
	var total int64
	for _, e := range c.entries {
		total += e.bytes
	}
	var evicted []string
	c.entries = slices.DeleteFunc(c.entries, func(e *entry) bool {
		if e.users > 0 || (total <= limit && e.bytes > 0) {
			return false
		}
		total, evicted = total-e.bytes, append(evicted, e.dir)
		return true
	})
	c.mu.Unlock()
	for _, dir := range evicted {
		_ = os.RemoveAll(dir) // What stays goes with the worker's directory.
	}
}

func (c *Cache) fill(ctx context.Context, e *entry, download Download) (size int64, err error) {
	_ = os.RemoveAll(e.dir)
	e.dir, e.files = "", nil
	dir, err := os.MkdirTemp(c.dir, "package-")
	if err != nil {
		return 0, err
	}
	if err = unpack(ctx, e.key.Digest, download, dir); err == nil {
		err = fs.WalkDir(os.DirFS(dir), ".", func(name string, found fs.DirEntry, err error) error {
			if err != nil || found.IsDir() {
				return err
			}
			info, err := found.Info()
			if err == nil {
				e.files, size = append(e.files, name), size+info.Size()+blockBytes
			}
			return err
		})
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return 0, err
	}
	e.dir = dir
	return size, nil
}

func unpack(ctx context.Context, digest string, download Download, dir string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tgz, err := download(ctx)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if err := archive.Extract(io.TeeReader(tgz, hash), dir); err != nil {
		return err
	}
	if _, err := io.Copy(hash, io.LimitReader(tgz, archive.MaxArchiveBytes)); err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", hash.Sum(nil)) != digest {
		return fault.New(fault.PackageMissing, "the package that was downloaded is not %s", digest).
			WithHint("deploy the workflow again")
	}
	return nil
}

func (c *Cache) copy(dir string, files []string, to string) error {
	for _, name := range files {
		source, target := filepath.Join(dir, name), filepath.Join(to, name)
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		if c.link && os.Link(source, target) == nil {
			continue
		}
		info, err := os.Stat(source)
		if err != nil {
			return err
		}
		data, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		if err := os.WriteFile(target, data, info.Mode()); err != nil {
			return err
		}
	}
	return nil
}
