package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/panics"
)

// piece is a chunk, and where in which entry it goes.
type piece struct {
	*chunk
	entry  int
	offset int64
}

// Restore makes the selection in root exactly what m holds, whatever lies there
// now. Entries outside the selection are added. If it fails, root holds a part
// of m.
func Restore(ctx context.Context, source Source, m *Manifest, root *os.Root, selection Selection) (*Tree, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	c := &cursor{root: root}
	defer c.close()
	if err := c.clear(".", selection, selection.covers(".")); err != nil {
		return nil, err
	}
	for i := range m.Entries {
		if err := c.create(&m.Entries[i], selection); err != nil {
			return nil, err
		}
	}
	w := &writer{entries: m.Entries}
	if err := w.fill(ctx, source, c); err != nil {
		return nil, err
	}
	return &Tree{Manifest: m, Exact: true, stamps: w.stamps}, nil
}

// writer gives entries that have been created their content, modes and times.
type writer struct {
	// entries lists each directory before what it holds.
	entries []Entry
	// overwritten holds the paths of files that were there before, and keep their inodes.
	overwritten map[string]bool
	stamps      []stamp // by entry
}

func (w *writer) fill(ctx context.Context, source Source, c *cursor) error {
	w.stamps = make([]stamp, len(w.entries))
	var packs []sum
	pieces := map[sum][]piece{}
	for i := range w.entries {
		e := &w.entries[i]
		var offset int64
		for j := range e.chunks {
			s := e.chunks[j].pack.sum
			if pieces[s] == nil {
				packs = append(packs, s)
			}
			pieces[s] = append(pieces[s], piece{&e.chunks[j], i, offset})
			offset += int64(e.chunks[j].size)
		}
	}
	group, fetching := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, s := range packs {
		group.Go(panics.Try(ctx, func() error { return w.unpack(fetching, source, c.root, pieces[s]) }))
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// Backwards, so that a directory is closed only after all that it holds.
	for i, e := range slices.Backward(w.entries) {
		var err error
		switch {
		case e.Kind == Directory:
			err = c.seal(&e)
		case e.Kind == Link:
			err = c.setTime(&e)
		case len(e.chunks) != 1:
			err = w.write(c, i, 0, nil, true)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// create makes all but the files of one chunk, which are made as they are written.
func (c *cursor) create(e *Entry, selection Selection) error {
	switch {
	case e.Kind == Directory:
		err := c.at("create", e.Path, func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o700) })
		if errors.Is(err, fs.ErrExist) && selection.leadsTo(e.Path) {
			return nil
		}
		return err
	case e.Kind == Link:
		return c.at("create", e.Path, func(dir int, base string) error { return unix.Symlinkat(e.Target, dir, base) })
	case len(e.chunks) == 1:
		return nil
	}
	file, err := c.openFile(e.Path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	return file.Close()
}

func (w *writer) unpack(ctx context.Context, source Source, root *os.Root, pieces []piece) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	data, err := source.Get(ctx, spell(pieces[0].pack.sum))
	if err != nil {
		return err
	}
	c := &cursor{root: root}
	defer c.close()
	var buffer []byte
	for _, p := range pieces {
		plain, err := p.open(data, &buffer)
		if err == nil {
			err = w.write(c, p.entry, p.offset, plain, len(w.entries[p.entry].chunks) == 1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// write puts data into entry i, and if that is the last, its mode and time.
func (w *writer) write(c *cursor, i int, offset int64, data []byte, last bool) (err error) {
	e, flags := &w.entries[i], unix.O_WRONLY|unix.O_NONBLOCK // A pipe may have taken the file's place.
	if len(e.chunks) == 1 && !w.overwritten[e.Path] {
		flags |= unix.O_CREAT | unix.O_EXCL
	}
	file, err := c.openFile(e.Path, flags)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := file.WriteAt(data, offset); err != nil || !last {
		return err
	}
	if err := errors.Join(file.Chmod(fs.FileMode(e.Mode)), c.setTime(e)); err != nil {
		return err
	}
	var st unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &st)
	w.stamps[i] = stampOf(&st)
	return err
}

// clear removes the selection from dir, and whatever stands where a directory
// must lead to it. It leaves those directories writable.
func (c *cursor) clear(dir string, selection Selection, covered bool) error {
	names, err := c.list(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		name = path.Join(dir, name)
		doomed := covered || selection.covers(name)
		if !doomed && !selection.leadsTo(name) {
			continue
		}
		st, err := c.stat(name)
		if err != nil {
			return err
		}
		flags := 0
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			if err := c.root.Chmod(name, fs.FileMode(st.Mode&0o777|0o700)); err != nil {
				return err
			}
			if err := c.clear(name, selection, doomed); err != nil {
				return err
			}
			if flags = unix.AT_REMOVEDIR; !doomed {
				continue
			}
		}
		if err := c.at("remove", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) }); err != nil {
			return err
		}
	}
	return nil
}
