package workspace

import (
	"context"
	"os"
	"slices"
	"sync"

	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// entryCost is charged for each file and directory, so that the limit bounds
// half-empty blocks, and the manifests in memory, too.
const entryCost = 8 << 10

// Cache keeps the files of the scopes that were saved last, by moving them out
// of one run's directory and into the next one's. It is only ever a short cut:
// whatever goes wrong with it, the run restores from the store.
type Cache struct {
	dir   string
	limit int64

	mu       sync.Mutex
	kept     []*kept // oldest first
	used     int64
	removing sync.WaitGroup
}

type kept struct {
	scope, digest, dir string
	tree               *snapshot.Tree
	selection          snapshot.Selection
	cost               int64
}

// NewCache keeps up to limit bytes in dir, which is on the runs' file system.
func NewCache(dir string, limit int64) *Cache { return &Cache{dir: dir, limit: limit} }

func (c *Cache) put(scope, digest string, tree *snapshot.Tree, from *os.Root, selection snapshot.Selection) {
	bytes, _ := tree.Size()
	k := &kept{scope: scope, digest: digest, tree: tree, selection: selection, cost: bytes + entryCost*int64(len(tree.Entries)+1)}
	if !tree.Exact || k.cost > c.limit {
		return
	}
	var err error
	if k.dir, err = os.MkdirTemp(c.dir, "kept-"); err != nil {
		return
	}
	to, err := os.OpenRoot(k.dir)
	if err == nil {
		defer to.Close()
		err = tree.Move(from, to, selection)
	}
	if err != nil {
		c.discard(k)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.discard(c.pop(scope))
	c.kept, c.used = append(c.kept, k), c.used+k.cost
	for c.used > c.limit {
		c.discard(c.pop(c.kept[0].scope))
	}
}

// take moves a snapshot's files into an empty root. If it returns nil, root may
// hold a part of them.
func (c *Cache) take(ctx context.Context, scope, digest string, to *os.Root) *snapshot.Tree {
	c.mu.Lock()
	k := c.pop(scope)
	c.mu.Unlock()
	defer c.discard(k)
	if k == nil || k.digest != digest {
		return nil
	}
	from, err := os.OpenRoot(k.dir)
	if err != nil {
		return nil
	}
	defer from.Close()
	// Had a cleaner of temporary files been here, the next save would make its deletions last.
	if !k.tree.Describes(ctx, from) || k.tree.Move(from, to, k.selection) != nil {
		return nil
	}
	return k.tree
}

func (c *Cache) pop(scope string) *kept {
	i := slices.IndexFunc(c.kept, func(k *kept) bool { return k.scope == scope })
	if i < 0 {
		return nil
	}
	k := c.kept[i]
	c.kept, c.used = slices.Delete(c.kept, i, i+1), c.used-k.cost
	return k
}

func (c *Cache) discard(k *kept) {
	if k != nil {
		c.removing.Go(func() { _ = workdir.Remove(k.dir) }) // Else it goes with the worker's directory.
	}
}

// Empty returns once all that was kept is off the disk.
func (c *Cache) Empty() {
	c.mu.Lock()
	all := c.kept
	c.kept, c.used = nil, 0
	c.mu.Unlock()
	for _, k := range all {
		_ = workdir.Remove(k.dir) // Else it goes with the worker's directory.
	}
}

// Close waits for removals, once no attempt is left.
func (c *Cache) Close() { c.removing.Wait() }
