package snapshot

import (
	"crypto/sha256"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
)

// packList numbers the packs that one manifest or page refers to.
type packList struct {
	// own is the pack that the page goes into, which has no digest yet.
	own     *pack
	numbers map[sum]uint32
	wire    []*artifactv1.ManifestPack
}

func (l *packList) number(p *pack) uint32 {
	number, known := l.numbers[p.sum]
	if known {
		return number
	}
	if l.numbers == nil {
		l.numbers = map[sum]uint32{}
	}
	listed := &artifactv1.ManifestPack{}
	if p != l.own {
		listed.Digest, listed.Size = p.sum[:], p.size
	}
	l.numbers[p.sum], l.wire = uint32(len(l.wire)), append(l.wire, listed)
	return l.numbers[p.sum]
}

func (l *packList) chunk(c *chunk) *artifactv1.ManifestChunk {
	return &artifactv1.ManifestChunk{Digest: c.sum[:], Size: c.size, Pack: l.number(c.pack), Offset: c.offset, Length: c.length}
}

func (l *packList) entry(e *Entry) *artifactv1.ManifestEntry {
	entry := &artifactv1.ManifestEntry{
		Path: []byte(e.Path), Kind: e.Kind, Mode: e.Mode, ModifySeconds: e.Seconds, ModifyNanos: uint32(e.Nanos), Target: []byte(e.Target),
	}
	for i := range e.chunks {
		entry.Chunks = append(entry.Chunks, l.chunk(&e.chunks[i]))
	}
	return entry
}

// decodePacks reads the packs of a manifest, or of a page that lies in own.
func decodePacks(wire []*artifactv1.ManifestPack, own *pack) ([]*pack, error) {
	packs := make([]*pack, len(wire))
	for i, p := range wire {
		switch {
		case len(p.GetDigest()) == 0 && own != nil:
			packs[i] = own
		case len(p.GetDigest()) != sha256.Size || p.GetSize() > maxPackBytes:
			return nil, errMalformed
		default:
			packs[i] = &pack{sum: sum(p.GetDigest()), size: p.GetSize()}
			if own != nil {
				packs[i].holder = own.holder
			}
		}
	}
	return packs, nil
}

func decodeChunk(c *artifactv1.ManifestChunk, packs []*pack, maxSize uint32) (_ chunk, ok bool) {
	if len(c.GetDigest()) != sha256.Size || int(c.GetPack()) >= len(packs) || c.GetLength() == 0 || c.GetLength() > c.GetSize() ||
		c.GetSize() > maxSize || uint64(c.GetOffset())+uint64(c.GetLength()) > uint64(packs[c.GetPack()].size) {
		return chunk{}, false
	}
	return chunk{sum(c.GetDigest()), packs[c.GetPack()], c.GetSize(), c.GetOffset(), c.GetLength()}, true
}

func decodeEntry(w *artifactv1.ManifestEntry, packs []*pack, maxChunkSize uint32) (_ Entry, ok bool) {
	e := Entry{
		Path: string(w.GetPath()), Kind: w.GetKind(), Mode: w.GetMode(),
		Seconds: w.GetModifySeconds(), Nanos: int64(w.GetModifyNanos()), Target: string(w.GetTarget()),
	}
	for _, listed := range w.GetChunks() {
		c, ok := decodeChunk(listed, packs, maxChunkSize)
		if !ok {
			return Entry{}, false
		}
		e.chunks, e.Size = append(e.chunks, c), e.Size+int64(c.size)
	}
	return e, true
}
