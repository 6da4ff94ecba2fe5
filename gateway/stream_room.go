package gateway

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"time"

	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// largeStream is a client's stream whose messages may be large. A nil one is any other stream.
type largeStream struct {
	*bufio.Reader
	io.Closer
	pools *pools
	token string
}

type largeStreamKey struct{}

func largeStreamOf(ctx context.Context) *largeStream {
	s, _ := ctx.Value(largeStreamKey{}).(*largeStream)
	return s
}

// withLargeStream lets a handler see the length of each message before Connect reads it.
func (p proxy) withLargeStream(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s := &largeStream{bufio.NewReader(r.Body), r.Body, p.pools, tokenOf(r)}
		r = r.WithContext(context.WithValue(r.Context(), largeStreamKey{}, s))
		r.Body = s
		next.ServeHTTP(w, r)
	})
}

// admit waits for the next message to begin, and takes room for it if it is large. Such a stream is
// on HTTP/2, so it cannot wait for that room. If the message then comes too slowly, admit calls cutOff.
func (s *largeStream) admit(ctx context.Context, cutOff func(error)) (release func(), err error) {
	size := s.nextSize()
	if size <= rpc.LargeBytes {
		return func() {}, nil
	}
	holder, _ := s.pools.holder(ctx, s.token) // The door has vetted the token.
	room := s.pools.requests.Reservation(holder)
	if !room.TryAdd(size) {
		return nil, s.pools.busy
	}
	late := time.AfterFunc(rpc.TimeToSend(size), func() { cutOff(s.pools.slow) })
	return func() {
		late.Stop()
		room.Release()
	}, nil
}

// nextSize leaves any failure for Connect to meet and report.
func (s *largeStream) nextSize() int64 {
	if s == nil {
		return 0
	}
	prefix, err := s.Peek(prefixBytes)
	if err != nil {
		return 0
	}
	if size, compressed := readPrefix(prefix); !compressed {
		return min(size, rpc.MaxMessageBytes)
	}
	return rpc.MaxMessageBytes
}
