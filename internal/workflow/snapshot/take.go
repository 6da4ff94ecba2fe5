package snapshot

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"github.com/restic/chunker"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
)

// Where files are cut. A change to these costs one full upload, and nothing more.
const (
	polynomial    = chunker.Pol(0x3DA3358B4DC173)
	minChunkBytes = 256 << 10
	averageBits   = 18
)

// Capture is a tree whose new bytes have been read, but not yet stored.
type Capture struct {
	*Tree
	packer *packer
}

// Like returns a base for Take that trusts no file to be as m has it, but whose
// stored bytes need not be stored again.
func Like(m *Manifest) *Tree { return &Tree{Manifest: m, stamps: make([]stamp, len(m.Entries))} }

// Take reads what has changed in a selection since base, which is the last Tree
// of root, into a file in spoolDir. It is safe while programs run, though a file
// that is being written may be caught halfway. If nothing differs, the result
// has base's own Manifest. Past a limit it fails with LIMIT_EXCEEDED.
func Take(ctx context.Context, root *os.Root, selection Selection, base *Tree, spoolDir string) (*Capture, error) {
	return take(ctx, root, selection, base, &packer{dir: spoolDir})
}

func take(ctx context.Context, root *os.Root, selection Selection, base *Tree, p *packer) (*Capture, error) {
	t, undo, err := scan(ctx, root, selection)
	defer undo()
	if err != nil {
		return nil, err
	}
	var unread []*Entry
	for i := range t.Entries {
		if e := &t.Entries[i]; e.Kind == File {
			if then, fresh := base.untouched(t, i); then != nil && !fresh {
				e.chunks, e.sealed = then.chunks, then.sealed
			} else {
				unread = append(unread, e)
			}
		}
	}
	c := &Capture{t, p}
	if len(unread) > 0 {
		wasteful := c.packer.reuse(base.Manifest)
		for i := range t.Entries {
			if e := &t.Entries[i]; slices.ContainsFunc(e.chunks, func(c chunk) bool { return wasteful[c.pack.sum] }) {
				unread = append(unread, e)
			}
		}
		if err := c.read(ctx, root, unread); err != nil {
			c.Close()
			return nil, err
		}
	}
	if slices.EqualFunc(t.Entries, base.Entries, func(a, b Entry) bool { return same(&a, &b) }) {
		c.Close()
		t.Manifest, c.packer = base.Manifest, &packer{}
	}
	return c, nil
}

// readFiles gives each file its chunks and its true size, or the kind 0 if it is gone.
func (p *packer) readFiles(ctx context.Context, root *os.Root, files []*Entry) error {
	// Each reader takes a run of neighbours, so that they share a pack.
	const batch = 32
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(parallel, (len(files)+batch-1)/batch) {
		group.Go(panics.Try(ctx, func() error {
			r := &reader{cursor: cursor{root: root}, packer: p}
			defer r.close()
			for from := int(next.Add(batch)) - batch; from < len(files); from = int(next.Add(batch)) - batch {
				for _, e := range files[from:min(from+batch, len(files))] {
					if err := r.read(ctx, e); isGone(err) {
						e.Kind = 0
					} else if err != nil {
						return err
					}
				}
			}
			return nil
		}))
	}
	return group.Wait()
}

func (c *Capture) read(ctx context.Context, root *os.Root, files []*Entry) error {
	if err := c.packer.readFiles(ctx, root, files); err != nil {
		return err
	}
	c.packer.seal()
	kept := 0
	for i, e := range c.Entries {
		if e.Kind != 0 {
			c.Entries[kept], c.stamps[kept] = e, c.stamps[i]
			kept++
		}
	}
	c.Entries, c.stamps = c.Entries[:kept], c.stamps[:kept]
	return nil
}

type reader struct {
	cursor
	packer        *packer
	cutter        *chunker.Chunker
	plain, packed []byte
}

func (r *reader) read(ctx context.Context, e *Entry) error {
	if e.Mode&0o400 == 0 {
		if err := r.root.Chmod(e.Path, fs.FileMode(e.Mode|0o400)); err != nil {
			return err
		}
		defer r.root.Chmod(e.Path, fs.FileMode(e.Mode)) //nolint:errcheck // It may be gone by now.
	}
	// O_NONBLOCK, since a pipe may have taken the file's place.
	file, err := r.openFile(e.Path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return fault.New(fault.Conflict, "%s stopped being a file while it was being saved", e.Path)
	}
	// What the file has grown by since the scan is left for the next save.
	content := io.LimitReader(file, e.Size)
	if r.packer.sealer == nil {
		return r.cut(ctx, content, e)
	}
	e.sealed = nil
	content, seal := r.packer.sealer.mask(content, e)
	if err := r.cut(ctx, content, e); err != nil {
		return err
	}
	return seal()
}

// cut gives a file its chunks.
func (r *reader) cut(ctx context.Context, content io.Reader, e *Entry) error {
	whole := e.Size <= minChunkBytes
	switch e.chunks, e.Size = nil, 0; {
	case whole:
		buffer := bytes.NewBuffer(r.plain[:0])
		_, err := buffer.ReadFrom(content)
		if r.plain = buffer.Bytes(); err != nil || len(r.plain) == 0 {
			return err
		}
		return r.add(ctx, e)
	case r.cutter == nil:
		r.cutter = chunker.New(content, polynomial, chunker.WithBoundaries(minChunkBytes, maxChunkBytes), chunker.WithAverageBits(averageBits))
	default:
		r.cutter.Reset(content, polynomial, chunker.WithBoundaries(minChunkBytes, maxChunkBytes), chunker.WithAverageBits(averageBits))
	}
	for {
		piece, err := r.cutter.Next(r.plain)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.plain = piece.Data
		if err := r.add(ctx, e); err != nil {
			return err
		}
	}
}

func (r *reader) add(ctx context.Context, e *Entry) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c, err := r.packer.add(r.plain, &r.packed)
	e.chunks, e.Size = append(e.chunks, c), e.Size+int64(c.size)
	return err
}
