package snapshot

import (
	"context"
	"crypto/cipher"
	"crypto/sha256"
	"hash"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/filetree"
	"github.com/trestle-run/trestle/internal/platform/panics"
)

const (
	// packBytes is the size past which a pack is closed.
	packBytes = 1 << 20
	// Small packs are folded together once a snapshot needs too many of them.
	smallPackBytes = 256 << 10
	maxSmallPacks  = 32
)

// packer writes new chunks into packs, which lie one after another in a spool
// file. So memory stays flat, and the total is known before any upload.
type packer struct {
	dir string
	// holder is given to each new pack.
	holder *holder
	// key is nil unless the packs are encrypted.
	key cipher.Block
	// sealer is nil unless secrets are kept out of them.
	sealer *Sealer

	mu    sync.Mutex
	known map[sum]chunk
	spool *os.File
	packs []*pack
	// hash and stream are those of the last pack, while that is open.
	hash   hash.Hash
	stream cipher.Stream
	// encrypted is a buffer, as a chunk's own bytes must stay as they are.
	encrypted []byte
}

// reuse makes base's chunks known, but for those in the packs that it returns.
// Writing those anew bounds what a snapshot keeps alive without needing it, and
// the number of objects that a restore fetches.
func (p *packer) reuse(base *Manifest) (wasteful map[sum]bool) {
	p.known, wasteful = make(map[sum]chunk, len(base.Entries)), map[sum]bool{}
	live := map[pack]uint32{}
	for i := range base.Entries {
		for _, c := range base.Entries[i].chunks {
			if _, counted := p.known[c.sum]; !counted {
				p.known[c.sum] = c
				live[*c.pack] += c.length
			}
		}
	}
	var small []sum
	for pack, bytes := range live {
		if pack.size < smallPackBytes {
			small = append(small, pack.sum)
		} else if bytes < pack.size/2 {
			wasteful[pack.sum] = true
		}
	}
	if len(small) > maxSmallPacks {
		for _, s := range small {
			wasteful[s] = true
		}
	}
	for s, c := range p.known {
		if wasteful[c.pack.sum] {
			delete(p.known, s)
		}
	}
	return wasteful
}

// add is safe for concurrent use, with a buffer for each caller.
func (p *packer) add(plain []byte, buffer *[]byte) (chunk, error) {
	s := sha256.Sum256(plain)
	p.mu.Lock()
	c, known := p.known[s]
	p.mu.Unlock()
	if known && !c.lost() {
		return c, nil
	}
	stored := compress(plain, buffer)

	p.mu.Lock()
	defer p.mu.Unlock()
	if c, known := p.known[s]; known && !c.lost() {
		return c, nil
	}
	open, err := p.current()
	if err != nil {
		return chunk{}, err
	}
	c = chunk{s, open, uint32(len(plain)), open.size, uint32(len(stored))}
	p.known[s] = c
	return c, p.append(stored)
}

// compress returns plain itself unless that is the longer.
func compress(plain []byte, buffer *[]byte) []byte {
	if *buffer = encoder().EncodeAll(plain, (*buffer)[:0]); len(*buffer) < len(plain) {
		return *buffer
	}
	return plain
}

// current returns the pack that the next bytes go into.
func (p *packer) current() (*pack, error) {
	if p.hash == nil {
		if err := p.begin(); err != nil {
			return nil, err
		}
	}
	return p.packs[len(p.packs)-1], nil
}

// append adds to the current pack, and closes it if it is full.
func (p *packer) append(stored []byte) error {
	if p.stream != nil {
		p.encrypted = slices.Grow(p.encrypted[:0], len(stored))[:len(stored)]
		p.stream.XORKeyStream(p.encrypted, stored)
		stored = p.encrypted
	}
	err := p.write(stored)
	if p.packs[len(p.packs)-1].size >= packBytes {
		p.seal()
	}
	return err
}

func (p *packer) begin() (err error) {
	if p.spool == nil {
		if p.spool, err = filetree.Spool(p.dir); err != nil {
			return err
		}
	}
	p.packs, p.hash = append(p.packs, &pack{holder: p.holder}), sha256.New()
	header := []byte(packMagic)
	if p.key != nil {
		header, p.stream = newEncryptedPack(p.key)
	}
	return p.write(header)
}

func (p *packer) write(data []byte) error {
	p.hash.Write(data)
	p.packs[len(p.packs)-1].size += uint32(len(data))
	_, err := p.spool.Write(data)
	return err
}

func (p *packer) seal() {
	if p.hash != nil {
		p.packs[len(p.packs)-1].sum, p.hash = sum(p.hash.Sum(nil)), nil
	}
}

// Upload stores the new packs. Put then stores a manifest that uses them.
func (c *Capture) Upload(ctx context.Context, store Store) error { return c.packer.upload(ctx, store) }

func (p *packer) upload(ctx context.Context, store Store) error {
	var total int64
	for _, pack := range p.packs {
		total += int64(pack.size)
	}
	// A lone pack is checked as it arrives.
	if len(p.packs) > 1 {
		if err := store.CheckRoom(ctx, total); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	var next int64
	for _, pack := range p.packs {
		offset := next
		next += int64(pack.size)
		group.Go(panics.Try(ctx, func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			data := make([]byte, pack.size)
			if _, err := p.spool.ReadAt(data, offset); err != nil {
				return err
			}
			return store.PutPack(ctx, spell(pack.sum), data)
		}))
	}
	return group.Wait()
}

// Close frees the spool. The Tree stays valid.
func (c *Capture) Close() { c.packer.close() }

func (p *packer) close() {
	if p.spool != nil {
		_ = p.spool.Close()
	}
}
