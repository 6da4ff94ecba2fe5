package shell

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/panics"
)

const (
	// drainTime lets a filter such as >(tee log) finish after the shell has.
	drainTime = 100 * time.Millisecond
	// pipeCapacity is the most that an unprivileged process can make a pipe hold.
	pipeCapacity = 1 << 20
)

// output copies a command's pipes to their writers.
type output struct {
	ctx     context.Context
	pipes   []*os.File
	copying sync.WaitGroup
	failed  chan struct{} // closed when err is set

	mu  sync.Mutex
	err error // a writer's first
}

func newOutput(ctx context.Context) *output { return &output{ctx: ctx, failed: make(chan struct{})} }

// pipe returns a file whose contents go to w.
func (o *output) pipe(w io.Writer) (*os.File, error) {
	r, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.pipes = append(o.pipes, r)
	o.copying.Add(1)
	go func() {
		defer r.Close()
		o.copy(w, r)
		o.copying.Done()
		// A background process must neither block on its output nor die of SIGPIPE.
		_, _ = io.Copy(io.Discard, r)
	}()
	return theirs, nil
}

func (o *output) copy(w io.Writer, r *os.File) {
	buffer := make([]byte, 32<<10)
	var err error
	for err == nil {
		var n int
		n, err = r.Read(buffer)
		o.write(w, buffer[:n])
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	// A slow writer may have left the shell's own output in the pipe. One read
	// that does not wait takes all of it.
	_ = r.SetReadDeadline(time.Time{})
	if raw, err := r.SyscallConn(); err == nil {
		buffer = make([]byte, pipeCapacity)
		_ = raw.Read(func(fd uintptr) bool {
			n, _ := syscall.Read(int(fd), buffer)
			o.write(w, buffer[:max(n, 0)])
			return true
		})
	}
}

func (o *output) write(w io.Writer, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if w == nil || len(data) == 0 || o.err != nil {
		return
	}
	o.err = panics.Try(o.ctx, func() error {
		_, err := w.Write(data)
		return err
	})()
	if o.err != nil {
		close(o.failed)
	}
}

// drain returns once the writers have had their last write.
func (o *output) drain() {
	for _, r := range o.pipes {
		_ = r.SetReadDeadline(time.Now().Add(drainTime))
	}
	o.copying.Wait()
}
