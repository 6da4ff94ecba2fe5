package screens

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/platform/tunnel"
)

// closeTimeout bounds the wait for a replica to say that it has cleaned up.
const closeTimeout = 10 * time.Second

var errClosed = fault.New(fault.SessionClosed, "the session is closed").WithHint("open another")

// Session is a browser or a desktop. It is safe for concurrent use.
type Session struct {
	ID      string
	Desktop bool

	all    *Sessions
	tunnel *tunnel.Tunnel
	// life is the stream's, and cut ends it.
	life context.Context
	cut  context.CancelFunc
	// over is closed once the stream has ended, and the session no longer counts as open.
	over           chan struct{}
	closed, driven atomic.Bool
	// saving is held for reading by each download that is being written.
	saving sync.RWMutex
	addresses
}

// keep renews the lease for as long as the stream lasts.
func (s *Session) keep(lease time.Duration) {
	defer close(s.over)
	defer s.all.release(s)
	defer s.cut()
	renewals := time.NewTicker(lease / 3)
	defer renewals.Stop()
	for {
		select {
		case <-s.tunnel.Ended():
			return
		case <-renewals.C:
			_, _ = s.tunnel.Call(s.life, &computerv1.Request{Kind: &computerv1.Request_Renew{Renew: &computerv1.Nothing{}}}, nil)
		}
	}
}

// Do has the session carry out a command, with the body that it announces.
func (s *Session) Do(ctx context.Context, req *computerv1.Request, body io.Reader) (*computerv1.Response, error) {
	resp, err := s.tunnel.Call(ctx, req, body)
	if !errors.Is(err, tunnel.ErrBroken) {
		return resp, err
	}
	s.end()
	return nil, s.Err()
}

// Err says why the session cannot be used, or is nil.
func (s *Session) Err() error {
	if s.closed.Load() {
		return errClosed
	}
	select {
	case <-s.over:
	default:
		return nil
	}
	if err := s.tunnel.Err(); fault.Is(err, fault.SessionClosed) || fault.Is(err, fault.SessionLost) {
		return fault.From(err)
	}
	return fault.New(fault.SessionLost, "the session is lost: the computer replica that held it, or the way there, has gone").
		WithHint("open another, which will be on a replica that is up")
}

// Drive gives the session to one agent, until that calls what it returns.
func (s *Session) Drive() (release func(), err error) {
	if err := s.Err(); err != nil {
		return nil, err
	}
	if s.driven.Swap(true) {
		return nil, fault.New(fault.SessionBusy, "another agent is driving the session").
			WithHint("wait for it to finish, or open a browser for each agent that works in parallel")
	}
	return func() { s.driven.Store(false) }, nil
}

// NextPicture numbers the screenshots of all the attempt's sessions.
func (s *Session) NextPicture() int32 { return s.all.pictures.Add(1) }

// Close returns once the replica has cleaned up, and no download is being written.
func (s *Session) Close() {
	s.closed.Store(true)
	s.end()
	s.saving.Lock()
	defer s.saving.Unlock()
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	delete(s.all.open, s.ID)
}

func (s *Session) end() {
	defer time.AfterFunc(closeTimeout, s.cut).Stop()
	s.tunnel.Close()
	<-s.over
}

func (s *Session) handle(req *computerv1.Request, body io.Reader) (resp *computerv1.Response, conn net.Conn, err error) {
	defer panics.Catch(s.life, &err)
	resp = new(computerv1.Response)
	switch kind := req.GetKind().(type) {
	case *computerv1.Request_Dial:
		conn, err = s.dial(kind.Dial)
	case *computerv1.Request_Download:
		resp.Text, err = s.save(kind.Download, req.GetBodySize(), body)
	default:
		err = fault.New(fault.Unsupported, "this worker does not know that request").WithHint("upgrade the worker")
	}
	return resp, conn, err
}
