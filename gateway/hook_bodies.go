package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	maxHookBytes = 25 << 20
	hookReadTime = time.Minute

	// A body this small costs no more than the request's headers may. It needs no
	// reservation, so large bodies cannot hold up ordinary deliveries.
	smallHookBytes = 64 << 10
	// The most bytes of larger bodies in flight, for one endpoint and for all.
	endpointHookBytes = 32 << 20
	totalHookBytes    = 96 << 20
	hookWaitTime      = 30 * time.Second
	// The same for bodies of unknown length, which count by what has arrived.
	endpointGrowingBytes = 16 << 20
	totalGrowingBytes    = 32 << 20
)

var (
	errHookTooLarge = fault.New(fault.LimitExceeded, "the body is over 25 MiB").WithHint("send a link to the data instead")
	errHooksBusy    = fault.New(fault.RateLimit, "too many large deliveries are in progress").WithHint("send it again")
)

// hookBodies bounds the memory that deliveries take, here and in the services
// behind. A signature can be checked only once its whole body is in memory, so
// anyone who knows an endpoint's path can make us hold one.
//
// A body either reserves its whole size, or grows a step at a time in a pool
// apart. Nobody waits for the growing pool, and whoever has a whole reservation
// waits for nothing, so bodies that have partly arrived cannot deadlock.
type hookBodies struct {
	whole, growing *bytePool
}

func newHookBodies() *hookBodies {
	return &hookBodies{
		whole:   newBytePool(endpointHookBytes, totalHookBytes),
		growing: newBytePool(endpointGrowingBytes, totalGrowingBytes),
	}
}

// with reads a request's body, and counts it as in flight until use returns.
func (b *hookBodies) with(w http.ResponseWriter, r *http.Request, endpoint string, use func(body []byte) error) error {
	var body bytes.Buffer
	from := http.MaxBytesReader(w, r.Body, maxHookBytes)
	startClock := func() {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(hookReadTime)) // Every protocol of ours has one.
	}
	// readUpTo reads one byte past size, to learn whether the body ends there.
	readUpTo := func(size int64) (ended bool, err error) {
		_, err = body.ReadFrom(io.LimitReader(from, size+1-int64(body.Len())))
		if errors.As(err, new(*http.MaxBytesError)) {
			return false, errHookTooLarge
		}
		if err != nil {
			return false, fault.New(fault.Validation, "the body did not arrive whole within %s", hookReadTime).WithHint("send it again")
		}
		return int64(body.Len()) <= size, nil
	}
	growing, whole := b.growing.reservation(endpoint), b.whole.reservation(endpoint)
	defer growing.release()
	defer whole.release()

	startClock()
	ended, err := readUpTo(smallHookBytes)
	for err == nil && !ended && r.ContentLength < 0 && growing.tryAdd(smallHookBytes) {
		ended, err = readUpTo(smallHookBytes + growing.size)
	}
	if err != nil {
		return err
	}
	if ended {
		return use(body.Bytes())
	}

	size := r.ContentLength
	if size < 0 {
		size = maxHookBytes
	}
	if !reserve(r, whole, size) {
		return errHooksBusy
	}
	growing.release()
	body.Grow(int(max(r.ContentLength, 0)))
	startClock()
	if _, err := readUpTo(size); err != nil {
		return err
	}
	return use(body.Bytes())
}

// reserve waits its turn only over HTTP/1, since many senders never try again.
// Over HTTP/2 an unread body would stall every other request on its connection.
func reserve(r *http.Request, room *reservation, size int64) bool {
	if r.ProtoMajor > 1 {
		return room.tryAdd(size)
	}
	ctx, cancel := context.WithTimeout(r.Context(), hookWaitTime)
	defer cancel()
	return room.add(size, func(limit *semaphore.Weighted) bool { return limit.Acquire(ctx, size) == nil })
}
