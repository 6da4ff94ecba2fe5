package computer

import (
	"cmp"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
	"github.com/trestle-run/trestle/internal/platform/tunnel"
	"github.com/trestle-run/trestle/services/computer/internal/browser"
	"github.com/trestle-run/trestle/services/computer/internal/desktop"
)

// backEndTimeout keeps an outage of Redis or the runner from holding up a session.
const backEndTimeout = time.Second

var (
	errEnded  = fault.New(fault.SessionClosed, "the session is closed")
	errClosed = fault.New(fault.SessionClosed, "the session was closed from outside the run, by `trestle sessions close` or the API")
	errLapsed = fault.New(fault.SessionLost, "the session's lease lapsed, as its worker did not renew it").WithHint("open another")
	errDown   = fault.New(fault.SessionLost, "the computer replica that held the session has shut down").WithHint("open another")
)

type session struct {
	*Service
	machine *machine
	caller  access.Caller
	// key and holder are its lease.
	key, holder string
	tunnel      *tunnel.Tunnel
	expiry      *time.Timer
	commands    sync.Mutex
	ctx         context.Context
	end         context.CancelCauseFunc
	reaped      chan struct{}
}

// OpenSession implements the RPC.
func (s *Service) OpenSession(stream computerv1.ComputerService_OpenSessionServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	start := first.GetStart()
	if err := checkStart(start); err != nil {
		return err
	}
	if err := s.admit(); err != nil {
		return err
	}
	n := &session{Service: s, caller: access.From(stream.Context()), reaped: make(chan struct{})}
	defer n.reap()
	n.ctx, n.end = context.WithCancelCause(telemetry.Untraced(stream.Context()))
	defer n.end(errEnded)
	defer context.AfterFunc(s.life, func() { n.end(errDown) })()
	if n.machine, err = s.machines.take(n.ctx, start.GetKind()); err != nil {
		return err
	}
	started := &computerv1.Started{Id: n.register(start.GetKind()), Lease: durationpb.New(s.config.Lease)}
	if d, ok := n.machine.driver.(*desktop.Desktop); ok {
		started.DisplayCookie = d.Cookie
	}
	if err := stream.Send(&computerv1.OpenSessionResponse{Kind: &computerv1.OpenSessionResponse_Started{Started: started}}); err != nil {
		return err
	}
	n.tunnel = tunnel.New(tunnel.Stream{In: rpc.ChunkReader(stream.Recv), Send: func(chunk []byte) error {
		return stream.Send(&computerv1.OpenSessionResponse{Kind: &computerv1.OpenSessionResponse_Chunk{Chunk: chunk}})
	}})
	defer n.tunnel.Close()
	if b, ok := n.machine.driver.(*browser.Browser); ok {
		b.Begin(worker{n.tunnel}, start.GetWidth(), start.GetHeight())
	}
	n.expiry = time.AfterFunc(s.config.Lease, func() { n.end(errLapsed) })
	defer n.expiry.Stop()
	go n.tunnel.Serve(n.handle)
	select {
	case <-n.tunnel.Ended():
		return nil
	case <-n.machine.Gone():
		n.end(n.machine.crashed)
	case <-n.ctx.Done():
	}
	return context.Cause(n.ctx)
}

func (s *Service) admit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return rpc.ErrDraining
	} else if s.taken == s.config.MaxSessions {
		return fault.New(fault.RateLimit, "the computer service is full, with %d sessions on a replica", s.taken).
			WithHint("close sessions when they are done with, raise --max-sessions, or add replicas")
	}
	s.taken++
	s.open.Add(1)
	return nil
}

// register makes the session known, and returns its ID.
func (n *session) register(kind computerv1.SessionKind) string {
	info := &computerv1.Session{
		Id: rpc.NewID(), Kind: kind, RunId: n.caller.GetAttempt().GetRunId(), Workflow: n.caller.Grant.GetWorkflow(), CreateTime: timestamppb.Now(),
	}
	// Where a caller reached this replica, the others can too.
	if p, ok := peer.FromContext(n.ctx); ok && n.Dial != nil {
		info.Replica = p.LocalAddr.String()
	}
	n.key, n.holder = leaseKey(n.caller.GetOrgId(), info.GetId()), protojson.MarshalOptions{}.Format(info)
	n.mu.Lock()
	n.sessions[n.key] = n
	n.mu.Unlock()
	n.hold()
	return info.GetId()
}

func (n *session) hold() {
	ctx, cancel := context.WithTimeout(n.ctx, backEndTimeout)
	defer cancel()
	if _, err := n.Leases.Hold(ctx, n.key, n.holder, n.config.Lease); err != nil && n.ctx.Err() == nil {
		n.Log.WarnContext(ctx, "a session goes on without its lease, and cannot be listed", "error", err)
	}
}

func (n *session) renew() {
	n.expiry.Reset(n.config.Lease)
	n.hold()
	ctx, cancel := context.WithTimeout(n.ctx, backEndTimeout)
	defer cancel()
	attempt := n.caller.GetAttempt()
	_, err := n.attempts.GetGrant(ctx, &runnerv1.GetGrantRequest{OrgId: n.caller.GetOrgId(), RunId: attempt.GetRunId(), Attempt: attempt.GetNumber()})
	if fault.Is(err, fault.AttemptEnded) {
		n.end(fault.New(fault.SessionLost, "the session's attempt has ended"))
	}
}

func (n *session) reap() {
	if n.machine != nil {
		n.machine.discard()
		ctx, cancel := context.WithTimeout(context.Background(), backEndTimeout)
		defer cancel()
		_ = n.Leases.Release(ctx, n.key, n.holder) // It lapses anyway.
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.taken--
	delete(n.sessions, n.key)
	close(n.reaped)
	n.open.Done()
}

func (n *session) handle(req *computerv1.Request, body io.Reader) (resp *computerv1.Response, conn net.Conn, err error) {
	resp = new(computerv1.Response)
	b, isBrowser := n.machine.driver.(*browser.Browser)
	d, isDesktop := n.machine.driver.(*desktop.Desktop)
	if err := checkRequest(req, isDesktop); err != nil {
		return nil, nil, err
	}
	switch {
	case req.GetRenew() != nil:
		n.renew()
	case req.GetDisplay() != nil && isDesktop:
		conn, err = d.Dial()
	case req.GetUpload() != "" && isBrowser:
		resp.Text, err = b.Upload(req.GetUpload(), req.GetBodySize(), body)
	case req.GetLook() != nil && !req.GetByAgent() && isBrowser:
		resp.View, err = b.Tabs(n.ctx)
	default:
		n.commands.Lock()
		defer n.commands.Unlock()
		resp, err = n.machine.Do(n.ctx, req)
	}
	if err != nil {
		err = cmp.Or(context.Cause(n.ctx), err)
	}
	return resp, conn, err
}

// worker is a browser's way out.
type worker struct{ *tunnel.Tunnel }

func (w worker) Dial(ctx context.Context, address string) (net.Conn, error) {
	return w.Connect(ctx, &computerv1.Request{Kind: &computerv1.Request_Dial{Dial: address}})
}

func (w worker) Save(ctx context.Context, name string, size int64, body io.Reader) (string, error) {
	resp, err := w.Call(ctx, &computerv1.Request{Kind: &computerv1.Request_Download{Download: name}, BodySize: size}, body)
	return resp.GetText(), err
}
