package gateway

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"connectrpc.com/connect"
)

func TestSentChunksAreNotKept(t *testing.T) {
	const chunks, chunkBytes = 128, 256 << 10
	handler := connect.NewServerStreamHandlerSimple("/a/b", func(_ context.Context, _ *frame, stream *connect.ServerStream[frame]) error {
		for range chunks {
			if err := stream.Send(new(make(frame, chunkBytes))); err != nil {
				return err
			}
		}
		return nil
	}, connect.WithCodec(binaryCodec{}))
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/a/b", strings.NewReader("\x00\x00\x00\x00\x00"))
	request.Header.Set("Content-Type", "application/connect+proto")

	// What a sync.Pool holds outlives one collection, so there must be only one.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	live := func() int64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	runtime.GC()
	before := live()
	client := &countingClient{ResponseRecorder: httptest.NewRecorder()}
	handler.ServeHTTP(client, request)
	if kept := live() - before; kept > chunks*chunkBytes/2 || client.received < chunks*chunkBytes {
		t.Errorf("%d MiB are kept of the %d that were sent", kept>>20, client.received>>20)
	}
	runtime.KeepAlive(handler)
}

type countingClient struct {
	*httptest.ResponseRecorder
	received int
}

func (c *countingClient) Write(p []byte) (int, error) {
	c.received += len(p)
	return len(p), nil
}
