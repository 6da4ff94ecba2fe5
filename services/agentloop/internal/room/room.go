// Package room bounds the transcripts that a replica holds at once.
//
// An agent waits for room only while it holds none, and gives way between steps
// when others wait. So agents that wait for each other cannot deadlock.
package room

import (
	"context"
	"math"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	// streamBytes stands for what an agent takes besides its transcript.
	streamBytes = 32 << 10
	// maxBytes is above what any provider takes, and is an org's share by default.
	maxBytes = 96 << 20
)

// ErrNone ends a stream, which the worker then opens again to wait its turn.
var ErrNone = rpc.NoRoom(fault.Unavailable)

// Pool is a replica's room, of which an org may take half, and a run a quarter.
type Pool struct {
	runs, orgs *rpc.BytePool
	runBytes   int64
}

// NewPool returns a Pool of so many bytes.
func NewPool(bytes int64) *Pool {
	return &Pool{runs: rpc.NewBytePool(bytes/4, math.MaxInt64), orgs: rpc.NewBytePool(bytes/2, bytes), runBytes: bytes / 4}
}

// Share is what one agent holds. It is not safe for concurrent use.
type Share struct {
	run, org        *rpc.Reservation
	bytes, runBytes int64
}

// Share returns an empty one.
func (p *Pool) Share(org, run string) *Share {
	return &Share{run: p.runs.Reservation(run), org: p.orgs.Reservation(org), runBytes: p.runBytes}
}

// Await takes the first room, in its turn.
func (s *Share) Await(ctx context.Context, bytes int64) error {
	if err := check(bytes); err != nil {
		return err
	}
	if !s.run.Add(ctx, bytes+streamBytes) || !s.org.Add(ctx, bytes+streamBytes) {
		return context.Cause(ctx)
	}
	s.bytes = bytes
	return nil
}

// Grow makes the share so large, if that keeps nobody waiting.
func (s *Share) Grow(bytes int64) error {
	more := bytes - s.bytes
	if more <= 0 {
		return nil
	}
	if err := check(bytes); err != nil {
		return err
	}
	if s.Empty() {
		more += streamBytes
	}
	// An agent that has all of its run's share may grow past it.
	if !s.run.TryAdd(min(more, s.runBytes-s.run.Size())) || !s.org.TryAdd(more) {
		return ErrNone
	}
	s.bytes = bytes
	return nil
}

// Empty reports whether the share holds nothing yet.
func (s *Share) Empty() bool { return s.bytes == 0 }

// Wanted reports whether another agent waits for room that this one holds.
func (s *Share) Wanted() bool { return !s.Empty() && (!s.run.TryAdd(0) || !s.org.TryAdd(0)) }

// Release gives all of it back.
func (s *Share) Release() {
	s.run.Release()
	s.org.Release()
}

func check(bytes int64) error {
	if bytes <= maxBytes {
		return nil
	}
	return fault.New(fault.LimitExceeded, "the agent's conversation would be over %d MiB in a request to its model", maxBytes>>20).
		WithHint("put large or binary data in a file, which the agent can read in parts")
}
