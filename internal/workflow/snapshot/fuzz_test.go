package snapshot_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// Whatever decodes is stored and read back unchanged, and is restored inside its root.
func FuzzDecode(f *testing.F) {
	store, source := newStore(), newRoot(f)
	must(f, source.Mkdir("d", 0o755))
	must(f, source.WriteFile("d/f", bytes.Repeat([]byte("text"), 100), 0o644))
	must(f, source.WriteFile("g", nil, 0o600))
	must(f, source.Symlink("..", "e"))
	_, seed := save(f, store, source, snapshot.Everything, snapshot.Empty())
	stored, err := seed.Encode()
	must(f, err)
	decoder, err := zstd.NewReader(nil)
	must(f, err)
	plain, err := decoder.DecodeAll(stored, nil)
	must(f, err)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	must(f, err)
	f.Add(plain)
	f.Fuzz(func(t *testing.T, plain []byte) {
		m, err := snapshot.Decode(encoder.EncodeAll(plain, nil))
		if err != nil {
			if fault.From(err).Code == fault.Internal {
				t.Fatalf("an error with no code: %v", err)
			}
			return
		}
		stored, err := m.Encode()
		must(t, err)
		if again, err := snapshot.Decode(stored); !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v reads back as %+v, %v", m, again, err)
		}
		outer := newRoot(t)
		must(t, outer.Mkdir("root", 0o700))
		root, err := outer.OpenRoot("root")
		must(t, err)
		defer root.Close()
		_, restoreErr := snapshot.Restore(t.Context(), store, m, root, snapshot.Everything)
		if beside, _ := os.ReadDir(outer.Name()); len(beside) != 1 {
			t.Fatalf("restoring %+v left %v", m, beside)
		}
		if restoreErr != nil {
			return // Its packs may be missing, or a name too long for the file system.
		}
		must(t, snapshot.WriteTar(t.Context(), store, m, io.Discard))
		for _, e := range m.Entries {
			if info, err := os.Lstat(filepath.Join(root.Name(), e.Path)); err == nil && e.Kind == snapshot.File && info.Size() != e.Size || os.IsNotExist(err) {
				t.Fatalf("%+v was restored as %v, %v", e, info, err)
			}
		}
	})
}

func TestASmallManifestCannotAskForGigabytes(t *testing.T) {
	const size = 8 << 20
	encoder, err := zstd.NewWriter(nil)
	must(t, err)
	empty := func(field byte) []byte { return []byte(strings.Repeat(string([]byte{field<<3 | 2, 0}), size/2)) }
	for name, plain := range map[string][]byte{"packs": empty(2), "entries": empty(3), "chunks": protowire.AppendBytes([]byte{3<<3 | 2}, empty(7))} {
		data := encoder.EncodeAll(append([]byte{1 << 3, 1}, plain...), nil)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := snapshot.Decode(data)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; !fault.Is(err, fault.Validation) || used > 8*size {
			t.Errorf("%d bytes of empty %s took %d MiB, and gave %v", len(data), name, used>>20, err)
		}
	}
}
