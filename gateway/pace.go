package gateway

import (
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const writeBytes = 64 << 10

// pace is the progress of one large message.
type pace struct {
	began time.Time
	moved int64
}

func newPace() *pace { return &pace{began: time.Now()} }

// deadline is when the next bytes must have moved.
func (p *pace) deadline() time.Time {
	return p.began.Add(min(rpc.TimeToSend(p.moved), time.Since(p.began)+rpc.StallTime))
}

// pacedBody fails a request that falls behind.
type pacedBody struct {
	io.ReadCloser
	control *http.ResponseController
	pace    *pace
	slow    *fault.Error
}

func (b *pacedBody) Read(p []byte) (int, error) {
	_ = b.control.SetReadDeadline(b.pace.deadline()) // Every protocol of ours has one.
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return n, public(b.slow)
	}
	b.pace.moved += int64(n)
	// Over HTTP/1 a deadline that was left behind would cancel a call that waits for its run.
	_ = b.control.SetReadDeadline(time.Time{})
	return n, err
}

// pacedResponse cuts off a client that falls behind in reading a large answer.
type pacedResponse struct {
	http.ResponseWriter
	room *callRoom
}

func (w *pacedResponse) Write(p []byte) (written int, err error) {
	if w.room.answer == nil {
		return w.ResponseWriter.Write(p)
	}
	progress := newPace()
	for piece := range slices.Chunk(p, writeBytes) {
		_ = w.room.control.SetWriteDeadline(progress.deadline()) // Every protocol of ours has one.
		n, err := w.ResponseWriter.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
		progress.moved += int64(n)
	}
	return written, nil
}

func (w *pacedResponse) Flush() { _ = w.room.control.Flush() } // Fails only if the client has gone.

func (w *pacedResponse) Unwrap() http.ResponseWriter { return w.ResponseWriter }
