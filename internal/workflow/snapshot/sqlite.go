package snapshot

import (
	"iter"
	"strings"
)

// walSuffix names the write-ahead log beside a SQLite database.
const walSuffix = "-wal"

// databaseFiles yields the path of each SQLite database that has a write-ahead
// log, and of that log, with the side of a merge that both must come from. One
// side's log over the other's database would damage it.
func databaseFiles(base, mine, theirs *Manifest) iter.Seq2[string, *Manifest] {
	return func(yield func(string, *Manifest) bool) {
		for _, m := range []*Manifest{mine, theirs} {
			for _, e := range m.Entries {
				database, isLog := strings.CutSuffix(e.Path, walSuffix)
				if !isLog || e.Kind != File || m.filledFile(database) == nil {
					continue
				}
				side := theirs
				if changedBytes(base, mine, database) || changedBytes(base, mine, e.Path) {
					side = mine
				}
				if !yield(database, side) || !yield(e.Path, side) {
					return
				}
			}
		}
	}
}

// changedBytes takes an empty file for none, since merely reading a database leaves an empty log.
func changedBytes(from, to *Manifest, name string) bool {
	before, after := from.filledFile(name), to.filledFile(name)
	if before == nil || after == nil {
		return before != after
	}
	return !before.sameContent(after)
}

func (m *Manifest) filledFile(name string) *Entry {
	if e := m.find(name); e != nil && e.Kind == File && e.Size > 0 {
		return e
	}
	return nil
}
