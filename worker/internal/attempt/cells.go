package attempt

import (
	"context"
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

func (c *cells) Isolate(ctx context.Context, dirs sandbox.Dirs, way sandbox.Way) (sandbox.Cell, error) {
	cell, err := c.Sandbox.Isolate(ctx, dirs, way)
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

func (c *cells) processorTime() (total time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, cell := range c.all {
		total += cell.ProcessorTime()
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
