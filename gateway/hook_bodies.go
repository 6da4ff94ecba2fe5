package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/trestle-run/trestle/internal/fault"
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
)

var (
	errHookTooLarge = fault.New(fault.LimitExceeded, "the body is over 25 MiB").WithHint("send a link to the data instead")
	errHooksBusy    = fault.New(fault.RateLimit, "too many large deliveries are in progress").WithHint("send it again")
)

// hookBodies bounds the memory that deliveries take, here and in the services
// behind. A signature can be checked only once its whole body is in memory, so
// anyone who knows an endpoint's path can make us hold one.
type hookBodies struct {
	total     *semaphore.Weighted
	endpoints *lru.Cache[string, *semaphore.Weighted]
}

func newHookBodies() *hookBodies {
	endpoints, _ := lru.New[string, *semaphore.Weighted](10_000) // Fails only for a size below 1.
	return &hookBodies{semaphore.NewWeighted(totalHookBytes), endpoints}
}

// with reads a request's body, and counts it as in flight until use returns.
func (b *hookBodies) with(w http.ResponseWriter, r *http.Request, endpoint string, use func(body []byte) error) error {
	var body bytes.Buffer
	from := http.MaxBytesReader(w, r.Body, maxHookBytes)
	read := func(limit int64) error {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(hookReadTime)) // Every protocol of ours has one.
		_, err := body.ReadFrom(io.LimitReader(from, limit+1))
		if errors.As(err, new(*http.MaxBytesError)) {
			return errHookTooLarge
		}
		if err != nil {
			return fault.New(fault.Validation, "the body did not arrive whole within %s", hookReadTime).WithHint("send it again")
		}
		return nil
	}
	if err := read(smallHookBytes); err != nil {
		return err
	}
	if body.Len() <= smallHookBytes {
		return use(body.Bytes())
	}
	size := r.ContentLength
	if size < 0 {
		size = maxHookBytes
	}
	for _, room := range []*semaphore.Weighted{b.endpoint(endpoint), b.total} {
		if !reserve(r, room, size) {
			return errHooksBusy
		}
		defer room.Release(size)
	}
	body.Grow(int(max(r.ContentLength, 0)))
	if err := read(size); err != nil {
		return err
	}
	return use(body.Bytes())
}

func (b *hookBodies) endpoint(name string) *semaphore.Weighted {
	fresh := semaphore.NewWeighted(endpointHookBytes)
	if known, found, _ := b.endpoints.PeekOrAdd(name, fresh); found {
		return known
	}
	return fresh
}

// reserve waits its turn only over HTTP/1, since many senders never try again.
// Over HTTP/2 an unread body would stall every other request on its connection.
func reserve(r *http.Request, room *semaphore.Weighted, size int64) bool {
	if r.ProtoMajor > 1 {
		return room.TryAcquire(size)
	}
	ctx, cancel := context.WithTimeout(r.Context(), hookWaitTime)
	defer cancel()
	return room.Acquire(ctx, size) == nil
}
