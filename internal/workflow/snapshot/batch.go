package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// ErrBaseLost means that a Batch shared bytes with an earlier one that could
// not be stored. Capturing the files again gives one that does not.
var ErrBaseLost = errors.New("an earlier snapshot that this one builds on could not be stored")

// holder is a snapshot that keeps some packs stored, or will. A later snapshot
// that uses any of them names it as a base, and so need not list them all.
type holder struct {
	// settled is closed once sum is set, or else failed.
	settled chan struct{}
	sum     sum
	failed  atomic.Bool
}

// lost reports that c was in a Batch that could not be stored.
func (c chunk) lost() bool { return c.pack.holder != nil && c.pack.holder.failed.Load() }

func (c *chunk) samePlace(other *chunk) bool {
	return c != nil && other != nil && c.place() == other.place()
}

// isRead reports whether all of n's own content is known.
func (n *Node) isRead() bool { return n.entry.Size == 0 || n.entry.chunks != nil }

func (p *page) isStored() bool { return p != nil && p.stored != nil && !p.stored.lost() }

// Batch is a snapshot of format 2 whose new bytes have been read, but not yet
// stored. Unlike its Index, it needs no lock. Close it.
type Batch struct {
	packer *packer
	root   chunk
	bases  map[*holder]bool
	kept   bool
	// gone holds the files that were removed before they could be read, and
	// resized, what was read of those that had become shorter.
	gone    map[*Node]bool
	resized map[*Node]Entry
	buffer  []byte
}

// Capture reads the files of a tree that no earlier Batch has read. The tree is
// one from Now, or a selection of it, or the changes that led to it.
func (x *Index) Capture(ctx context.Context, tree *Node) (*Batch, error) {
	key, err := x.Key()
	if err != nil {
		return nil, err
	}
	b := &Batch{
		packer: &packer{dir: x.SpoolDir, key: key, known: x.chunks, holder: &holder{settled: make(chan struct{})}},
		bases:  map[*holder]bool{}, gone: map[*Node]bool{}, resized: map[*Node]Entry{},
	}
	top := &page{}
	if tree != nil && tree.children != nil {
		top = &page{entries: tree.children.entries, parts: tree.children.parts} // The root is always written anew.
	}
	err = x.read(ctx, b, top)
	if err == nil {
		err = b.writePage(top)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	b.packer.seal()
	b.root = *top.stored
	return b, nil
}

// unread is the files that a Batch must read.
type unread struct {
	nodes []*Node
	// entries are copies of the nodes', with whole paths.
	entries []*Entry
	bytes   uint64
	relock  []func()
}

func (x *Index) findUnread(u *unread, p *page, dir string) {
	if p == nil || p.isStored() {
		return
	}
	for _, part := range p.subpages() {
		x.findUnread(u, part, dir)
	}
	for _, n := range p.entries {
		if n.isDirectory() && n.children != nil && !n.children.isStored() {
			path := join(dir, n.name())
			u.relock = append(u.relock, unlock(x.Root, path, n.entry.Mode, 0o500))
			x.findUnread(u, n.children, path)
		} else if !n.isRead() || slices.ContainsFunc(n.entry.chunks, chunk.lost) {
			e := n.entry
			e.Path = join(dir, e.Path)
			u.nodes, u.entries = append(u.nodes, n), append(u.entries, &e)
			u.bytes += uint64(min(e.Size, 1<<42)) // A sparse file can claim a size that would overflow the sum.
		}
	}
}

func (x *Index) read(ctx context.Context, b *Batch, top *page) error {
	var u unread
	x.findUnread(&u, top, ".")
	defer func() {
		for _, relock := range slices.Backward(u.relock) {
			relock()
		}
	}()
	// Only sparse files can be larger than their disk, and they could not be restored on it.
	var disk unix.Statfs_t
	if unix.Statfs(x.Root.Name(), &disk) == nil {
		if capacity := disk.Blocks * uint64(disk.Bsize); capacity > 0 && u.bytes > capacity {
			return fault.New(fault.LimitExceeded, "the files come to %s, which is more than the whole disk", humanize.IBytes(u.bytes))
		}
	}
	if err := b.packer.readFiles(ctx, x.Root, u.entries); err != nil {
		return err
	}
	for i, n := range u.nodes {
		e := u.entries[i]
		if e.Kind != 0 && e.Size == n.entry.Size {
			n.entry.chunks = e.chunks
			continue
		}
		// It has changed since it was seen. The next look replaces its node, and the pages that hold it.
		n.stamp = stamp{}
		x.suspects.add(e.Path)
		e.Path = n.name()
		b.gone[n], b.resized[n] = e.Kind == 0, *e
	}
	return nil
}

// writePage packs p after the pages beneath it, unless it is stored already.
func (b *Batch) writePage(p *page) error {
	if p == nil || p.isStored() {
		return nil
	}
	below := slices.Clone(p.subpages())
	for _, n := range p.entries {
		below = append(below, n.children)
	}
	for _, lower := range below {
		if err := b.writePage(lower); err != nil {
			return err
		}
	}
	open, err := b.packer.current()
	if err != nil {
		return err
	}
	plain, err := proto.Marshal(b.encodePage(p, open))
	if err != nil {
		return err
	}
	if len(plain) > maxPageBytes {
		return fault.New(fault.LimitExceeded, "the files of one directory are too large: the limit is about 40 GB")
	}
	stored := compress(plain, &b.buffer)
	p.stored = &chunk{sha256.Sum256(plain), open, uint32(len(plain)), open.size, uint32(len(stored))}
	return b.packer.append(stored)
}

func (b *Batch) encodePage(p *page, own *pack) *artifactv1.DirectoryPage {
	wire, packs := &artifactv1.DirectoryPage{}, packList{own: own}
	packs.number(own) // So that no page is empty.
	for _, part := range p.subpages() {
		listed := &artifactv1.ManifestChunk{}
		if part != nil {
			listed, b.bases[part.stored.pack.holder] = packs.chunk(part.stored), true
		}
		wire.Parts = append(wire.Parts, listed)
	}
	for _, n := range p.entries {
		e := n.entry
		if read, differs := b.resized[n]; b.gone[n] {
			continue
		} else if differs {
			e = read
		} else if n.children != nil {
			e.chunks = []chunk{*n.children.stored}
		}
		for _, c := range e.chunks {
			b.bases[c.pack.holder] = true
		}
		entry := packs.entry(&e)
		entry.Leads = n.leads
		wire.Entries = append(wire.Entries, entry)
	}
	wire.Packs = packs.wire
	return wire
}

// Store uploads the snapshot, has hold keep it, and returns its digest.
func (b *Batch) Store(ctx context.Context, store Store, hold func(ctx context.Context, digest string) error) (string, error) {
	if err := b.packer.upload(ctx, store); err != nil {
		return "", err
	}
	var packs packList
	for _, p := range b.packer.packs {
		packs.number(p)
	}
	wire := &artifactv1.Manifest{Version: treeFormat, Root: packs.chunk(&b.root), Packs: packs.wire}
	delete(b.bases, b.packer.holder)
	for base := range b.bases {
		select {
		case <-base.settled:
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
		if base.failed.Load() {
			return "", ErrBaseLost
		}
		wire.Bases = append(wire.Bases, base.sum[:])
	}
	data, err := encodeManifest(wire)
	if err != nil {
		return "", err
	}
	own := sha256.Sum256(data)
	if err := store.PutManifest(ctx, spell(own), data); err != nil {
		return "", err
	}
	if err := hold(ctx, spell(own)); err != nil {
		return "", err
	}
	b.packer.holder.sum, b.kept = own, true
	return spell(own), nil
}

// Close frees the spool, and lets later Batches know whether this one was stored.
func (b *Batch) Close() {
	b.packer.close()
	b.packer.holder.failed.Store(!b.kept)
	close(b.packer.holder.settled)
}
