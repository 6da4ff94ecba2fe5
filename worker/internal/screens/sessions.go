// Package screens is the worker's end of an attempt's browsers and desktops.
//
// A session can be reached only through the stream that its attempt opened. The
// worker makes all its connections, by the run's rules, and trusts nothing that
// the replica asks of it.
package screens

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/tunnel"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
)

const maxOpen = 16

// Sessions are one attempt's. They are safe for concurrent use.
type Sessions struct {
	// Client is nil if the worker knows of no computer service.
	Client computerv1.ComputerServiceClient
	// Patience is how long Open waits for a replica with room.
	Patience  time.Duration
	Network   *egress.Network
	Workspace *os.Root
	Cell      sandbox.Cell
	// TempDir is the host's name for the cell's temporary directory.
	TempDir string

	pictures atomic.Int32

	mu   sync.Mutex
	open map[string]*Session
	// browsers and hasDesktop also count what is still opening.
	browsers   int
	hasDesktop bool
	// display holds the variables that lead to the open desktop.
	display map[string]string
}

// Open starts a session, which outlasts ctx.
func (ss *Sessions) Open(ctx context.Context, start *computerv1.Start) (*Session, error) {
	if ss.Client == nil {
		return nil, fault.New(fault.Unsupported, "this worker has no computer service").WithHint("start it with --computer-addr")
	}
	s := &Session{all: ss, Desktop: start.GetKind() == computerv1.SessionKind_SESSION_KIND_DESKTOP, over: make(chan struct{})}
	if err := ss.reserve(s); err != nil {
		return nil, err
	}
	started, err := ss.place(ctx, s, start)
	if err != nil {
		ss.release(s)
		return nil, err
	}
	s.ID = started.GetId()
	ss.mu.Lock()
	if ss.open == nil {
		ss.open = map[string]*Session{}
	}
	ss.open[s.ID] = s
	ss.mu.Unlock()
	go s.tunnel.Serve(s.handle)
	go s.keep(started.GetLease().AsDuration())
	if s.Desktop {
		if err := s.offerDisplay(ctx, started.GetDisplayCookie()); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (ss *Sessions) reserve(s *Session) error {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	switch {
	case s.Desktop && ss.hasDesktop:
		return fault.New(fault.SessionBusy, "the run has a desktop open already, and may have only one").WithHint("use that one, or close it first")
	case s.Desktop:
		ss.hasDesktop = true
	case ss.browsers == maxOpen:
		return fault.New(fault.LimitExceeded, "a run may have %d browsers open at once", maxOpen).WithHint("close each when it is done with")
	default:
		ss.browsers++
	}
	return nil
}

func (ss *Sessions) release(s *Session) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s.Desktop {
		ss.hasDesktop, ss.display = false, nil
	} else {
		ss.browsers--
	}
}

// place asks replica after replica. Each call goes to the next one that is not draining.
func (ss *Sessions) place(ctx context.Context, s *Session, start *computerv1.Start) (started *computerv1.Started, err error) {
	patient, stop := context.WithTimeout(ctx, ss.Patience)
	defer stop()
	_ = rpc.Retry(patient, func() error {
		if started, err = s.connect(ctx, start); fault.Is(err, fault.RateLimit) {
			return rpc.ErrDraining
		}
		return err
	})
	if fault.Is(err, fault.Unavailable) {
		// Not UNAVAILABLE, for which the whole run would be tried again.
		err = fault.New(fault.SessionLost, "no computer replica could be reached for %s: %s", ss.Patience, fault.From(err).Message).
			WithHint("check that the service is running")
	}
	return started, err
}

func (s *Session) connect(ctx context.Context, start *computerv1.Start) (_ *computerv1.Started, err error) {
	s.life, s.cut = context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, s.cut)()
	defer func() {
		if err != nil {
			s.cut()
		}
	}()
	stream, err := s.all.Client.OpenSession(s.life)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&computerv1.OpenSessionRequest{Kind: &computerv1.OpenSessionRequest_Start{Start: start}}) // Recv tells why it failed.
	first, err := stream.Recv()
	if err != nil {
		return nil, err
	} else if first.GetStarted().GetLease().AsDuration() <= 0 {
		return nil, errors.New("the computer service did not start the session")
	}
	s.tunnel = tunnel.New(tunnel.Stream{In: rpc.ChunkReader(stream.Recv), CloseSend: stream.CloseSend, Send: func(chunk []byte) error {
		return stream.Send(&computerv1.OpenSessionRequest{Kind: &computerv1.OpenSessionRequest_Chunk{Chunk: chunk}})
	}})
	return first.GetStarted(), nil
}

// Any reports whether a session is open.
func (ss *Sessions) Any() bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return len(ss.open) > 0
}

// Find returns a session that the program has not closed. It may have been lost.
func (ss *Sessions) Find(id string) (*Session, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s := ss.open[id]; s != nil {
		return s, nil
	}
	return nil, fault.New(fault.SessionClosed, "the session is closed, or is not one that this attempt opened").
		WithHint("open another; a session ends with its attempt, so it cannot come out of a step() or from another run")
}

// Close ends them all. No Open may be under way.
func (ss *Sessions) Close() {
	var closing sync.WaitGroup
	ss.mu.Lock()
	for _, s := range ss.open {
		closing.Go(s.Close)
	}
	ss.mu.Unlock()
	closing.Wait()
}
