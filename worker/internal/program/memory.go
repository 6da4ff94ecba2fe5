package program

import (
	"bytes"
	"context"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

const (
	// callBytes is what an open call takes, apart from its messages.
	callBytes = 8 << 10
	// smallBytes is the most output that is not spooled, and waits for no other.
	smallBytes = 64 << 10
	// outputBytes bounds the commands' output that one attempt has in memory, but for one larger result.
	outputBytes = 16 << 20
)

// holdings is what ends with a call, once its reply has been sent.
type holdings struct {
	mu       sync.Mutex
	releases []func()
}

type holdingsKey struct{}

// withHoldings returns the context of a call, and what must be called at its end.
func withHoldings(ctx context.Context) (_ context.Context, end func()) {
	h := new(holdings)
	return context.WithValue(ctx, holdingsKey{}, h), func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, release := range h.releases {
			release()
		}
	}
}

func untilReplied(ctx context.Context, release func()) {
	h := ctx.Value(holdingsKey{}).(*holdings)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.releases = append(h.releases, release)
}

// hold charges the run for a message of a call's.
func (p *Program) hold(ctx context.Context, bytes int) {
	untilReplied(ctx, p.Account.Hold(watchdog.Copies*bytes))
}

// admitOutput waits until a command's output may be read into memory.
func (p *Program) admitOutput(ctx context.Context, bytes int) error {
	if bytes > smallBytes {
		weight := int64(min(bytes, outputBytes))
		if err := p.outputs.Acquire(ctx, weight); err != nil {
			return err
		}
		untilReplied(ctx, func() { p.outputs.Release(weight) })
	}
	p.hold(ctx, bytes)
	return nil
}

// spool takes one stream of a command. It goes to a file once it is long, as hundreds may be running.
type spool struct {
	name, dir   string
	limit, size int
	start       []byte
	file        *os.File
}

func (s *spool) Write(data []byte) (n int, err error) {
	s.size += len(data)
	if s.size > s.limit {
		return 0, fault.New(fault.LimitExceeded, "the command wrote more to %s than maxBuffer, which is %d bytes", s.name, s.limit).
			WithHint("raise maxBuffer, or send the output to a file")
	}
	if s.size <= smallBytes {
		s.start = append(s.start, data...)
		return len(data), nil
	}
	if s.file == nil {
		if err := os.MkdirAll(s.dir, 0o700); err != nil {
			return 0, err
		}
		if s.file, err = os.CreateTemp(s.dir, s.name); err != nil {
			return 0, err
		}
	}
	return s.file.Write(data)
}

func (s *spool) read() ([]byte, error) {
	if s.file == nil {
		return s.start, nil
	}
	all := make([]byte, s.size)
	_, err := s.file.ReadAt(all[copy(all, s.start):], 0)
	return all, err
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
		_ = os.Remove(s.file.Name()) // Or else it goes with the run's directory.
	}
}

// heapWatch passes on Node's last words, and notes if they say that its heap is full.
type heapWatch struct {
	io.Writer
	full atomic.Bool
}

func (h *heapWatch) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("JavaScript heap out of memory")) {
		h.full.Store(true)
	}
	return h.Writer.Write(data)
}
