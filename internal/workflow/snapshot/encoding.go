package snapshot

import (
	"crypto/sha256"
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	version   = 1
	packMagic = "TRP1"
	// parallel is how many chunks are compressed, or packs moved, at once. It
	// bounds memory, whatever the number of cores.
	parallel = 4
)

// These fail only for a bad option. Digests make zstd's own checksum needless.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithEncoderConcurrency(parallel), zstd.WithWindowSize(1<<20))
		return e
	})
	chunkDecoder    = decoder(maxChunkBytes)
	manifestDecoder = decoder(maxDecodedBytes)
)

func decoder(limit uint64) func() *zstd.Decoder {
	return sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(limit), zstd.WithDecoderConcurrency(parallel))
		return d
	})
}

// Encode returns m as it is stored.
func (m *Manifest) Encode() ([]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	wire := &artifactv1.Manifest{Version: version, Entries: make([]*artifactv1.ManifestEntry, len(m.Entries))}
	packs := map[sum]uint32{}
	for i := range m.Entries {
		e := &m.Entries[i]
		entry := &artifactv1.ManifestEntry{
			Path: []byte(e.Path), Kind: e.Kind, Mode: e.Mode, ModifySeconds: e.Seconds, ModifyNanos: uint32(e.Nanos), Target: []byte(e.Target),
		}
		for j := range e.chunks {
			c := &e.chunks[j]
			index, known := packs[c.pack.sum]
			if !known {
				index = uint32(len(packs))
				packs[c.pack.sum] = index
				wire.Packs = append(wire.Packs, &artifactv1.ManifestPack{Digest: c.pack.sum[:], Size: c.pack.size})
			}
			entry.Chunks = append(entry.Chunks, &artifactv1.ManifestChunk{Digest: c.sum[:], Size: c.size, Pack: index, Offset: c.offset, Length: c.length})
		}
		wire.Entries[i] = entry
	}
	plain, err := proto.Marshal(wire)
	if err != nil {
		return nil, err
	}
	data := encoder().EncodeAll(plain, nil)
	if len(plain) > maxDecodedBytes || len(data) > maxManifestBytes {
		return nil, fault.New(fault.LimitExceeded, "the list of the files to save is over %d MiB", maxManifestBytes>>20).WithHint(smaller)
	}
	return data, nil
}

var errMalformed = fault.New(fault.Validation, "the snapshot's manifest is malformed")

// Decode reads and checks a stored manifest.
func Decode(data []byte) (*Manifest, error) {
	wire := &artifactv1.Manifest{}
	plain, err := manifestDecoder().DecodeAll(data, nil)
	if err != nil || !withinCounts(plain) || proto.Unmarshal(plain, wire) != nil {
		return nil, errMalformed
	}
	if wire.GetVersion() != version {
		return nil, fault.New(fault.Unsupported, "the snapshot has format %d, and this build reads format %d", wire.GetVersion(), version).WithHint("upgrade Trestle")
	}
	packs := make([]pack, len(wire.GetPacks()))
	for i, p := range wire.GetPacks() {
		if len(p.GetDigest()) != sha256.Size || p.GetSize() > maxPackBytes {
			return nil, errMalformed
		}
		packs[i] = pack{sum(p.GetDigest()), p.GetSize()}
	}
	m := &Manifest{Entries: make([]Entry, len(wire.GetEntries()))}
	for i, w := range wire.GetEntries() {
		e := Entry{
			Path: string(w.GetPath()), Kind: w.GetKind(), Mode: w.GetMode(),
			Seconds: w.GetModifySeconds(), Nanos: int64(w.GetModifyNanos()), Target: string(w.GetTarget()),
		}
		for _, c := range w.GetChunks() {
			if len(c.GetDigest()) != sha256.Size || int(c.GetPack()) >= len(packs) || c.GetLength() == 0 || c.GetLength() > c.GetSize() ||
				c.GetSize() > maxChunkBytes || uint64(c.GetOffset())+uint64(c.GetLength()) > uint64(packs[c.GetPack()].size) {
				return nil, errMalformed
			}
			e.chunks = append(e.chunks, chunk{sum(c.GetDigest()), &packs[c.GetPack()], c.GetSize(), c.GetOffset(), c.GetLength()})
			e.Size += int64(c.GetSize())
		}
		m.Entries[i] = e
	}
	return m, m.check()
}

// withinCounts counts a manifest's messages before they are decoded, since an
// empty one takes two bytes to store and over a hundred to hold.
func withinCounts(manifest []byte) bool {
	const packsField, entriesField, chunksField = 2, 3, 7
	var packs, entries, chunks int
	eachMessage(manifest, packsField, func([]byte) { packs++ })
	eachMessage(manifest, entriesField, func(entry []byte) {
		entries++
		eachMessage(entry, chunksField, func([]byte) { chunks++ })
	})
	return packs <= maxPacks && entries <= MaxEntries && chunks <= maxChunks
}

// eachMessage stops at malformed data, as the decoder will.
func eachMessage(data []byte, field protowire.Number, visit func([]byte)) {
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return
		}
		if number == field && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			message, _ := protowire.ConsumeBytes(data[tag:])
			visit(message)
		}
		data = data[size:]
	}
}

// Damaged is the error for stored bytes that do not match their digest.
func Damaged(digest string) error {
	return fault.New(fault.StorageDamaged, "the stored object %s is damaged or lost", digest).
		WithHint("`trestle workspace rollback` goes back to an earlier save, and `trestle workspace reset` starts afresh")
}

// open returns c's checked bytes, which last until buffer is used again.
func (c *chunk) open(pack []byte, buffer *[]byte) (plain []byte, err error) {
	if int(c.offset+c.length) > len(pack) {
		return nil, Damaged(spell(c.pack.sum))
	}
	if plain = pack[c.offset:][:c.length]; c.length < c.size {
		plain, err = chunkDecoder().DecodeAll(plain, (*buffer)[:0])
		*buffer = plain
	}
	if err != nil || len(plain) != int(c.size) || sha256.Sum256(plain) != c.sum {
		return nil, Damaged(spell(c.pack.sum))
	}
	return plain, nil
}
