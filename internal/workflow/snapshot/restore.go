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
	t := &Tree{Manifest: m, Exact: true, stamps: make([]stamp, len(m.Entries))}
	var packs []sum
	pieces := map[sum][]piece{}
	for i := range m.Entries {
		e := &m.Entries[i]
		if err := c.create(e, selection); err != nil {
			return nil, err
		}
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
		group.Go(func() error { return t.unpack(fetching, source, root, pieces[s]) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	// Backwards, so that a directory is closed only after all that it holds.
	for i, e := range slices.Backward(m.Entries) {
		var err error
		switch {
		case e.Kind == Directory:
			err = c.seal(&e)
		case e.Kind == Link:
			err = c.setTime(&e)
		case len(e.chunks) != 1:
			err = t.write(c, i, 0, nil, true)
		}
		if err != nil {
			return nil, err
		}
	}
	return t, nil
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

func (t *Tree) unpack(ctx context.Context, source Source, root *os.Root, pieces []piece) error {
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
			err = t.write(c, p.entry, p.offset, plain, len(t.Entries[p.entry].chunks) == 1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// write puts data into entry i, and if that is the last, its mode and time.
func (t *Tree) write(c *cursor, i int, offset int64, data []byte, last bool) (err error) {
	e, flags := &t.Entries[i], unix.O_WRONLY
	if len(e.chunks) == 1 {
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
	t.stamps[i] = stampOf(&st)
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
