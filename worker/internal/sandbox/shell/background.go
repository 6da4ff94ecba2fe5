package shell

import (
	"context"
	"sync"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// leftLook is how often a Background looks whether what its shell left has ended.
const leftLook = 200 * time.Millisecond

// Background is a command line that runs beside its caller, with all that it starts. It is safe for concurrent use.
type Background struct {
	// Done is closed once none of its processes is left, and its writers have had their last write.
	Done <-chan struct{}
	// ExitCode is the shell's, once Done is closed.
	ExitCode int

	cell    sandbox.Cell
	process sandbox.Process
	mark    string
	killed  chan struct{}
	killing sync.Once
}

// Start starts req, which needs a Mark of its own and takes no Timeout. ctx bounds only the start.
func Start(ctx context.Context, cell sandbox.Cell, req Request) (*Background, error) {
	out := newOutput(ctx)
	process, err := start(ctx, cell, req, out)
	if err != nil {
		out.drain()
		return nil, err
	}
	done := make(chan struct{})
	b := &Background{Done: done, cell: cell, process: process, mark: req.Mark, killed: make(chan struct{})}
	go panics.Guard(ctx, func() {
		defer close(done)
		defer out.drain()
		b.ExitCode, _ = process.Wait() // If the sandbox has ended, the code is that of a kill.
		for cell.LeftRunning(process) {
			select {
			case <-b.killed:
				return
			case <-time.After(leftLook):
			}
		}
	})()
	return b, nil
}

// Stop sends TERM, and KILL after five seconds or when ctx ends. It returns once the processes are gone.
func (b *Background) Stop(ctx context.Context) {
	select {
	case <-b.Done:
		return // Its group's number may be another's by now.
	default:
	}
	_ = b.process.Signal(syscall.SIGTERM) // Whatever this misses, the kill finds.
	select {
	case <-b.Done:
		return
	case <-ctx.Done():
	case <-time.After(grace):
	}
	err := b.process.Signal(syscall.SIGKILL)
	b.cell.KillMarked(b.mark) // A daemon has left the group.
	b.killing.Do(func() { close(b.killed) })
	if err == nil {
		<-b.Done
	}
}
