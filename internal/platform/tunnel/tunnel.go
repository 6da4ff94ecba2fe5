// Package tunnel carries a session's commands, files and connections, in both
// directions, over its one gRPC stream. Each has a window of its own, so a slow
// download holds up no click.
package tunnel

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"time"

	"buf.build/go/protovalidate"
	"github.com/hashicorp/yamux"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	// MaxFileBytes is the size of the largest download or upload.
	MaxFileBytes = 512 << 20
	maxStreams   = 1024
)

// ErrBroken means that the other side did not answer. Err may come to say why.
var ErrBroken = errors.New("the session's tunnel broke")

// Tunnel is one end. It is safe for concurrent use.
type Tunnel struct {
	mux   *yamux.Session
	ended chan struct{}
	err   error
}

// Stream is the gRPC stream under a tunnel.
type Stream struct {
	In   io.Reader
	Send func(chunk []byte) error
	// CloseSend is set by the gRPC client, and only by it.
	CloseSend func() error
}

// New takes over a stream.
func New(s Stream) *Tunnel {
	// Closing yamux waits for its reads and writes, which gRPC's cannot be made to end.
	near, far := net.Pipe()
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.LogOutput, config.AcceptBacklog = false, io.Discard, maxStreams
	config.ConnectionWriteTimeout, config.MaxStreamWindowSize = time.Minute, 1<<20
	side := yamux.Server
	if s.CloseSend != nil {
		side = yamux.Client
	}
	t := &Tunnel{ended: make(chan struct{})}
	t.mux, _ = side(near, config) // Fails only for a bad config.
	go func() {
		_, _ = io.Copy(far, s.In)
		_, t.err = io.Copy(io.Discard, s.In) // If we closed first, the stream's end is still to come.
		close(t.ended)
		far.Close()
	}()
	go func() {
		_ = rpc.SendChunks(far, s.Send) // Receiving tells why it failed.
		if far.Close(); s.CloseSend != nil {
			_ = s.CloseSend()
		}
	}()
	return t
}

// Ended is closed when the other side has ended the gRPC stream.
func (t *Tunnel) Ended() <-chan struct{} { return t.ended }

// Err is the stream's error, once it has Ended; nil for a clean end.
func (t *Tunnel) Err() error { return t.err }

// Close breaks all that is open in the tunnel.
func (t *Tunnel) Close() { _ = t.mux.Close() }

// Call sends a request, with req.BodySize bytes of body if that is not nil.
func (t *Tunnel) Call(ctx context.Context, req *computerv1.Request, body io.Reader) (*computerv1.Response, error) {
	conn, resp, err := t.ask(ctx, req, body)
	if err == nil {
		conn.Close()
	}
	return resp, err
}

// Connect sends a request that is answered with a connection.
func (t *Tunnel) Connect(ctx context.Context, req *computerv1.Request) (net.Conn, error) {
	conn, _, err := t.ask(ctx, req, nil)
	return conn, err
}

func (t *Tunnel) ask(ctx context.Context, req *computerv1.Request, body io.Reader) (_ net.Conn, _ *computerv1.Response, err error) {
	if err := protovalidate.Validate(req); err != nil {
		return nil, nil, fault.New(fault.Validation, "%v", err)
	}
	opened, err := t.mux.Open()
	if err != nil {
		return nil, nil, ErrBroken
	}
	conn, resp := channel{opened}, new(computerv1.Response)
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err = protodelim.MarshalTo(conn, req); err == nil {
		if body != nil {
			// Alongside the read, as a refusal comes before the body has been taken.
			go func() {
				_, _ = io.CopyN(conn, body, req.GetBodySize()) // The other side notices a short one.
				_ = opened.Close()
			}()
		}
		err = conn.read(resp)
	}
	switch {
	case err != nil:
		err = cmp.Or(context.Cause(ctx), ErrBroken)
	case resp.GetError() != nil:
		err = fault.FromProto(resp.GetError())
	default:
		return conn, resp, nil
	}
	conn.Close()
	return nil, nil, err
}

// Handler answers a request. A connection that it returns is joined to the caller's.
type Handler func(req *computerv1.Request, body io.Reader) (*computerv1.Response, net.Conn, error)

// Serve answers requests until the tunnel breaks or is closed. Handlers may outlast it.
func (t *Tunnel) Serve(handle Handler) {
	for {
		accepted, err := t.mux.Accept()
		if err != nil {
			return
		}
		go t.answer(channel{accepted}, handle)
	}
}

func (t *Tunnel) answer(conn channel, handle Handler) {
	defer conn.Close()
	req := new(computerv1.Request)
	var resp *computerv1.Response
	var joined net.Conn
	err := conn.read(req)
	if err == nil {
		err = protovalidate.Validate(req)
	}
	switch {
	case err != nil:
		err = fault.New(fault.Validation, "%v", err)
	case t.mux.NumStreams() > maxStreams:
		err = fault.New(fault.LimitExceeded, "a session may have %d calls and connections open at once", maxStreams)
	case req.GetBodySize() > MaxFileBytes:
		err = fault.New(fault.LimitExceeded, "the file is over the limit of %d MiB", MaxFileBytes>>20)
	default:
		resp, joined, err = handle(req, io.LimitReader(conn, req.GetBodySize()))
	}
	if err != nil {
		resp = &computerv1.Response{Error: fault.From(err).Proto()}
	}
	_, _ = protodelim.MarshalTo(conn, resp) // The caller notices.
	if joined != nil {
		Join(conn, joined)
	}
}

// Join copies between two connections until either ends, and closes both.
func Join(a, b net.Conn) {
	pour := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
		from.Close()
	}
	go pour(a, b)
	pour(b, a)
}

// channel is a yamux stream whose Close also ends its reads.
type channel struct{ net.Conn }

func (c channel) Close() error {
	_ = c.SetReadDeadline(time.Unix(1, 0))
	return c.Conn.Close()
}

// ReadByte is unbuffered, so that what follows a message stays in the stream.
func (c channel) ReadByte() (byte, error) {
	var one [1]byte
	_, err := io.ReadFull(c, one[:])
	return one[0], err
}

func (c channel) read(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: rpc.MaxMessageBytes}.UnmarshalFrom(c, m)
}
