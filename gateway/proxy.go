package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/descriptorpb"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// proxy carries one method to its service.
type proxy struct {
	rpc.Method
	service  grpc.ClientConnInterface
	draining context.Context
}

var asFrames = grpc.ForceCodec(binaryCodec{})

const smallRequest = 4 << 20

// readLimit is small unless the method carries a run's own data.
func (p proxy) readLimit() int {
	switch p.Path {
	case runnerv1.RunService_StartRun_FullMethodName, runnerv1.AttemptService_Report_FullMethodName,
		runnerv1.ChildService_StartChild_FullMethodName, agentloopv1.AgentService_RunAgent_FullMethodName,
		artifactv1.SnapshotService_PutPack_FullMethodName, artifactv1.SnapshotService_PutManifest_FullMethodName:
		return rpc.MaxMessageBytes
	}
	return smallRequest
}

func (p proxy) handler() http.Handler {
	limit := p.readLimit()
	if p.IsStreamingClient() { // Only each message has a limit, and stream sees the failure.
		return p.connectHandler(connect.WithReadMaxBytes(limit))
	}
	return limitBody(limit, p.connectHandler(limitGzip(limit)))
}

func (p proxy) connectHandler(limit connect.HandlerOption) http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithCodec(binaryCodec{}),
		connect.WithCodec(jsonCodec{"json", p.MethodDescriptor}),
		connect.WithCodec(jsonCodec{"json; charset=utf-8", p.MethodDescriptor}),
		limit,
		connect.WithCompressMinBytes(4<<10))
	switch {
	case p.IsStreamingClient() && p.IsStreamingServer():
		return connect.NewBidiStreamHandler(p.Path, func(ctx context.Context, s *connect.BidiStream[frame, frame]) error {
			return p.stream(ctx, s.Receive, s.Send)
		}, options)
	case p.IsStreamingClient():
		return connect.NewClientStreamHandlerSimple(p.Path, func(ctx context.Context, s *connect.ClientStream[frame]) (reply *frame, err error) {
			receive := func() (*frame, error) {
				f := new(frame)
				return f, s.Conn().Receive(f)
			}
			err = p.stream(ctx, receive, func(f *frame) error { reply = f; return nil })
			return reply, err
		}, options)
	case p.IsStreamingServer():
		return connect.NewServerStreamHandlerSimple(p.Path, func(ctx context.Context, req *frame, s *connect.ServerStream[frame]) error {
			return p.stream(ctx, func() (f *frame, err error) {
				if f, req = req, nil; f == nil {
					return nil, io.EOF
				}
				return f, nil
			}, s.Send)
		}, options)
	}
	return connect.NewUnaryHandlerSimple(p.Path, p.unary, options)
}

// watch returns a context for one call. If the call only reads or waits, a
// drain ends it, since the client can simply ask elsewhere.
func (p proxy) watch(ctx context.Context) (context.Context, context.CancelCauseFunc, func(error) error) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := func() bool { return false }
	level := p.Options().(*descriptorpb.MethodOptions).GetIdempotencyLevel()
	if level == descriptorpb.MethodOptions_NO_SIDE_EFFECTS || p.Path == runnerv1.WorkerService_Claim_FullMethodName {
		stop = context.AfterFunc(p.draining, func() { cancel(rpc.ErrDraining) })
	}
	return ctx, cancel, func(err error) error {
		if cause := context.Cause(ctx); err != nil && cause != nil && !errors.Is(cause, ctx.Err()) {
			err = cause
		}
		stop()
		cancel(nil)
		return public(err)
	}
}

func (p proxy) unary(ctx context.Context, req *frame) (*frame, error) {
	ctx, _, finish := p.watch(ctx)
	reply := new(frame)
	call := func() error { return p.service.Invoke(ctx, p.Path, req, reply, asFrames) }
	if p.Path == runnerv1.RunService_StartRun_FullMethodName {
		return reply, finish(p.start(ctx, req, call))
	}
	return reply, finish(call())
}

func (p proxy) stream(ctx context.Context, receive func() (*frame, error), send func(*frame) error) error {
	ctx, cancel, finish := p.watch(ctx)
	inner, err := p.service.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, p.Path, asFrames)
	if err != nil {
		return finish(err)
	}
	go func() {
		for {
			f, err := receive()
			if errors.Is(err, io.EOF) {
				_ = inner.CloseSend()
				return
			} else if err != nil {
				cancel(err) // The service must not take half an upload for a whole one.
				return
			} else if inner.SendMsg(f) != nil {
				return // RecvMsg has the reason.
			}
		}
	}()
	for {
		f := new(frame)
		if err := inner.RecvMsg(f); errors.Is(err, io.EOF) {
			return finish(nil)
		} else if err != nil {
			return finish(err)
		} else if err := send(f); err != nil {
			return finish(err)
		}
	}
}
