package gateway

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"

	"connectrpc.com/connect"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Connect's own size limit answers 429, which tells a client to try again. It
// does pass on the errors of a request's readers, so the limits are set there.

func errTooLarge(limit int) *fault.Error {
	return fault.New(fault.LimitExceeded, "the request is over the limit of %d KiB", limit>>10).
		WithHint("send less, or a link to the data")
}

// limitBody refuses a request whose body is over limit: unread, if it states its length.
func limitBody(limit int, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > int64(limit) {
			refuse(w, r, errTooLarge(limit))
			return
		}
		limited := *r
		limited.Body = limitedReader{http.MaxBytesReader(w, r.Body, int64(limit))}
		next.ServeHTTP(w, &limited)
	})
}

// limitedReader gives the failure of an http.MaxBytesReader our own form.
type limitedReader struct{ io.ReadCloser }

func (l limitedReader) Read(p []byte) (int, error) {
	n, err := l.ReadCloser.Read(p)
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = public(errTooLarge(int(over.Limit)))
	}
	return n, err
}

// limitGzip holds a compressed message to limit once it is unpacked.
func limitGzip(limit int) connect.HandlerOption {
	return connect.WithCompression("gzip",
		func() connect.Decompressor { return &limitedGzip{limit: limit} },
		func() connect.Compressor { return gzip.NewWriter(io.Discard) })
}

type limitedGzip struct {
	limitedReader
	gzip  gzip.Reader
	limit int
}

func (l *limitedGzip) Reset(packed io.Reader) error {
	l.ReadCloser = http.MaxBytesReader(nil, &l.gzip, int64(l.limit))
	return l.gzip.Reset(packed)
}
