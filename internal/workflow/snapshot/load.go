package snapshot

import (
	"context"
	"crypto/sha256"
	"path"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
)

// place names a stored page. Its digest alone does not, as it may refer to its own pack.
type place struct{ pack, page sum }

func (c *chunk) place() place { return place{c.pack.sum, c.sum} }

// Reader returns the Source for Load and Apply. It decrypts packs, and keeps the last
// few, since a tree's pages lie in the same packs as each other, and often as its files.
func (x *Index) Reader(source Source) Source {
	objects, _ := lru.New[string, []byte](16) // Fails only for a size below 1.
	return recent{decrypting{source, x.Key}, objects}
}

type recent struct {
	source  Source
	objects *lru.Cache[string, []byte]
}

func (r recent) Get(ctx context.Context, digest string) ([]byte, error) {
	if data, held := r.objects.Get(digest); held {
		return data, nil
	}
	data, err := r.source.Get(ctx, digest)
	if err == nil {
		r.objects.Add(digest, data)
	}
	return data, err
}

// Load reads a snapshot that something holds, less the pages that x has loaded
// before. The files of a snapshot of format 1 are put in a directory called flatName.
func (x *Index) Load(ctx context.Context, source Source, digest, flatName string) (*Node, error) {
	data, err := getManifest(ctx, source, digest)
	if err != nil {
		return nil, err
	}
	wire, packs, err := decodeManifest(data)
	if err != nil {
		return nil, err
	}
	held := &holder{settled: make(chan struct{}), sum: sha256.Sum256(data)}
	close(held.settled)
	for _, p := range packs {
		p.holder = held
	}
	if wire.GetVersion() == flatFormat {
		m, err := decodeFlat(wire, packs)
		if err != nil {
			return nil, err
		}
		return plainDirectory(".").leading([]edit{{flatName, m.tree(flatName)}}), nil
	}
	root, _ := decodeChunk(wire.GetRoot(), packs, maxPageBytes) // decodeManifest has checked it.
	children, err := x.loadPage(ctx, source, root, 0)
	if err != nil {
		return nil, err
	}
	return &Node{entry: plainDirectory(".").entry, leads: true, children: children}, nil
}

func (m *Manifest) tree(name string) *Node {
	children := map[string][]edit{}
	for _, e := range slices.Backward(m.Entries) { // So each directory comes after all that it holds.
		dir, n := path.Dir(e.Path), &Node{entry: e}
		n.entry.Path = path.Base(e.Path)
		children[dir] = append(children[dir], edit{n.name(), n.with(children[e.Path])})
	}
	return plainDirectory(name).with(children["."])
}

func (x *Index) loadPage(ctx context.Context, source Source, at chunk, depth int) (*page, error) {
	if p, loaded := x.pages[at.place()]; loaded {
		return p, nil
	}
	data, err := source.Get(ctx, spell(at.pack.sum))
	if err != nil {
		return nil, err
	}
	plain, err := at.open(data, new([]byte))
	if err != nil {
		return nil, err
	}
	wire := &artifactv1.DirectoryPage{}
	if depth > maxPathBytes*maxDepth || proto.Unmarshal(plain, wire) != nil {
		return nil, errMalformed
	}
	packs, err := decodePacks(wire.GetPacks(), at.pack)
	if err != nil {
		return nil, err
	}
	load := func(listed *artifactv1.ManifestChunk) (*page, error) {
		lower, ok := decodeChunk(listed, packs, maxPageBytes)
		if !ok {
			return nil, errMalformed
		}
		return x.loadPage(ctx, source, lower, depth+1)
	}
	p, err := decodePage(wire, packs, load)
	if err != nil {
		return nil, err
	}
	if p.size() > MaxTreeEntries {
		return nil, errTooManyEntries
	}
	if x.pages[at.place()] = p; p != nil {
		p.stored = &at
	}
	return p, nil
}

func decodePage(wire *artifactv1.DirectoryPage, packs []*pack, load func(*artifactv1.ManifestChunk) (*page, error)) (_ *page, err error) {
	if len(wire.GetParts()) > 0 {
		if len(wire.GetParts()) != partCount || len(wire.GetEntries()) > 0 {
			return nil, errMalformed
		}
		var parts [partCount]*page
		for i, listed := range wire.GetParts() {
			if len(listed.GetDigest()) == 0 {
				continue
			}
			if parts[i], err = load(listed); err != nil {
				return nil, err
			}
		}
		return newPage(nil, &parts), nil
	}
	entries := make([]*Node, len(wire.GetEntries()))
	for i, w := range wire.GetEntries() {
		n := &Node{leads: w.GetLeads()}
		if w.GetKind() == Directory && len(w.GetChunks()) == 1 {
			if n.children, err = load(w.GetChunks()[0]); err != nil {
				return nil, err
			}
			w.Chunks = nil
		}
		var ok bool
		if n.entry, ok = decodeEntry(w, packs, maxChunkBytes); !ok || !n.entry.valid() {
			return nil, errMalformed
		}
		if CheckPath(n.name()) != nil || strings.Contains(n.name(), "/") || i > 0 && entries[i-1].name() >= n.name() {
			return nil, errMalformed
		}
		entries[i] = n
	}
	return newPage(entries, nil), nil
}
