package gateway

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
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
	whole, growing *rpc.BytePool
}

func newHookBodies() *hookBodies {
	return &hookBodies{
		whole:   rpc.NewBytePool(endpointHookBytes, totalHookBytes),
		growing: rpc.NewBytePool(endpointGrowingBytes, totalGrowingBytes),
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
	growing, whole := b.growing.Reservation(endpoint), b.whole.Reservation(endpoint)
	defer growing.Release()
	defer whole.Release()

	startClock()
	ended, err := readUpTo(smallHookBytes)
	for err == nil && !ended && r.ContentLength < 0 && growing.TryAdd(smallHookBytes) {
		ended, err = readUpTo(smallHookBytes + growing.Size())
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
	if !reserve(r, whole, size, hookWaitTime) {
		return errHooksBusy
	}
	growing.Release()
	body.Grow(int(max(r.ContentLength, 0)))
	startClock()
	if _, err := readUpTo(size); err != nil {
		return err
	}
	return use(body.Bytes())
}
