package rpc_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

var someDigest = "sha256:" + strings.Repeat("0", 64)

// objects counts the large messages that it has in memory. A caller's token is its org.
type objects struct {
	artifactv1.UnimplementedSnapshotServiceServer
	loaded atomic.Int32
	stored chan struct{}
}

func (o *objects) PutPack(context.Context, *artifactv1.PutPackRequest) (*artifactv1.PutPackResponse, error) {
	o.loaded.Add(1)
	<-o.stored
	return &artifactv1.PutPackResponse{}, nil
}

func (o *objects) GetObject(ctx context.Context, _ *artifactv1.GetObjectRequest) (*artifactv1.GetObjectResponse, error) {
	if err := rpc.ReserveAnswer(ctx, rpc.Token(ctx), 24<<20); err != nil {
		return nil, err
	}
	o.loaded.Add(1)
	return &artifactv1.GetObjectResponse{Data: make([]byte, 1<<20)}, nil
}

func serveObjects(t *testing.T) (*objects, *rpc.Pipe) {
	o, server := &objects{stored: make(chan struct{})}, rpc.NewServer(admitAll, slog.New(slog.DiscardHandler))
	artifactv1.RegisterSnapshotServiceServer(server, o)
	pipe, err := rpc.NewPipe(rpc.Worker)
	must(t, err)
	pipe.Attach(server)
	t.Cleanup(func() {
		_ = pipe.Close()
		server.Stop()
	})
	return o, pipe
}

func (o *objects) want(t *testing.T, when string, loaded int32) {
	t.Helper()
	synctest.Wait()
	if got := o.loaded.Load(); got != loaded {
		t.Errorf("%s, %d messages have been loaded, want %d", when, got, loaded)
	}
}

func TestLargeRequestsTakeTurnsAndSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, pipe := serveObjects(t)
		var calls sync.WaitGroup
		put := func(data []byte) {
			calls.Go(func() {
				if _, err := artifactv1.NewSnapshotServiceClient(pipe).PutPack(t.Context(), &artifactv1.PutPackRequest{Digest: someDigest, Data: data}); err != nil {
					t.Error(err)
				}
			})
		}
		large := make([]byte, 7<<20)
		for range 6 {
			put(large)
		}
		o.want(t, "of six large requests", 4)
		put([]byte("small"))
		o.want(t, "with a small one", 5)
		close(o.stored)
		calls.Wait()
		o.want(t, "at the end", 7)
	})
}

func TestAnAnswerKeepsItsRoomUntilItIsReadOrAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, pipe := serveObjects(t)
		ask := func(org string) (grpc.ClientStream, context.CancelFunc) {
			ctx, cancel := context.WithCancel(rpc.WithToken(t.Context(), org))
			stream, err := pipe.NewStream(ctx, &grpc.StreamDesc{}, artifactv1.SnapshotService_GetObject_FullMethodName)
			must(t, err)
			must(t, stream.SendMsg(&artifactv1.GetObjectRequest{Digest: someDigest}))
			synctest.Wait()
			return stream, cancel
		}
		first, _ := ask("a")
		_, abandon := ask("a")
		ask("a")
		o.want(t, "while the first is unread", 1)
		ask("b")
		o.want(t, "with another org's", 2)
		header, err := first.Header()
		must(t, err)
		if size := rpc.AnswerSize(header); size != 1<<20+4 {
			t.Errorf("the header states %d bytes", size)
		}
		must(t, first.RecvMsg(&artifactv1.GetObjectResponse{}))
		o.want(t, "once the first is read", 3)
		abandon()
		o.want(t, "once the second is abandoned", 4)
	})
}
