package publish

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"os"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
)

// MaxBytes is the size of the largest artifact.
const MaxBytes = 100 << 20

var errTooLarge = fault.New(fault.LimitExceeded, "the artifact is over the limit of %d MiB", MaxBytes>>20).WithHint("compress it, or split it")

// Spool holds a body on disk, in a file with no name, so that an upload can be
// repeated and costs no memory.
type Spool struct {
	file *os.File
	sum  hash.Hash
	size int64
}

// NewSpool returns an empty Spool, which must be closed.
func (p *Publisher) NewSpool() (*Spool, error) {
	file, err := filetree.Spool(p.Dir)
	if err != nil {
		return nil, err
	}
	return &Spool{file: file, sum: sha256.New()}, nil
}

// Write appends to the body, up to MaxBytes.
func (s *Spool) Write(data []byte) (int, error) {
	if s.size+int64(len(data)) > MaxBytes {
		return 0, errTooLarge
	}
	n, err := s.file.Write(data)
	s.sum.Write(data[:n])
	s.size += int64(n)
	return n, err
}

// Size is how many bytes have been written.
func (s *Spool) Size() int64 { return s.size }

// Close frees the disk space.
func (s *Spool) Close() { _ = s.file.Close() }

// Digest names the body.
func (s *Spool) Digest() string { return "sha256:" + hex.EncodeToString(s.sum.Sum(nil)) }

func (s *Spool) reader() io.Reader { return io.NewSectionReader(s.file, 0, s.size) }
