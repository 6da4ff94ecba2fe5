// Package snapshot turns a tree of files into immutable packs and a manifest,
// and back. docs/storage.md describes the formats.
//
// Format 1 is a flat list of bounded size, a Manifest, and is what persists.
// Format 2 is a tree of Nodes whose versions share what has not changed. An
// Index keeps one true of a directory, so that a checkpoint costs what changed.
//
// No link is ever followed, in either direction. A manifest that has been
// decoded names no path outside its root and none beneath a link, and every
// byte that is read back has matched its digest.
package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"path"
	"slices"
	"strings"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Limits on one snapshot of format 1.
const (
	MaxBytes   = 512 << 20
	MaxEntries = 200_000

	maxPathBytes     = 4095
	maxChunkBytes    = 2 << 20
	maxChunks        = MaxEntries + MaxBytes/minChunkBytes // Only a file's last chunk is smaller.
	maxPackBytes     = 8 << 20
	maxPacks         = 10_000
	maxManifestBytes = 32 << 20
	maxDecodedBytes  = 128 << 20
)

// The kinds of Entry.
const (
	File      = artifactv1.EntryKind_ENTRY_KIND_FILE
	Directory = artifactv1.EntryKind_ENTRY_KIND_DIRECTORY
	Link      = artifactv1.EntryKind_ENTRY_KIND_LINK
	// removed marks, in a tree of changes, a path that is no longer there.
	removed = artifactv1.EntryKind_ENTRY_KIND_REMOVED
)

type sum = [sha256.Size]byte

// Digest names a pack or an encoded manifest.
func Digest(data []byte) string { return spell(sha256.Sum256(data)) }

func spell(s sum) string { return "sha256:" + hex.EncodeToString(s[:]) }

// Manifest describes a tree. It never changes; the zero value is the empty tree.
type Manifest struct {
	// Entries are sorted by path, so a directory comes before what it holds.
	Entries []Entry
	// AgentWrote says that the files may hold what an agent wrote.
	AgentWrote bool
	// Planted holds hashes of the settings in them that agents brought.
	Planted []string
	// SearchedFor is the SearchFor of the Sealer that has seen every file.
	SearchedFor string
}

// Entry is a file, a directory or a link.
type Entry struct {
	Path           string
	Kind           artifactv1.EntryKind
	Mode           uint32
	Seconds, Nanos int64
	Size           int64
	Target         string
	chunks         []chunk
	sealed         []byte
}

type chunk struct {
	sum                  sum
	pack                 *pack
	size, offset, length uint32
}

type pack struct {
	sum  sum
	size uint32
	// holder keeps the pack stored. It is nil outside an Index.
	holder *holder
}

// Size returns the sum of the files' sizes, and how many files and links there are.
func (m *Manifest) Size() (bytes, files int64) {
	for i := range m.Entries {
		if e := &m.Entries[i]; e.Kind != Directory {
			bytes, files = bytes+e.Size, files+1
		}
	}
	return bytes, files
}

// Packs returns the digests of the packs that m needs.
func (m *Manifest) Packs() (digests []string) {
	seen := map[sum]bool{}
	for i := range m.Entries {
		for _, c := range m.Entries[i].chunks {
			if !seen[c.pack.sum] {
				seen[c.pack.sum], digests = true, append(digests, spell(c.pack.sum))
			}
		}
	}
	return digests
}

func (m *Manifest) index(name string) (int, bool) {
	return slices.BinarySearchFunc(m.Entries, name, func(e Entry, name string) int { return strings.Compare(e.Path, name) })
}

func (m *Manifest) find(name string) *Entry {
	if i, ok := m.index(name); ok {
		return &m.Entries[i]
	}
	return nil
}

func (e *Entry) sameContent(other *Entry) bool {
	return e.Kind == other.Kind && e.Mode == other.Mode && e.Size == other.Size && e.Target == other.Target && bytes.Equal(e.sealed, other.sealed) &&
		slices.EqualFunc(e.chunks, other.chunks, func(a, b chunk) bool { return a.sum == b.sum })
}

func same(a, b *Entry) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Path == b.Path && a.Seconds == b.Seconds && a.Nanos == b.Nanos && a.sameContent(b)
}

// CheckPath refuses a path that is not in the one spelling of a place beneath a root.
func CheckPath(name string) error {
	if name == "." || name == ".." || len(name) > maxPathBytes || name != path.Clean(name) ||
		name[0] == '/' || strings.HasPrefix(name, "../") || strings.Contains(name, "\x00") {
		return fault.New(fault.Validation, "the path %.200q does not stay inside the workspace, or is over %d bytes", name, maxPathBytes)
	}
	return nil
}

// valid checks all of an entry but its path.
func (e *Entry) valid() bool {
	return e.Kind >= File && e.Kind <= removed && e.Mode <= 0o777 && e.Nanos < 1e9 &&
		(e.Kind == File || len(e.chunks)+len(e.sealed) == 0) && (e.Kind == Link) == (e.Target != "") &&
		len(e.Target) <= maxPathBytes && !strings.Contains(e.Target, "\x00")
}

func (m *Manifest) check() error {
	checked := "."
	for i := range m.Entries {
		e := &m.Entries[i]
		if err := CheckPath(e.Path); err != nil {
			return err
		}
		var problem string
		switch {
		case i > 0 && m.Entries[i-1].Path >= e.Path:
			problem = "is repeated or out of order"
		case e.Kind == removed || !e.valid():
			problem = "is not a valid file, directory or link"
		}
		if dir := path.Dir(e.Path); problem == "" && dir != checked && dir != "." {
			if parent := m.find(dir); parent == nil || parent.Kind != Directory {
				problem = "lies beneath a link, a file or nothing, and not in a directory"
			}
			checked = dir
		}
		if problem != "" {
			return fault.New(fault.Validation, "the snapshot's entry %.200q %s", e.Path, problem)
		}
	}
	return checkSize(m.Entries)
}
