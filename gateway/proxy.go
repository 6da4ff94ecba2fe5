package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/descriptorpb"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// proxy carries one method to its service.
type proxy struct {
	rpc.Method
	service  grpc.ClientConnInterface
	draining context.Context
	pools    *pools
}

var asFrames = grpc.ForceCodecV2(innerCodec{})

const smallRequest = 4 << 20

// readLimit is small unless the method carries a run's own data.
func (p proxy) readLimit() int {
	if rpc.HasLargeRequest(p.Path) || p.Path == agentloopv1.AgentService_RunAgent_FullMethodName {
		return rpc.MaxMessageBytes
	}
	return smallRequest
}

func (p proxy) handler() http.Handler {
	limit := p.readLimit()
	if p.IsStreamingClient() { // Only each message has a limit, and stream sees the failure.
		handler := p.connectHandler(connect.WithReadMaxBytes(limit))
		if limit > smallRequest {
			return p.withLargeStream(handler)
		}
		return handler
	}
	return limitBody(limit, p.withRoom(p.connectHandler(limitGzip(limit))))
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
	room, send := roomOf(ctx), p.call
	if p.Path == runnerv1.RunService_StartRun_FullMethodName || room.holdsRequest() && p.Waits() {
		send = p.start
	}
	reply, err := send(ctx, req)
	*req = nil // Connect would keep it while the client reads the answer.
	room.releaseRequest()
	return reply, finish(err)
}

// call makes one unary call. It reads a large answer only once there is room for it.
func (p proxy) call(ctx context.Context, req *frame) (*frame, error) {
	ctx, reply := rpc.WithRequestSize(ctx, len(*req)), new(frame)
	if !rpc.HasLargeAnswer(p.Path) {
		return reply, p.service.Invoke(ctx, p.Path, req, reply, asFrames)
	}
	return reply, rpc.InvokeWithRoom(ctx, p.service, p.Path, req, reply, roomOf(ctx).reserveAnswer, asFrames)
}

func (p proxy) stream(ctx context.Context, receive func() (*frame, error), send func(*frame) error) error {
	ctx, cancel, finish := p.watch(ctx)
	inner, err := p.service.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, p.Path, asFrames)
	if err != nil {
		return finish(err)
	}
	room := roomOf(ctx)
	// No stream's only request needs to be large, and it would keep its room for as long as the stream lasts.
	if room.holdsRequest() {
		return finish(errTooLarge(rpc.LargeBytes))
	}
	go func() {
		for forward(ctx, receive, inner, cancel) {
		}
	}()
	for {
		f := new(frame)
		if err := inner.RecvMsg(f); errors.Is(err, io.EOF) {
			return finish(nil)
		} else if err != nil {
			return finish(err)
		}
		if len(*f) == 0 && rpc.HasLargeAnswer(p.Path) { // The next message is large.
			if err := room.reserveAnswer(ctx, rpc.MaxMessageBytes); err != nil {
				return finish(status.FromContextError(err).Err())
			}
			continue
		}
		if err := send(f); err != nil {
			return finish(err)
		}
		room.releaseAnswer()
	}
}

// forward passes on the client's next message, and reports whether more may follow.
func forward(ctx context.Context, receive func() (*frame, error), inner grpc.ClientStream, cancel func(error)) bool {
	release, err := largeStreamOf(ctx).admit(ctx, cancel)
	if err != nil {
		cancel(err)
		return false
	}
	defer release()
	f, err := receive()
	if errors.Is(err, io.EOF) {
		_ = inner.CloseSend()
		return false
	} else if err != nil {
		cancel(err) // The service must not take half an upload for a whole one.
		return false
	}
	return inner.SendMsg(f) == nil // RecvMsg has the reason.
}
