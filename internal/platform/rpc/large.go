package rpc

import (
	"context"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// A large message takes room in a pool before it is read or loaded, so memory does
// not grow with the number of calls. Its sender states its size in a header, and
// flow control keeps it with the sender until the receiver has room.
//
// A call takes room in one order: for its request in the gateway, for its request
// in the service, for its answer in the service, and for its answer in the gateway.
// Each is a pool of its own, so no two calls can wait for each other. A service's
// room for its own work comes before that for its answer, and a service that passes
// on another's answer takes its room after that one has.

// LargeBytes is the size above which a message needs room.
const LargeBytes = 256 << 10

const (
	// A message is copied several times on its way, so a full pool takes several times this.
	poolBytes  = 64 << 20
	shareBytes = poolBytes / 2

	sizeHeader = "trestle-message-bytes"

	// A stream's window is what its receiver buffers while it waits for room. gRPC
	// would let it grow to 16 MiB. It opens further for a message that is being read.
	streamWindow     = LargeBytes
	connectionWindow = 16 << 20
)

// A sender that holds room must keep its bytes moving, or others would wait for ever.
const (
	StallTime   = 10 * time.Second
	SlowestRate = 128 << 10 // Bytes a second.
)

// TimeToSend is the longest that such a sender may take over a message.
func TimeToSend(bytes int64) time.Duration {
	return StallTime + time.Duration(bytes)*time.Second/SlowestRate
}

const noRoomMessage = "too many large requests are in progress"

// NoRoom refuses a large request before it has been read.
func NoRoom(code string) *fault.Error {
	return fault.New(code, noRoomMessage).WithHint("send it again in a moment")
}

// IsNoRoom tells that refusal from others with its code, such as a full queue.
func IsNoRoom(err error) bool { return err != nil && fault.From(err).Message == noRoomMessage }

// NewMessagePool returns a pool for large messages, of which one holder may take half.
func NewMessagePool() *BytePool { return NewBytePool(shareBytes, poolBytes) }

// ForWorkers reports whether workers call m.
func (m Method) ForWorkers() bool { return m.Access.GetRun() || m.Access.GetWorker() }

// HasLargeRequest reports whether the method at path is unary, and its request
// carries a run's own data.
func HasLargeRequest(path string) bool {
	switch path {
	case runnerv1.RunService_StartRun_FullMethodName, runnerv1.AttemptService_Report_FullMethodName,
		runnerv1.ChildService_StartChild_FullMethodName, runnerv1.EvaluationService_StartCase_FullMethodName,
		artifactv1.SnapshotService_PutPack_FullMethodName, artifactv1.SnapshotService_PutManifest_FullMethodName:
		return true
	}
	return false
}

// HasLargeAnswer reports whether an answer of the method at path may carry a run's
// own data. Such a method's handler calls ReserveAnswer. A stream has only one
// header, so it announces each large message by sending an empty one before it.
func HasLargeAnswer(path string) bool {
	switch path {
	case runnerv1.RunService_StartRun_FullMethodName, runnerv1.RunService_GetRun_FullMethodName,
		runnerv1.RunService_StreamEvents_FullMethodName, runnerv1.RunService_ListRuns_FullMethodName,
		runnerv1.StartableService_ListStartable_FullMethodName,
		runnerv1.GateService_ListGates_FullMethodName, runnerv1.SessionService_GetSession_FullMethodName,
		runnerv1.RunService_RetryRun_FullMethodName, runnerv1.SessionService_SendMessage_FullMethodName,
		runnerv1.RunService_ReplayRun_FullMethodName, runnerv1.JournalService_ReadRecordedEnd_FullMethodName,
		runnerv1.WorkerService_Claim_FullMethodName, runnerv1.ChildService_AwaitChild_FullMethodName,
		runnerv1.JournalService_ReadJournal_FullMethodName, artifactv1.SnapshotService_GetObject_FullMethodName,
		runnerv1.TranscriptService_GetTranscript_FullMethodName, runnerv1.TranscriptService_GetModelRequest_FullMethodName,
		runnerv1.DeliveryService_ListDeliveries_FullMethodName, runnerv1.DeliveryService_GetDelivery_FullMethodName,
		runnerv1.DeliveryService_Redeliver_FullMethodName, runnerv1.ForkService_ForkRun_FullMethodName,
		runnerv1.EvaluationService_StartCase_FullMethodName, runnerv1.SessionService_ListTurns_FullMethodName,
		runnerv1.WorkspaceService_DiffWorkspace_FullMethodName, artifactv1.SnapshotService_DiffSnapshots_FullMethodName:
		return true
	}
	return false
}

// WithRequestSize states the size of a request that is already encoded. A client
// of this package does so by itself for any other.
func WithRequestSize(ctx context.Context, size int) context.Context {
	if size <= LargeBytes {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, sizeHeader, strconv.Itoa(size))
}

func stateRequestSize(ctx context.Context, path string, req, reply any, cc *grpc.ClientConn,
	invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	if message, ok := req.(proto.Message); ok && HasLargeRequest(path) {
		ctx = WithRequestSize(ctx, proto.Size(message))
	}
	return invoke(ctx, path, req, reply, cc, opts...)
}

// InvokeWithRoom makes a unary call for which HasLargeAnswer holds. It reads the answer
// only once reserve, which is given what AnswerSize returns, has found room for it.
func InvokeWithRoom(ctx context.Context, conn grpc.ClientConnInterface, path string, req, reply any,
	reserve func(ctx context.Context, size int64) error, opts ...grpc.CallOption,
) error {
	// Only a stream shows the header before the answer, and a stream has no default deadline.
	m, _ := FindMethod(path)
	var cancel context.CancelFunc
	if _, set := ctx.Deadline(); set || m.Waits() {
		ctx, cancel = context.WithCancel(ctx)
	} else {
		ctx, cancel = context.WithTimeout(ctx, DefaultDeadline)
	}
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{}, path, opts...)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(req); err != nil {
		return err
	}
	header, _ := stream.Header() // RecvMsg has any failure.
	if err := reserve(ctx, AnswerSize(header)); err != nil {
		return status.FromContextError(err).Err()
	}
	return stream.RecvMsg(reply)
}

// AnswerSize returns the size that an answer's header states, or 0 for a small one.
func AnswerSize(header metadata.MD) int64 { return statedSize(header[sizeHeader]) }

func statedSize(values []string) int64 {
	if len(values) == 0 {
		return 0
	}
	size, _ := strconv.ParseInt(values[0], 10, 64) // Only parts of Trestle can send the header.
	return max(size, 0)
}
