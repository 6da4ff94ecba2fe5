package rpc

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

// RegisterService is grpc.Server's, and makes large messages wait for room. An
// interceptor could not: it sees a request only once that has been read.
func (s *Server) RegisterService(service *grpc.ServiceDesc, implementation any) {
	bounded := *service
	bounded.Methods = slices.Clone(service.Methods)
	for i, method := range bounded.Methods {
		m, _ := FindMethod("/" + service.ServiceName + "/" + method.MethodName)
		if HasLargeAnswer(m.Path) {
			bounded.Methods[i].Handler = s.withAnswerRoom(m, bounded.Methods[i].Handler)
		}
		if HasLargeRequest(m.Path) {
			bounded.Methods[i].Handler = s.withRequestRoom(bounded.Methods[i].Handler)
		}
	}
	bounded.Streams = slices.Clone(service.Streams)
	for i, stream := range bounded.Streams {
		if HasLargeAnswer("/" + service.ServiceName + "/" + stream.StreamName) {
			bounded.Streams[i].Handler = s.withStreamRoom(stream.Handler)
		}
	}
	s.Server.RegisterService(&bounded, implementation)
}

func (s *Server) withRequestRoom(handle grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		if size := statedSize(metadata.ValueFromIncomingContext(ctx, sizeHeader)); size > 0 {
			room := s.requests.Reservation(Token(ctx))
			defer room.Release()
			if !room.Add(ctx, size) {
				return nil, status.FromContextError(ctx.Err()).Err()
			}
		}
		return handle(service, ctx, decode, intercept)
	}
}

// answerRoom is the room that one call holds for its answer.
type answerRoom struct {
	pool *BytePool
	held *Reservation
}

type answerRoomKey struct{}

// ReserveAnswer waits until the call being served may load size bytes of an org's
// data, in place of any that it loaded before. The room is held until the answer
// has been sent. Outside a method for which HasLargeAnswer holds, it does nothing.
// The caller must hold no lock and no database connection.
func ReserveAnswer(ctx context.Context, org string, size int64) error {
	room, ok := ctx.Value(answerRoomKey{}).(*answerRoom)
	if !ok || size <= LargeBytes {
		return nil
	}
	room.held.Release()
	room.held = room.pool.Reservation(org)
	if !room.held.Add(ctx, size) {
		return ctx.Err()
	}
	return nil
}

// ReleaseAnswer gives that room back, as a handler must before a long wait.
func ReleaseAnswer(ctx context.Context) {
	if room, ok := ctx.Value(answerRoomKey{}).(*answerRoom); ok {
		room.held.Release()
		room.held = nil
	}
}

func (s *Server) withAnswerRoom(m Method, handle grpc.MethodHandler) grpc.MethodHandler {
	pool := s.answers
	if m.ForWorkers() {
		pool = s.workerAnswers
	}
	return func(service any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		room := &answerRoom{pool: pool}
		answer, err := handle(service, context.WithValue(ctx, answerRoomKey{}, room), decode, intercept)
		if err != nil || room.held == nil {
			room.held.Release()
			return answer, err
		}
		message := answer.(proto.Message)
		_ = grpc.SetHeader(ctx, metadata.Pairs(sizeHeader, strconv.Itoa(proto.Size(message)))) // Fails only if the client has gone.
		return newHeldAnswer(message, room.held), nil
	}
}

func (s *Server) withStreamRoom(handle grpc.StreamHandler) grpc.StreamHandler {
	return func(service any, stream grpc.ServerStream) error {
		room := &answerRoom{pool: s.answers}
		ctx := context.WithValue(stream.Context(), answerRoomKey{}, room)
		defer ReleaseAnswer(ctx)
		return handle(service, roomyStream{stream, ctx, room})
	}
}

// roomyStream hands the room that its handler has reserved to the next message.
type roomyStream struct {
	grpc.ServerStream
	ctx  context.Context
	room *answerRoom
}

func (s roomyStream) Context() context.Context { return s.ctx }

func (s roomyStream) SendMsg(m any) error {
	if s.room.held == nil {
		return s.ServerStream.SendMsg(m)
	}
	if err := s.ServerStream.SendMsg(&emptypb.Empty{}); err != nil {
		return err
	}
	answer := newHeldAnswer(m.(proto.Message), s.room.held)
	s.room.held = nil
	return s.ServerStream.SendMsg(answer)
}

// heldAnswer keeps its room until gRPC has sent the last byte, which may be long
// after the handler returned. It learns of that by being its buffer's pool.
type heldAnswer struct {
	mem.NopBufferPool
	message proto.Message
	release func()
}

func newHeldAnswer(message proto.Message, room *Reservation) *heldAnswer {
	release := sync.OnceFunc(room.Release)
	time.AfterFunc(DefaultDeadline, release) // gRPC does not return the buffers of a connection that breaks.
	return &heldAnswer{message: message, release: release}
}

func (a *heldAnswer) Put(*[]byte) { a.release() }

// serverCodec is gRPC's own, and also encodes a heldAnswer.
type serverCodec struct{ encoding.CodecV2 }

func newServerCodec() serverCodec { return serverCodec{encoding.GetCodecV2(protocodec.Name)} }

func (c serverCodec) Marshal(v any) (mem.BufferSlice, error) {
	answer, ok := v.(*heldAnswer)
	if !ok {
		return c.CodecV2.Marshal(v)
	}
	data, err := proto.Marshal(answer.message)
	answer.message = nil // The buffer keeps its pool alive.
	if err != nil || mem.IsBelowBufferPoolingThreshold(cap(data)) {
		answer.release()
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	return mem.BufferSlice{mem.NewBuffer(&data, answer)}, nil
}
