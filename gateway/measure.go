package gateway

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"net/http"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// An envelope of gRPC or of a Connect stream begins with flags and a length.
const (
	prefixBytes    = 5
	flagCompressed = 1
)

func readPrefix(prefix []byte) (size int64, compressed bool) {
	return int64(binary.BigEndian.Uint32(prefix[1:])), prefix[0]&flagCompressed != 0
}

// measure returns the size of a request's one message, once it is unpacked. It
// reads no more than a small message to learn that, and otherwise assumes limit.
// It puts back what it read, and leaves any failure for Connect to meet and report.
func measure(r *http.Request, limit int) int64 {
	size, compressed := r.ContentLength, r.Header.Get("Content-Encoding") == "gzip"
	skip := 0
	if kind := strings.ToLower(r.Header.Get("Content-Type")); strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+") {
		prefix := make([]byte, prefixBytes)
		n, err := io.ReadFull(r.Body, prefix)
		skip = prefixBytes
		size, compressed = readPrefix(prefix)
		if err != nil {
			putBack(r, prefix[:n], r.Body)
			return 0
		}
		// Connect would read a second message whole before it refused it. This shows it only the start.
		putBack(r, prefix, io.LimitReader(r.Body, size+prefixBytes))
	}
	if size > int64(limit) || size >= 0 && !compressed {
		return size
	}
	if size > rpc.LargeBytes {
		return int64(limit)
	}
	want := int64(rpc.LargeBytes + 1)
	if size >= 0 {
		want = size
	}
	start, _ := io.ReadAll(io.LimitReader(r.Body, int64(skip)+want))
	putBack(r, start, r.Body)
	switch message := start[skip:]; {
	case len(message) > rpc.LargeBytes:
		return int64(limit)
	case compressed:
		return unpackedSize(message, limit)
	default:
		return int64(len(message))
	}
}

func putBack(r *http.Request, read []byte, rest io.Reader) {
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(read), rest), r.Body}
}

// unpackedSize counts up to one byte past limit.
func unpackedSize(packed []byte, limit int) int64 {
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return 0
	}
	size, _ := io.CopyN(io.Discard, unpacked, int64(limit)+1)
	return size
}
