package snapshot_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// tester is what a test and a property have in common.
type tester interface {
	Helper()
	Fatal(...any)
	Cleanup(func())
	Context() context.Context
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// memoryStore counts what is put into it.
type memoryStore struct {
	mu      sync.Mutex
	objects map[string][]byte
	put     int
}

func newStore() *memoryStore { return &memoryStore{objects: map[string][]byte{}} }

func (s *memoryStore) Get(_ context.Context, digest string) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if data, ok := s.objects[digest]; ok {
		return data, nil
	}
	return nil, fault.New(fault.NotFound, "no %s", digest)
}

func (s *memoryStore) CheckRoom(context.Context, int64) error { return nil }

func (s *memoryStore) PutPack(ctx context.Context, digest string, data []byte) error {
	return s.PutManifest(ctx, digest, data)
}

func (s *memoryStore) PutManifest(_ context.Context, digest string, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if snapshot.Digest(data) != digest {
		return fmt.Errorf("%s is not the data's digest", digest)
	}
	s.objects[digest], s.put = data, s.put+len(data)
	return nil
}

func newRoot(t tester) *os.Root {
	dir, err := os.MkdirTemp("", "snapshot-")
	must(t, err)
	root, err := os.OpenRoot(dir)
	must(t, err)
	t.Cleanup(func() {
		_, err := snapshot.Restore(context.Background(), nil, &snapshot.Manifest{}, root, snapshot.Everything)
		must(t, err)
		must(t, root.Close())
		must(t, os.Remove(dir))
	})
	return root
}

// save returns the tree, and its manifest as it reads back.
func save(t tester, store *memoryStore, root *os.Root, selection snapshot.Selection, base *snapshot.Tree) (*snapshot.Tree, *snapshot.Manifest) {
	t.Helper()
	capture, err := snapshot.Take(t.Context(), root, selection, base, "")
	must(t, err)
	defer capture.Close()
	must(t, capture.Upload(t.Context(), store))
	digest, err := snapshot.Put(t.Context(), store, capture.Manifest)
	must(t, err)
	m, err := snapshot.Load(t.Context(), store, digest)
	must(t, err)
	return capture.Tree, m
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// describe lists everything in a directory, by means that the package does not use.
func describe(t tester, dir string) string {
	var text strings.Builder
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		info, err := os.Lstat(name)
		must(t, err)
		fmt.Fprintf(&text, "%q %v %d ", entry.Name(), info.Mode(), info.ModTime().UnixNano())
		locked := info.Mode()&0o500 != 0o500 && os.Geteuid() != 0
		if locked {
			must(t, os.Chmod(name, 0o700))
		}
		switch info.Mode().Type() {
		case fs.ModeSymlink:
			target, err := os.Readlink(name)
			must(t, err)
			fmt.Fprintf(&text, "-> %q\n", target)
		case fs.ModeDir:
			fmt.Fprintf(&text, "{\n%s}\n", describe(t, name))
		default:
			data, err := os.ReadFile(name)
			must(t, err)
			fmt.Fprintf(&text, "%x\n", sha256.Sum256(data))
		}
		if locked {
			must(t, os.Chmod(name, info.Mode()))
		}
	}
	return text.String()
}
