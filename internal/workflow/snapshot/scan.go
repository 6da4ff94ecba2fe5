package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// clockTick is well over the resolution of a file system's clock.
const clockTick = 50 * time.Millisecond

// scanner lists a selection, with no file's content.
type scanner struct {
	cursor
	selection Selection
	found     []scanned
	skipped   []string
	inexact   bool
	// opened lists the directories that were made readable, outermost first.
	opened []Entry
}

type scanned struct {
	entry Entry
	stamp stamp
}

// scan leaves the selection readable until undo is called, even if it fails.
func scan(ctx context.Context, root *os.Root, selection Selection) (_ *Tree, undo func(), err error) {
	s := &scanner{cursor: cursor{root: root}, selection: selection}
	defer s.close()
	undo = func() {
		for _, e := range slices.Backward(s.opened) {
			_ = root.Chmod(e.Path, fs.FileMode(e.Mode)) // It may be gone by now.
		}
	}
	if err := s.walk(ctx, ".", selection.covers(".")); err != nil {
		return nil, undo, err
	}
	slices.SortFunc(s.found, func(a, b scanned) int { return strings.Compare(a.entry.Path, b.entry.Path) })
	t := &Tree{Manifest: &Manifest{Entries: make([]Entry, len(s.found))}, stamps: make([]stamp, len(s.found)), Skipped: s.skipped, Exact: !s.inexact}
	for i, f := range s.found {
		t.Entries[i], t.stamps[i] = f.entry, f.stamp
	}
	return t, undo, checkSize(t.Entries)
}

func (s *scanner) walk(ctx context.Context, dir string, covered bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	names, err := s.list(dir)
	if err != nil {
		return unlessGone(err)
	}
	slices.Sort(names)
	var directories []string
	for _, name := range names {
		name = path.Join(dir, name)
		wanted := covered || s.selection.covers(name)
		if len(s.found) > MaxEntries || !wanted && !s.selection.leadsTo(name) {
			continue
		}
		isDirectory, err := s.visit(name, wanted)
		if unlessGone(err) != nil {
			return err
		}
		if isDirectory {
			directories = append(directories, name)
		}
	}
	for _, name := range directories {
		if err := s.walk(ctx, name, covered || s.selection.covers(name)); err != nil {
			return err
		}
	}
	return nil
}

// visit notes a path that is wanted, or else on the way to one that is.
func (s *scanner) visit(name string, wanted bool) (isDirectory bool, err error) {
	if err := CheckPath(name); err != nil {
		return false, err
	}
	st, err := s.stat(name)
	if err != nil {
		return false, err
	}
	e := Entry{Path: name, Mode: uint32(st.Mode) & 0o777, Seconds: st.Mtim.Sec, Nanos: st.Mtim.Nsec} //nolint:unconvert // 16 bits on macOS.
	switch kind := st.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		if e.Kind = Directory; e.Mode&0o500 != 0o500 {
			s.opened = append(s.opened, e)
			err = s.root.Chmod(name, fs.FileMode(e.Mode|0o500))
		}
	case kind == unix.S_IFREG && !wanted:
		return false, nil
	case kind == unix.S_IFREG:
		e.Kind, e.Size, s.inexact = File, st.Size, s.inexact || st.Nlink > 1
	case kind == unix.S_IFLNK && wanted:
		e.Kind, e.Mode = Link, 0
		e.Target, err = s.root.Readlink(name)
	default:
		s.skipped, s.inexact = append(s.skipped, name), true
		return false, nil
	}
	if err != nil {
		return false, err
	}
	mark := stampOf(&st)
	mark.fresh = time.Since(time.Unix(e.Seconds, e.Nanos)).Abs() < clockTick
	s.found, s.inexact = append(s.found, scanned{e, mark}), s.inexact || st.Mode&0o7000 != 0
	return e.Kind == Directory, nil
}

// unlessGone forgives a path that a running program removed after it was listed.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// isGone reports that a running program has removed a path, or put a link or a
// file where a directory led to it.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// untouched returns t's entry for the path of other's entry i, if what lies
// there now is what t saw.
func (t *Tree) untouched(other *Tree, i int) (_ *Entry, fresh bool) {
	now, mark := &other.Entries[i], other.stamps[i]
	j := i
	if j >= len(t.Entries) || t.Entries[j].Path != now.Path {
		var ok bool
		if j, ok = t.index(now.Path); !ok {
			return nil, false
		}
	}
	then, old := &t.Entries[j], t.stamps[j]
	if then.Kind != now.Kind || then.Mode != now.Mode || then.Size != now.Size || then.Seconds != now.Seconds || then.Nanos != now.Nanos ||
		then.Target != now.Target || now.Kind == File && (old.inode != mark.inode || old.changed != mark.changed) {
		return nil, false
	}
	return then, old.fresh
}

// Describes reports whether root holds t and nothing else, without reading any file.
func (t *Tree) Describes(ctx context.Context, root *os.Root) bool {
	now, undo, err := scan(ctx, root, Everything)
	defer undo()
	if err != nil || !now.Exact || len(now.Entries) != len(t.Entries) {
		return false
	}
	for i := range now.Entries {
		if then, _ := t.untouched(now, i); then == nil {
			return false
		}
	}
	return true
}
