package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/durable"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// shelf is the directory of one scope on a Disk.
type shelf string

func fileName(digest string) string { return filepath.Base(strings.TrimPrefix(digest, "sha256:")) }

func orMissing(err error, digest string) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fault.New(fault.NotFound, "%s is not on this worker's disk", digest).WithHint("`trestle workspace reset` starts afresh")
	}
	return err
}

func (s shelf) Get(_ context.Context, digest string) ([]byte, error) {
	data, err := os.ReadFile(filepath.Join(string(s), fileName(digest)))
	return data, orMissing(err, digest)
}

func (s shelf) PutPack(_ context.Context, digest string, data []byte) error {
	return writeWhole(string(s), fileName(digest), data)
}

func (s shelf) PutManifest(_ context.Context, digest string, data []byte) error {
	packs, bases, err := snapshot.Needs(data)
	if err != nil {
		return err
	}
	for _, needed := range append(packs, bases...) {
		if _, err := os.Stat(filepath.Join(string(s), fileName(needed))); err != nil {
			return orMissing(err, needed)
		}
	}
	return writeWhole(string(s), fileName(digest), data)
}

// needed names the files of some snapshots, and of all that those build on.
func (s shelf) needed(ctx context.Context, snapshots []string) (map[string]bool, error) {
	names := map[string]bool{}
	for queue := slices.Clone(snapshots); len(queue) > 0; queue = queue[1:] {
		if names[fileName(queue[0])] {
			continue
		}
		packs, bases, err := snapshot.LoadNeeds(ctx, s, queue[0])
		if fault.Is(err, fault.NotFound) { // Since a reset, another disk keeps the scope.
			continue
		} else if err != nil {
			return nil, err
		}
		for _, digest := range append(packs, queue[0]) {
			names[fileName(digest)] = true
		}
		queue = append(queue, bases...)
	}
	return names, nil
}

// writeWhole returns once the file would survive a power cut.
func writeWhole(dir, name string, data []byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, name), data)
}
