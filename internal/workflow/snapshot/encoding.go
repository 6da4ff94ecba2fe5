package snapshot

import (
	"crypto/sha256"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	flatFormat = 1
	treeFormat = 2
	// sealedFormat is flatFormat with a sealed entry, which a reader that does not know of those would take for the whole file.
	sealedFormat = 3
	packMagic    = "TRP1"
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
	chunkDecoder = decoder(maxChunkBytes)
	largeDecoder = decoder(maxDecodedBytes)
	// This one stops at the end of the buffer that it is given.
	manifestDecoder = decoder(maxDecodedBytes, zstd.WithDecodeAllCapLimit(true))
)

func decoder(limit uint64, options ...zstd.DOption) func() *zstd.Decoder {
	return sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, append(options, zstd.WithDecoderMaxMemory(limit), zstd.WithDecoderConcurrency(parallel))...)
		return d
	})
}

// Encode returns m as it is stored.
func (m *Manifest) Encode() ([]byte, error) {
	if err := m.check(); err != nil {
		return nil, err
	}
	wire := &artifactv1.Manifest{Version: flatFormat, Entries: make([]*artifactv1.ManifestEntry, len(m.Entries))}
	wire.AgentWrote, wire.PlantedSettings, wire.SearchedFor = m.AgentWrote, m.Planted, m.SearchedFor
	var packs packList
	for i := range m.Entries {
		wire.Entries[i] = packs.entry(&m.Entries[i])
		if m.Entries[i].Sealed() {
			wire.Version, wire.Entries[i].Sealed = sealedFormat, m.Entries[i].sealed
		}
	}
	wire.Packs = packs.wire
	return encodeManifest(wire)
}

func encodeManifest(wire *artifactv1.Manifest) ([]byte, error) {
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

// Decode reads and checks a stored manifest of format 1.
func Decode(data []byte) (*Manifest, error) {
	wire, packs, err := decodeManifest(data)
	if err != nil {
		return nil, err
	}
	if wire.GetVersion() == treeFormat {
		return nil, fault.New(fault.Unsupported, "the snapshot is a run's checkpoint, and not a saved workspace")
	}
	return decodeFlat(wire, packs)
}

// HeaderBytes is how many of a stored manifest's first bytes DecodedSize needs.
const HeaderBytes = 32

// DecodedSize returns the most that a stored manifest can be once it is decompressed.
// One that turns out to be larger is refused as malformed.
func DecodedSize(data []byte) int64 {
	const maxBlockBytes = 128 << 10
	var frame zstd.Header
	switch err := frame.Decode(data); {
	case err != nil:
		return 0
	case frame.HasFCS:
		return int64(min(frame.FrameContentSize, maxDecodedBytes))
	case frame.FirstBlock.Last: // The frame of a tiny manifest states no size.
		return maxBlockBytes
	}
	return maxDecodedBytes
}

// decodeManifest does what both formats have in common.
func decodeManifest(data []byte) (*artifactv1.Manifest, []*pack, error) {
	wire := &artifactv1.Manifest{}
	plain, err := manifestDecoder().DecodeAll(data, make([]byte, 0, DecodedSize(data)))
	if err != nil || !withinCounts(plain) || proto.Unmarshal(plain, wire) != nil {
		return nil, nil, errMalformed
	}
	packs, err := decodePacks(wire.GetPacks(), nil)
	switch wire.GetVersion() {
	case flatFormat, sealedFormat:
		if len(packs) > maxPacks {
			err = errMalformed
		}
	case treeFormat:
		_, rooted := decodeChunk(wire.GetRoot(), packs, maxPageBytes)
		if !rooted || slices.ContainsFunc(wire.GetBases(), func(base []byte) bool { return len(base) != sha256.Size }) {
			err = errMalformed
		}
	default:
		err = fault.New(fault.Unsupported, "the snapshot has format %d, and this build reads formats up to %d", wire.GetVersion(), sealedFormat).
			WithHint("upgrade Trestle")
	}
	return wire, packs, err
}

func decodeFlat(wire *artifactv1.Manifest, packs []*pack) (*Manifest, error) {
	m := &Manifest{Entries: make([]Entry, len(wire.GetEntries())), AgentWrote: wire.GetAgentWrote(), Planted: wire.GetPlantedSettings(), SearchedFor: wire.GetSearchedFor()}
	for i, w := range wire.GetEntries() {
		var ok bool
		if m.Entries[i], ok = decodeEntry(w, packs, maxChunkBytes); !ok {
			return nil, errMalformed
		}
		m.Entries[i].sealed = w.GetSealed()
		wire.Entries[i] = nil // Long paths would otherwise all be held twice.
	}
	return m, m.check()
}

// Needs checks a stored manifest of either format, and returns the digests of
// what must be kept with it: packs, and earlier manifests with all that those need.
func Needs(data []byte) (packs, bases []string, err error) {
	wire, listed, err := decodeManifest(data)
	if err != nil {
		return nil, nil, err
	}
	if wire.GetVersion() != treeFormat {
		m, err := decodeFlat(wire, listed)
		if err != nil {
			return nil, nil, err
		}
		return m.Packs(), nil, nil
	}
	for _, p := range listed {
		packs = append(packs, spell(p.sum))
	}
	for _, base := range wire.GetBases() {
		bases = append(bases, spell(sum(base)))
	}
	slices.Sort(packs)
	slices.Sort(bases)
	return slices.Compact(packs), slices.Compact(bases), nil
}

// withinCounts counts a manifest's messages before they are decoded, since an
// empty one takes two bytes to store and over a hundred to hold.
func withinCounts(manifest []byte) bool {
	const packsField, entriesField, basesField, chunksField = 2, 3, 4, 7
	var objects, entries, chunks int
	eachMessage(manifest, packsField, func([]byte) { objects++ })
	eachMessage(manifest, basesField, func([]byte) { objects++ })
	eachMessage(manifest, entriesField, func(entry []byte) {
		entries++
		eachMessage(entry, chunksField, func([]byte) { chunks++ })
	})
	return objects <= maxTreeObjects && entries <= MaxEntries && chunks <= maxChunks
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
		decoder := chunkDecoder
		if c.size > maxChunkBytes { // Only a page is larger.
			decoder = largeDecoder
		}
		plain, err = decoder().DecodeAll(plain, (*buffer)[:0])
		*buffer = plain
	}
	if err != nil || len(plain) != int(c.size) || sha256.Sum256(plain) != c.sum {
		return nil, Damaged(spell(c.pack.sum))
	}
	return plain, nil
}
