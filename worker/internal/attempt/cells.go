package attempt

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// cells is a Sandbox that remembers an attempt's cells, so that all can be paused and measured together.
type cells struct {
	sandbox.Sandbox

	mu  sync.Mutex
	all []sandbox.Cell
	// paused is set during a pause, and resumes holds what ends it in each cell.
	paused  bool
	resumes []func()
}

func (c *cells) Open(dirs sandbox.Dirs) (sandbox.Cell, error) {
	cell, err := c.Sandbox.Open(dirs)
	if err == nil {
		c.add(cell)
	}
	return cell, err
}

func (c *cells) Isolate(ctx context.Context, dirs sandbox.Dirs) (sandbox.Cell, error) {
	cell, err := c.Sandbox.Isolate(ctx, dirs)
	if err == nil {
		c.add(cell)
	}
	return cell, err
}

func (c *cells) add(cell sandbox.Cell) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = append(c.all, cell)
	if c.paused {
		c.resumes = append(c.resumes, cell.Pause())
	}
}

func (c *cells) pause() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.paused = true
	for _, cell := range c.all {
		c.resumes = append(c.resumes, cell.Pause())
	}
}

func (c *cells) resume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resume := range c.resumes {
		resume()
	}
	c.paused, c.resumes = false, nil
}

// list lets slow questions be put to the cells without the lock.
func (c *cells) list() []sandbox.Cell {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.all)
}

func (c *cells) activity() (processor time.Duration, runnable bool) {
	for _, cell := range c.list() {
		used, wants := cell.Activity()
		processor, runnable = processor+used, runnable || wants
	}
	return processor, runnable
}

func (c *cells) usage(exact bool) (total sandbox.Usage) {
	for _, cell := range c.list() {
		u := cell.Usage(exact)
		total = sandbox.Usage{Memory: total.Memory + u.Memory, Deleted: total.Deleted + u.Deleted, Tasks: total.Tasks + u.Tasks}
	}
	return total
}

func (c *cells) mappedFiles() (inodes []uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cell := range c.all {
		inodes = append(inodes, cell.MappedFiles()...)
	}
	return inodes
}

func (c *cells) agentsRunning() bool {
	return slices.ContainsFunc(c.list(), sandbox.Cell.AgentsRunning)
}
