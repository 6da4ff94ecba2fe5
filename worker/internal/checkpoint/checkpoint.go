// Package checkpoint keeps the files that journaled calls changed, and puts
// them back in a later attempt.
//
// A checkpoint's snapshot is stored and held before any record names it.
// Checkpoints are numbered across the run, and none is restored over a higher one.
package checkpoint

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// Temp stands for the run's $TMPDIR among a checkpoint's directories. No path
// in the workspace has this name, as those are relative.
const Temp = "/tmp"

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
	Root *os.Root
	// TempDir is the host's name for the run's $TMPDIR.
	TempDir string
	Storage Storage
	// SpoolDir is out of the run's reach.
	SpoolDir string
	// Epoch is the highest number that earlier attempts gave out.
	Epoch    int64
	Redactor *redact.Redactor
	// Secrets are the run's, by name.
	Secrets map[string]string
	// Still, which may be nil, holds the program still while capture reads its
	// files. It returns the journal position after which those files come back.
	Still func(ctx context.Context, capture func()) (position int64)
}

// Keeper serves one attempt. It is safe for concurrent use.
type Keeper struct {
	Config
	lister lister

	// mu is held while files are read or restored.
	mu       sync.Mutex
	number   int64
	restored int64
	// restoredIn holds, by directory, the highest number that was restored in the whole of it.
	restoredIn map[string]int64
	// layers holds, by directory, the highest checkpoint whose changes lie there.
	layers map[string]*journalv1.Checkpoint
	// writing holds the watches whose tools are at work.
	writing map[*Watch]bool
	// bases holds, by selection, the last tree that is stored; "" is the last of all.
	bases   map[string]*snapshot.Tree
	placed  map[string]placed
	scanned map[string]scanned
}

// New returns a Keeper, which has read nothing yet.
func New(c Config) *Keeper {
	return &Keeper{
		Config: c, number: c.Epoch, restoredIn: map[string]int64{},
		layers: map[string]*journalv1.Checkpoint{}, writing: map[*Watch]bool{},
		bases: map[string]*snapshot.Tree{"": snapshot.Empty()}, placed: map[string]placed{}, scanned: map[string]scanned{},
	}
}

// lay notes that c's changes lie in its directories.
func (k *Keeper) lay(c *journalv1.Checkpoint) {
	for _, dir := range c.GetDirectories() {
		if c.GetChanged() && c.GetNumber() > k.layers[dir].GetNumber() {
			k.layers[dir] = c
		}
	}
}

// resolve follows links, as a snapshot does not.
func (k *Keeper) resolve(dir string) string {
	root, err := filepath.EvalSymlinks(k.Root.Name())
	if err != nil {
		return dir
	}
	target, err := filepath.EvalSymlinks(filepath.Join(root, dir))
	if within, _ := filepath.Rel(root, target); err == nil && filepath.IsLocal(within) {
		return within
	}
	return dir
}

// holds reports whether name is dir, or lies in it.
func holds(dir, name string) bool {
	return dir == "." || dir == name || strings.HasPrefix(name, dir) && name[len(dir)] == '/'
}

func anyHolds(dirs []string, name string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return holds(dir, name) })
}

func holdsAny(dir string, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return holds(dir, name) })
}

func keyOf(dirs []string) string { return strings.Join(dirs, "\x00") }
