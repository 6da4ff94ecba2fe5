// Package checkpoint keeps the files that journaled calls changed, and puts
// them back in a later attempt.
//
// An agent's checkpoint is the whole of some directories, and a restore makes
// them exactly that. A call's holds only the paths that it changed.
//
// A checkpoint's snapshot is stored and held before any record names it.
// Checkpoints are numbered across the run, and none is restored over a higher one.
package checkpoint

import (
	"context"
	"crypto/cipher"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/worker/internal/taint"
)

// Storage is where a run's snapshots are kept.
type Storage interface {
	// Open returns the store, from which nothing is cleaned up until done is called.
	Open() (store snapshot.Store, done func(), err error)
	// Hold keeps a stored snapshot for as long as the run's journal may need it.
	Hold(ctx context.Context, digest string) error
	// DiskID names a self-hosted worker's disk. It is empty for the artifact service.
	DiskID() string
}

// Config is what one attempt's checkpoints need.
type Config struct {
	// Dir is the run's own, which holds "workspace" and "tmp". The run can reach only those.
	Dir     string
	Storage Storage
	// Key returns what encrypts them, since a command may write a credential that no mask knows.
	Key func() (cipher.Block, error)
	// Epoch is the highest number that earlier attempts gave out.
	Epoch    int64
	Redactor *redact.Redactor
	// Secrets are the run's, by name.
	Secrets map[string]string
	// Still, which may be nil, holds the program still while capture reads its
	// files. It returns the journal position after which those files come back.
	Still func(ctx context.Context, capture func()) (position int64)
	// Mapped, which may be nil, returns the inodes of the files that the run can write to through memory.
	Mapped func() []uint64
	// Taint, which may be nil, follows whose work the files are.
	Taint *taint.State
	// Fits is as in snapshot.IndexConfig.
	Fits func(bytes int) error
}

// Keeper serves one attempt. It is safe for concurrent use. Close it.
type Keeper struct {
	Config
	// mounts names what the sandbox had put into $TMPDIR before the program began.
	mounts map[string]bool
	began  time.Time

	// mu is held while files are looked at, read or restored.
	mu sync.Mutex
	// index is nil until the first checkpoint, so that a run with none pays nothing.
	index  *snapshot.Index
	closed bool
	number int64
	latest *moment
	// restored is the highest number that was restored.
	restored int64
	// restoredIn holds, by directory, the highest checkpoint that was restored in the whole of it.
	restoredIn map[string]*journalv1.Checkpoint
	// layers holds, by directory, the highest checkpoint of the whole of it whose changes lie there.
	layers map[string]*journalv1.Checkpoint
	// patches holds, by number, the work on disk whose very paths are known.
	patches []patch
	// restores holds what each restore changed, which is no live call's own work.
	restores []*snapshot.Node
	// dated is the run's files when a call's checkpoint was last taken or restored.
	dated *snapshot.Node
	// writing holds the watches whose tools are at work.
	writing map[*Watch]bool
}

// New returns a Keeper, which has read no file yet. Call it before the program starts.
func New(c Config) *Keeper {
	k := &Keeper{
		Config: c, began: time.Now(), number: c.Epoch, latest: &moment{}, mounts: map[string]bool{}, writing: map[*Watch]bool{},
		restoredIn: map[string]*journalv1.Checkpoint{}, layers: map[string]*journalv1.Checkpoint{},
	}
	present, _ := os.ReadDir(filepath.Join(c.Dir, tempName)) // If it is gone, the first look finds that.
	for _, entry := range present {
		k.mounts[entry.Name()] = true
	}
	return k
}

// Close stops following the run's files.
func (k *Keeper) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed = true; k.index != nil {
		k.index.Close()
		_ = k.index.Root.Close()
	}
}

// now returns the run's files as they are. The caller holds mu.
func (k *Keeper) now() (*snapshot.Node, error) {
	if k.closed {
		return nil, errors.New("the attempt has ended")
	}
	if k.index == nil {
		root, err := os.OpenRoot(k.Dir)
		if err != nil {
			return nil, err
		}
		config := snapshot.IndexConfig{Root: root, Key: k.Key, SpoolDir: k.Dir, Skip: k.isWorkers, Mapped: k.Mapped, Fits: k.Fits}
		if len(k.Secrets) > 0 {
			config.Label = k.secretsIn
		}
		k.index = snapshot.NewIndex(config)
	}
	return k.index.Now()
}
