package snapshot

import (
	"crypto/sha256"
	"encoding/binary"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// These bound what one call of FileTimes or SetFileTimes reads.
const (
	maxDatedFiles = 500
	maxDatedBytes = 16 << 20
)

// FileTimes returns the times of the files of a tree that were written since a moment, by a digest of
// each one's path and content. That is encrypted, or it would let a reader test guesses at a credential.
func (x *Index) FileTimes(tree *Node, since time.Time) (map[uint64]int64, error) {
	times := map[uint64]int64{}
	return times, x.eachWritten(tree, since, func(_ *cursor, e Entry, id uint64) error {
		times[id] = time.Unix(e.Seconds, e.Nanos).UnixNano()
		return nil
	})
}

// SetFileTimes gives such files the times that FileTimes found for the same path and content.
func (x *Index) SetFileTimes(tree *Node, since time.Time, times map[uint64]int64) error {
	return x.eachWritten(tree, since, func(files *cursor, e Entry, id uint64) error {
		nanos, known := times[id]
		if !known {
			return nil
		}
		e.Seconds, e.Nanos = nanos/1e9, nanos%1e9
		return unlessGone(files.setTime(&e))
	})
}

func (x *Index) eachWritten(tree *Node, since time.Time, do func(files *cursor, e Entry, id uint64) error) error {
	key, err := x.Key()
	if err != nil {
		return err
	}
	files := &cursor{root: x.Root}
	defer files.close()
	found := writtenFiles{since: since.Add(-stampTick)}
	found.add(tree, ".")
	for _, e := range found.entries {
		file, err := files.openFile(e.Path, unix.O_RDONLY|unix.O_NONBLOCK)
		if err != nil {
			continue // It has gone, or may not be read, and so keeps a new time.
		}
		hash := sha256.New()
		hash.Write(append([]byte(e.Path), 0))
		_, err = io.CopyN(hash, file, e.Size)
		if file.Close(); err != nil {
			continue
		}
		digest := hash.Sum(nil)
		key.Encrypt(digest, digest)
		if err := do(files, e, binary.BigEndian.Uint64(digest)); err != nil {
			return err
		}
	}
	return nil
}

// writtenFiles collects entries with whole paths, up to the limits.
type writtenFiles struct {
	since   time.Time
	entries []Entry
	bytes   int64
}

func (w *writtenFiles) add(n *Node, path string) {
	if n == nil {
		return
	}
	if e := n.entry; e.Kind == File && time.Unix(e.Seconds, e.Nanos).After(w.since) && e.Size <= maxDatedBytes-w.bytes {
		e.Path = path
		w.entries, w.bytes = append(w.entries, e), w.bytes+e.Size
	}
	for child := range n.children.all() {
		if len(w.entries) == maxDatedFiles {
			return
		}
		w.add(child, join(path, child.name()))
	}
}
