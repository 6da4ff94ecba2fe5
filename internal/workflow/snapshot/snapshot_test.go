package snapshot_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

func TestAManifestThatWouldEscapeIsRefused(t *testing.T) {
	type entries = []*artifactv1.ManifestEntry
	file := func(name string) *artifactv1.ManifestEntry {
		return &artifactv1.ManifestEntry{Path: []byte(name), Kind: snapshot.File}
	}
	link := &artifactv1.ManifestEntry{Path: []byte("a"), Kind: snapshot.Link, Target: []byte("..")}
	decode := func(version uint32, list entries) error {
		plain, err := proto.Marshal(&artifactv1.Manifest{Version: version, Entries: list})
		must(t, err)
		encoder, err := zstd.NewWriter(nil)
		must(t, err)
		_, err = snapshot.Decode(encoder.EncodeAll(plain, nil))
		return err
	}
	must(t, decode(1, entries{link, file("b")}))
	for name, list := range map[string]entries{
		"up": {file("../x")}, "absolute": {file("/x")}, "roundabout": {file("a/../../x")}, "root": {file(".")}, "empty": {file("")}, "NUL": {file("a\x00")},
		"through a link": {link, file("a/x")}, "over a link": {link, file("a")}, "in no directory": {file("b/x")}, "in a file": {file("b"), file("b/x")},
		"setuid":  {{Path: []byte("a"), Kind: snapshot.File, Mode: 0o4755}},
		"no pack": {{Path: []byte("a"), Kind: snapshot.File, Chunks: []*artifactv1.ManifestChunk{{Digest: make([]byte, 32), Size: 1, Length: 1}}}},
	} {
		if err := decode(1, list); !fault.Is(err, fault.Validation) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := decode(4, nil); !fault.Is(err, fault.Unsupported) {
		t.Errorf("a later format: got %v", err)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	store, root := newStore(), newRoot(t)
	must(t, root.WriteFile("a", noise(1, 100), 0o644))
	_, m := save(t, store, root, snapshot.Everything, snapshot.Empty())
	store.objects[m.Packs()[0]][50] ^= 1
	if _, err := snapshot.Restore(t.Context(), store, m, newRoot(t), snapshot.Everything); !fault.Is(err, fault.StorageDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestAnInsertionIntoALargeFileUploadsLittle(t *testing.T) {
	store, root, data := newStore(), newRoot(t), noise(1, 24<<20)
	must(t, root.WriteFile("big", data, 0o644))
	tree, _ := save(t, store, root, snapshot.Everything, snapshot.Empty())
	must(t, root.WriteFile("big", slices.Insert(data, 1<<20, 'x'), 0o644))
	store.put = 0
	_, m := save(t, store, root, snapshot.Everything, tree)
	if store.put > 3<<20 {
		t.Errorf("uploaded %d bytes", store.put)
	}
	other := newRoot(t)
	_, err := snapshot.Restore(t.Context(), store, m, other, snapshot.Everything)
	must(t, err)
	sameTree(t, "restoring", describe(t, other.Name()), describe(t, root.Name()))
}

func TestPacksStayFewAndMostlyNeeded(t *testing.T) {
	store, root, tree := newStore(), newRoot(t), snapshot.Empty()
	for i := range 20 {
		must(t, root.WriteFile(fmt.Sprint("bulk-", i), noise(byte(i), 50<<10), 0o644))
	}
	for i := range 100 {
		must(t, root.WriteFile(fmt.Sprint("note-", i), noise(byte(100+i), 10), 0o644))
		if i > 0 && i < 20 {
			must(t, root.Remove(fmt.Sprint("bulk-", i)))
		}
		tree, _ = save(t, store, root, snapshot.Everything, tree)
	}
	held := 0
	for _, digest := range tree.Packs() {
		held += len(store.objects[digest])
	}
	if len(tree.Packs()) > 34 || held > 256<<10 {
		t.Errorf("52 KiB in 101 files keeps %d packs of %d bytes alive", len(tree.Packs()), held)
	}
}

func TestAChangeThatKeepsSizeAndTimeIsSaved(t *testing.T) {
	store, root, then := newStore(), newRoot(t), time.Unix(499162500, 0)
	write := func(name, text string) {
		must(t, root.WriteFile(name, []byte(text), 0o644))
		must(t, root.Chtimes(name, then, then))
	}
	write("a", "old")
	tree, before := save(t, store, root, snapshot.Everything, snapshot.Empty())
	if !tree.Describes(t.Context(), root) {
		t.Error("the tree does not describe its own directory")
	}
	write("b", "new")
	must(t, root.Rename("b", "a"))
	if _, after := save(t, store, root, snapshot.Everything, tree); len(snapshot.Diff(before, after)) != 1 || tree.Describes(t.Context(), root) {
		t.Error("the change went unseen")
	}
}

func TestARenameAloneIsSaved(t *testing.T) {
	store, root := newStore(), newRoot(t)
	must(t, root.WriteFile("a", []byte("text"), 0o644))
	tree, _ := save(t, store, root, snapshot.Everything, snapshot.Empty())
	must(t, root.Rename("a", "b"))
	if _, m := save(t, store, root, snapshot.Everything, tree); len(m.Entries) != 1 || m.Entries[0].Path != "b" {
		t.Errorf("saved %v", m.Entries)
	}
}

func TestLinksAreNotFollowedAndPipesNotRead(t *testing.T) {
	root := newRoot(t)
	must(t, root.Mkdir("real", 0o755))
	must(t, root.WriteFile("real/file", nil, 0o644))
	must(t, root.Symlink("real", "link"))
	must(t, unix.Mkfifo(filepath.Join(root.Name(), "pipe"), 0o644))
	tree, m := save(t, newStore(), root, snapshot.Selection{"link/file", "pipe"}, snapshot.Empty())
	if len(m.Entries) > 0 || tree.Exact || !slices.Equal(tree.Skipped, []string{"link", "pipe"}) {
		t.Errorf("saved %v, and skipped %q", m.Entries, tree.Skipped)
	}
}

func TestOverTheCapNamesTheLargestDirectories(t *testing.T) {
	root := newRoot(t)
	for name, size := range map[string]int64{"cache/models/deep/a": 400 << 20, "logs/b": 112<<20 + 1} {
		must(t, root.MkdirAll(filepath.Dir(name), 0o755))
		must(t, root.WriteFile(name, nil, 0o644))
		must(t, os.Truncate(filepath.Join(root.Name(), name), size))
	}
	_, err := snapshot.Take(t.Context(), root, snapshot.Everything, snapshot.Empty(), "")
	if !fault.Is(err, fault.LimitExceeded) || !strings.Contains(err.Error(), "cache/models/ (400 MiB), logs/ (112 MiB)") {
		t.Errorf("got %v", err)
	}
}

func TestAManifestDecodesToNoMoreThanItsHeaderSays(t *testing.T) {
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	frame := func(size int) []byte {
		plain, err := proto.Marshal(&artifactv1.Manifest{Version: 1, SearchedFor: string(make([]byte, size))})
		must(t, err)
		data := encoder.EncodeAll(plain, nil)
		if stated := snapshot.DecodedSize(data[:min(len(data), snapshot.HeaderBytes)]); stated < int64(len(plain)) || stated > 2<<20 {
			t.Errorf("a manifest of %d bytes is said to have %d", len(plain), stated)
		}
		_, err = snapshot.Decode(data)
		must(t, err)
		return data
	}
	for _, first := range []int{0, 1000} {
		if _, err := snapshot.Decode(append(frame(first), frame(1<<20)...)); !fault.Is(err, fault.Validation) {
			t.Errorf("a large frame behind one of %d bytes gave %v", first, err)
		}
	}
}
