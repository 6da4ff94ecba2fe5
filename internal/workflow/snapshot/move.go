package snapshot

import (
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Move renames t's selection from one root into another, which is empty and on
// the same file system, and makes t that root's tree. No process may be using
// either. If it fails, both hold a part.
func (t *Tree) Move(from, to *os.Root, selection Selection) error {
	source, target := &cursor{root: from}, &cursor{root: to}
	defer source.close()
	defer target.close()
	var touched []int
	for i := range t.Entries {
		e := &t.Entries[i]
		moves := selection.top(e.Path)
		if !moves && selection.covers(e.Path) {
			continue
		}
		touched = append(touched, i)
		// Renaming writes to both parents, and to a directory that moves.
		if e.Kind == Directory && e.Mode&0o700 != 0o700 {
			if err := from.Chmod(e.Path, fs.FileMode(e.Mode|0o700)); err != nil {
				return err
			}
		}
		err := target.at("move", e.Path, func(into int, base string) error {
			if !moves {
				return unix.Mkdirat(into, base, 0o700)
			}
			return source.at("move", e.Path, func(outOf int, _ string) error { return unix.Renameat(outOf, base, into, base) })
		})
		if err != nil {
			return err
		}
	}
	for _, i := range slices.Backward(touched) {
		switch e := &t.Entries[i]; e.Kind {
		case Directory:
			if err := target.seal(e); err != nil {
				return err
			}
		case File: // A rename counts as a change.
			st, err := target.stat(e.Path)
			if err != nil {
				return err
			}
			t.stamps[i].changed = st.Ctim.Nano()
		}
	}
	return nil
}
