package workspace

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"os"
	"path/filepath"
	"testing"

	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

func TestCleaningADiskKeepsWhatACheckpointBuildsOn(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	disk, err := OpenDisk(dir)
	must(t, err)
	store, done, err := disk.Shelf("org", "shelf")
	must(t, err)
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	defer root.Close()
	index := snapshot.NewIndex(snapshot.IndexConfig{Root: root, Key: func() (cipher.Block, error) { return aes.NewCipher(make([]byte, 32)) }})
	defer index.Close()
	var digests []string
	for _, name := range []string{"first", "second", "third"} {
		must(t, root.WriteFile(name, []byte(name), 0o644))
		tree, err := index.Now()
		must(t, err)
		batch, err := index.Capture(ctx, tree)
		must(t, err)
		digest, err := batch.Store(ctx, store, func(context.Context, string) error { return nil })
		batch.Close()
		must(t, err)
		digests = append(digests, digest)
	}
	done()

	must(t, disk.Clean(ctx, func(string, string) ([]string, error) { return digests[1:2], nil }))
	left, err := filepath.Glob(filepath.Join(dir, "v1/org/shelf/*"))
	must(t, err)
	if len(left) != 4 {
		t.Errorf("left %v, want two packs and two manifests", left)
	}
	must(t, root.Remove("first"))
	tree, err := index.Load(ctx, index.Reader(store), digests[1], "")
	must(t, err)
	_, err = index.Apply(ctx, index.Reader(store), tree)
	must(t, err)
}
