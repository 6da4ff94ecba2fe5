package rpc

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"buf.build/go/protovalidate"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Admit decides whether a call may be served, and returns its context.
type Admit func(ctx context.Context, m Method) (context.Context, error)

// Server is a gRPC server on which no request reaches a handler before it is
// admitted and valid, and no unplanned error reaches a client.
type Server struct {
	*grpc.Server
	health   *health.Server
	admit    Admit
	log      *slog.Logger
	draining chan struct{}
	drain    func()

	// Workers have a pool of answers apart, so that callers who read slowly hold up no run.
	requests, answers, workerAnswers *BytePool
}

// NewServer returns a Server that reports itself healthy.
func NewServer(admit Admit, log *slog.Logger, options ...grpc.ServerOption) *Server {
	s := &Server{health: health.NewServer(), admit: admit, log: log, draining: make(chan struct{})}
	s.drain = sync.OnceFunc(func() { close(s.draining) })
	s.requests, s.answers, s.workerAnswers = NewMessagePool(), NewMessagePool(), NewMessagePool()
	s.Server = grpc.NewServer(append(options,
		grpc.MaxRecvMsgSize(MaxMessageBytes),
		grpc.ForceServerCodecV2(newServerCodec()),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.StatsHandler(codesOnly{otelgrpc.NewServerHandler(otelgrpc.WithFilter(notHealthCheck))}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 30 * time.Second}),
		grpc.UnaryInterceptor(s.unary),
		grpc.StreamInterceptor(s.stream),
	)...)
	grpc_health_v1.RegisterHealthServer(s, drainingHealth{s.health, s.draining})
	return s
}

// Drain turns new calls away to other replicas and waits for the open ones,
// which it cuts off after the timeout.
func (s *Server) Drain(timeout time.Duration) {
	s.health.Shutdown()
	s.drain()
	defer time.AfterFunc(timeout, s.Stop).Stop()
	s.GracefulStop()
}

type drainingKey struct{}

// Draining is closed when the server of ctx's call begins to shut down. A
// handler that is only waiting should then return ErrDraining.
func Draining(ctx context.Context) <-chan struct{} {
	draining, _ := ctx.Value(drainingKey{}).(chan struct{})
	return draining
}

// UntilDraining returns a context that also ends then, with ErrDraining as its cause.
func UntilDraining(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-Draining(ctx):
			cancel(ErrDraining)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// ErrDraining sends a caller to another replica.
var ErrDraining = fault.New(fault.Unavailable, "the server is shutting down").WithHint("try again")

func notHealthCheck(info *stats.RPCTagInfo) bool { return !isHealthCheck(info.FullMethodName) }

func isHealthCheck(path string) bool { return strings.HasPrefix(path, "/grpc.health.v1.Health/") }

// drainingHealth ends Watch streams on drain; they would hold it up for ever.
type drainingHealth struct {
	*health.Server
	draining chan struct{}
}

func (h drainingHealth) Watch(req *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	ctx, stop := UntilDraining(context.WithValue(stream.Context(), drainingKey{}, h.draining))
	defer stop()
	return h.Server.Watch(req, &grpc.GenericServerStream[grpc_health_v1.HealthCheckRequest, grpc_health_v1.HealthCheckResponse]{
		ServerStream: checkedStream{stream, ctx},
	})
}

func (s *Server) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (resp any, err error) {
	err = s.serve(ctx, info.FullMethod, func(ctx context.Context) error {
		if err := Validate(req.(proto.Message), ""); err != nil {
			return err
		}
		resp, err = handle(ctx, req)
		return err
	})
	return resp, err
}

func (s *Server) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return s.serve(stream.Context(), info.FullMethod, func(ctx context.Context) error {
		return handle(srv, checkedStream{stream, ctx})
	})
}

var errInternal = fault.New(fault.Internal, "the server failed unexpectedly").WithHint("its log has the cause")

func (s *Server) serve(ctx context.Context, path string, handle func(context.Context) error) (err error) {
	if isHealthCheck(path) {
		return handle(ctx)
	}
	defer func() {
		if r := recover(); r != nil {
			s.log.ErrorContext(ctx, "handler panicked", "method", path, "panic", r, "stack", string(debug.Stack()))
			err = errInternal
		}
	}()
	m, _ := FindMethod(path)
	admitted, err := s.admit(context.WithValue(ctx, drainingKey{}, s.draining), m)
	if err == nil {
		err = handle(admitted)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	if planned, ok := errors.AsType[*fault.Error](err); ok {
		if planned.Code == fault.Unavailable && planned != ErrDraining && !IsNoRoom(planned) {
			s.log.WarnContext(ctx, "a back end is unavailable", "method", path, "error", err)
		}
		return planned
	}
	if _, relayed := status.FromError(err); relayed {
		return fault.From(err)
	}
	s.log.ErrorContext(ctx, "call failed", "method", path, "error", err)
	return errInternal
}

type checkedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s checkedStream) Context() context.Context { return s.ctx }

func (s checkedStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil {
		return err
	}
	return Validate(m.(proto.Message), "")
}

// Validate returns a VALIDATION error for the first ten field rules that a message breaks.
// It leaves prefix off their paths.
func Validate(message proto.Message, prefix string) error {
	err := protovalidate.Validate(message)
	invalid, ok := errors.AsType[*protovalidate.ValidationError](err)
	if !ok {
		return err
	}
	var problems []string
	for _, v := range invalid.Violations[:min(len(invalid.Violations), 10)] {
		field := strings.TrimPrefix(protovalidate.FieldPathString(v.Proto.GetField()), prefix)
		problems = append(problems, field+": "+v.Proto.GetMessage())
	}
	return fault.New(fault.Validation, "%s", strings.Join(problems, "; "))
}
