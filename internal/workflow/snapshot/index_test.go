package snapshot_test

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

func newIndex(t tester, config snapshot.IndexConfig) *snapshot.Index {
	config.Root, config.Key = newRoot(t), func() (cipher.Block, error) { return aes.NewCipher(make([]byte, 32)) }
	x := snapshot.NewIndex(config)
	t.Cleanup(x.Close)
	return x
}

func now(t tester, x *snapshot.Index) *snapshot.Node {
	t.Helper()
	tree, err := x.Now()
	must(t, err)
	return tree
}

// keep stores a tree of x.
func keep(t tester, store *memoryStore, x *snapshot.Index, tree *snapshot.Node) string {
	t.Helper()
	batch, err := x.Capture(t.Context(), tree)
	must(t, err)
	defer batch.Close()
	digest, err := batch.Store(t.Context(), store, func(context.Context, string) error { return nil })
	must(t, err)
	return digest
}

// bringBack restores a snapshot into x: as changes, or so that x holds nothing else.
func bringBack(t tester, store snapshot.Source, x *snapshot.Index, digest string, exactly bool) {
	t.Helper()
	source := x.Reader(store)
	changes, err := x.Load(t.Context(), source, digest, "")
	must(t, err)
	if exactly {
		changes = snapshot.Changes(now(t, x), changes)
	}
	_, err = x.Apply(t.Context(), source, changes)
	must(t, err)
}

var directoryTime = regexp.MustCompile(`\d+ \{`)

// wantSame compares all but the times of directories, which are no change.
func wantSame(t tester, got, want *snapshot.Index) {
	t.Helper()
	list := func(x *snapshot.Index) string { return directoryTime.ReplaceAllString(describe(t, x.Root.Name()), "{") }
	if a, b := list(got), list(want); a != b {
		t.Fatal("got\n", a, "want\n", b)
	}
}

// meddle makes one change, or tries to. Writes keep their size, so that little but the kernel's word shows them.
func meddle(t *rapid.T, root *os.Root, open *[]*os.File, linked *bool) {
	paths := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 1, 3), func(parts []string) string { return path.Join(parts...) })
	name, other := paths.Draw(t, "name"), paths.Draw(t, "other")
	content := []byte{rapid.Byte().Draw(t, "content")}
	_ = root.MkdirAll(path.Dir(name), 0o755)
	switch rapid.SampledFrom([]string{"write", "write", "open", "write open", "rename", "rename", "remove", "symlink", "link", "chmod", "crowd"}).Draw(t, "change") {
	case "write":
		_ = root.WriteFile(name, content, 0o644)
	case "open":
		if file, err := root.OpenFile(name, os.O_CREATE|os.O_WRONLY, 0o644); err == nil {
			*open = append(*open, file)
		}
	case "write open":
		for _, file := range *open {
			_, _ = file.WriteAt(content, 0)
		}
	case "rename":
		_ = root.Rename(name, other)
	case "remove":
		_ = root.RemoveAll(name)
	case "symlink":
		_ = root.Symlink("nowhere", name)
	case "link":
		*linked = root.Link(other, name) == nil
	case "chmod":
		_ = root.Chmod(name, rapid.SampledFrom([]fs.FileMode{0o700, 0o755}).Draw(t, "mode"))
	case "crowd": // Over a page's worth.
		if root.MkdirAll(name, 0o755) == nil {
			for i := range 70 {
				_ = root.WriteFile(path.Join(name, strconv.Itoa(i)), nil, 0o644)
			}
		}
	}
}

// describe walks and reads everything, so this holds the kernel's reports to a full walk.
func TestAnIndexMissesNoChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		store, x := newStore(), newIndex(t, snapshot.IndexConfig{})
		byChanges, byWhole := newIndex(t, snapshot.IndexConfig{}), newIndex(t, snapshot.IndexConfig{})
		var open []*os.File
		before := now(t, x)
		for range rapid.IntRange(1, 6).Draw(t, "rounds") {
			// A round ends with a new hard link, since a name that comes and goes unseen is a stated limit.
			for left, linked := rapid.IntRange(1, 6).Draw(t, "changes"), false; left > 0 && !linked; left-- {
				meddle(t, x.Root, &open, &linked)
			}
			// So is a write through a descriptor whose name is gone, to a file that has another.
			open = closeUnless(open, rapid.Bool().Draw(t, "stay open"))
			after := now(t, x)
			bringBack(t, store, byChanges, keep(t, store, x, snapshot.Changes(before, after)), false)
			wantSame(t, byChanges, x)
			bringBack(t, store, byWhole, keep(t, store, x, after), true)
			wantSame(t, byWhole, x)
			if snapshot.Changes(snapshot.Overlay(before, snapshot.Changes(before, after)), after) != nil {
				t.Fatal("the changes do not lead from one tree to the next")
			}
			before = after
		}
		closeUnless(open, false)
	})
}

// closeUnless closes the files with several names in any case.
func closeUnless(files []*os.File, stay bool) (open []*os.File) {
	for _, file := range files {
		if info, err := file.Stat(); stay && err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1 {
			open = append(open, file)
		} else {
			file.Close()
		}
	}
	return open
}

func TestAnIndexWithNoReportsWalks(t *testing.T) {
	x := newIndex(t, snapshot.IndexConfig{WalkOnly: true})
	must(t, x.Root.Mkdir("d", 0o755))
	before := now(t, x)
	for _, content := range []string{"1", "2", "3"} {
		must(t, x.Root.WriteFile("d/f", []byte(content), 0o644))
		after := now(t, x)
		if !snapshot.Changes(before, after).Has("d/f") || snapshot.Changes(after, now(t, x)) != nil {
			t.Fatalf("writing %s was not seen just once", content)
		}
		before = after
	}
}

func TestAChangeIsSeenAfterTheKernelsQueueOverflows(t *testing.T) {
	text, _ := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	queue, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || queue > 1<<20 {
		t.Skip("there is no queue that is quick to fill")
	}
	x := newIndex(t, snapshot.IndexConfig{})
	must(t, x.Root.Mkdir("d", 0o755))
	var logs [2]*os.File // Two, as the kernel merges a report with an equal one before it.
	for i := range logs {
		logs[i], err = x.Root.Create(strconv.Itoa(i))
		must(t, err)
		defer logs[i].Close()
	}
	before := now(t, x)
	for i := range queue + 1 {
		_, err := logs[i%2].WriteString(".")
		must(t, err)
	}
	must(t, x.Root.Mkdir("d/unreported", 0o755))
	after := now(t, x)
	must(t, x.Root.WriteFile("d/unreported/f", nil, 0o644))
	if !snapshot.Changes(before, after).Has("d/unreported") || !now(t, x).Has("d/unreported/f") {
		t.Error("a change was missed")
	}
}

func TestAWriteThroughMemoryIsSeen(t *testing.T) {
	var mapped []uint64
	x := newIndex(t, snapshot.IndexConfig{Mapped: func() []uint64 { return mapped }})
	must(t, x.Root.WriteFile("db", []byte("0"), 0o644))
	before := now(t, x)
	file, err := x.Root.OpenFile("db", os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	info, err := file.Stat()
	must(t, err)
	memory, err := syscall.Mmap(int(file.Fd()), 0, 1, syscall.PROT_WRITE, syscall.MAP_SHARED)
	must(t, err)
	mapped = []uint64{info.Sys().(*syscall.Stat_t).Ino}
	want := func(what string, changed bool) {
		after := now(t, x)
		if snapshot.Changes(before, after).Has("db") != changed {
			t.Errorf("%s: want changed to be %v", what, changed)
		}
		before = after
	}
	want("mapping it", false)
	memory[0]++
	now(t, x) // Whether the first write moves its times depends on the file system and the clock.
	memory[0]++
	want("a write to a dirty page", true)
	want("no write", false)
	memory[0]++
	mapped = nil
	must(t, syscall.Munmap(memory))
	want("a last write", true)
}

// countingSource counts the bytes that are fetched.
type countingSource struct {
	*memoryStore
	got int
}

func (s *countingSource) Get(ctx context.Context, digest string) ([]byte, error) {
	data, err := s.memoryStore.Get(ctx, digest)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.got += len(data)
	return data, err
}

func TestOneChangeInAHugeDirectoryCostsLittleToStoreAndToRestore(t *testing.T) {
	const most = 10_000
	store, x, other := newStore(), newIndex(t, snapshot.IndexConfig{}), newIndex(t, snapshot.IndexConfig{})
	for i := range 3000 {
		must(t, x.Root.WriteFile(fmt.Sprint("file-", i), fmt.Append(nil, i), 0o644))
	}
	must(t, x.Root.WriteFile("large", noise(1, 3<<20), 0o644))
	bringBack(t, store, other, keep(t, store, x, now(t, x)), true)

	store.put = 0
	must(t, x.Root.WriteFile("file-7", []byte("new"), 0o644))
	source := &countingSource{memoryStore: store}
	bringBack(t, source, other, keep(t, store, x, now(t, x)), true)
	wantSame(t, other, x)
	// What was restored is not stored again.
	must(t, other.Root.WriteFile("file-8", []byte("new"), 0o644))
	digest := keep(t, store, other, now(t, other))
	if store.put > 2*most || source.got > most {
		t.Errorf("two changes stored %d bytes, and restoring one fetched %d", store.put, source.got)
	}
	third := newIndex(t, snapshot.IndexConfig{})
	bringBack(t, store, third, digest, true)
	wantSame(t, third, other)
}

func TestWhatItsOwnerCannotReadIsKeptAndReplaced(t *testing.T) {
	store, x, other := newStore(), newIndex(t, snapshot.IndexConfig{}), newIndex(t, snapshot.IndexConfig{})
	must(t, x.Root.MkdirAll("d/e", 0o755))
	for _, content := range []string{"one", "two"} {
		for _, name := range []string{"d", "d/e"} {
			must(t, x.Root.Chmod(name, 0o700))
		}
		must(t, x.Root.RemoveAll("d/e/f"))
		must(t, x.Root.WriteFile("d/e/f", []byte(content), 0))
		must(t, x.Root.Chmod("d/e", 0))
		must(t, x.Root.Chmod("d", 0o100))
		bringBack(t, store, other, keep(t, store, x, now(t, x)), true)
		wantSame(t, other, x)
	}
}

func TestAPageThatWouldEscapeIsRefused(t *testing.T) {
	for name, valid := range map[string]bool{"fine": true, "..": false, ".": false, "": false, "a/b": false, "/a": false} {
		page, err := proto.Marshal(&artifactv1.DirectoryPage{Entries: []*artifactv1.ManifestEntry{{Path: []byte(name), Kind: snapshot.File}}})
		must(t, err)
		sum, size := sha256.Sum256(page), uint32(len(page))
		plain, err := proto.Marshal(&artifactv1.Manifest{
			Version: 2, Packs: []*artifactv1.ManifestPack{{Digest: sum[:], Size: size}},
			Root: &artifactv1.ManifestChunk{Digest: sum[:], Size: size, Length: size},
		})
		must(t, err)
		store, manifest := newStore(), zstd.EncodeTo(nil, plain)
		store.objects[snapshot.Digest(page)], store.objects[snapshot.Digest(manifest)] = page, manifest
		_, err = newIndex(t, snapshot.IndexConfig{}).Load(t.Context(), store, snapshot.Digest(manifest), "")
		if valid && err != nil || !valid && !fault.Is(err, fault.Validation) {
			t.Errorf("the name %q gave %v", name, err)
		}
	}
}

func TestATreeIsBoundedByItsDisk(t *testing.T) {
	x := newIndex(t, snapshot.IndexConfig{})
	file, err := x.Root.Create("sparse")
	must(t, err)
	defer file.Close()
	must(t, file.Truncate(4<<40))
	if _, err := x.Capture(t.Context(), now(t, x)); !fault.Is(err, fault.LimitExceeded) {
		t.Errorf("a file larger than the disk gave %v", err)
	}
}

func TestAFileThatChangesBeforeItIsReadIsReadAgainLater(t *testing.T) {
	store, x, other := newStore(), newIndex(t, snapshot.IndexConfig{}), newIndex(t, snapshot.IndexConfig{})
	must(t, x.Root.Mkdir("d", 0o755))
	must(t, x.Root.WriteFile("d/moved", []byte("text"), 0o644))
	must(t, x.Root.WriteFile("cut", []byte("text"), 0o644))
	tree := now(t, x)
	must(t, x.Root.Rename("d", "away"))
	must(t, x.Root.WriteFile("cut", []byte("t"), 0o644))
	bringBack(t, store, other, keep(t, store, x, tree), true)
	must(t, x.Root.Rename("away", "d"))
	bringBack(t, store, other, keep(t, store, x, now(t, x)), true)
	wantSame(t, other, x)
}

func TestAnIndexStopsGrowingWhenItsMemoryIsRefused(t *testing.T) {
	limit, asked := 10<<10, 0
	x := newIndex(t, snapshot.IndexConfig{Fits: func(bytes int) error {
		if asked = bytes; bytes > limit {
			return fault.New(fault.OutOfMemory, "no room")
		}
		return nil
	}})
	for i := range 100 {
		must(t, x.Root.WriteFile(fmt.Sprint(i), nil, 0o600))
	}
	if _, err := x.Now(); !fault.Is(err, fault.OutOfMemory) || asked != 11<<10 {
		t.Fatalf("it asked for %d bytes, and ended with %v", asked, err)
	}
	limit = 1 << 20
	must(t, x.Root.Remove("0"))
	if now(t, x); asked != 99<<10 {
		t.Errorf("99 files take %d bytes", asked)
	}
}
