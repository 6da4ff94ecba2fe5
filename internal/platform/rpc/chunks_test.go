package rpc_test

import (
	"bytes"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func TestAChunkTakesABufferOfAboutItsSize(t *testing.T) {
	largest := 0
	must(t, rpc.SendChunks(bytes.NewReader(make([]byte, 1<<20)), func(chunk []byte) error {
		largest = max(largest, proto.Size(&artifactv1.DownloadArtifactResponse{Chunk: chunk}))
		return nil
	}))
	if buffer := cap(*mem.DefaultBufferPool().Get(largest)); buffer > 2*largest {
		t.Errorf("a message of %d bytes takes a buffer of %d", largest, buffer)
	}
}
