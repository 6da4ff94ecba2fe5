package gateway

import (
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
)

// bytePool limits a number of bytes for each webhook endpoint, and for all together.
type bytePool struct {
	perEndpoint int64
	endpoints   *lru.Cache[string, *semaphore.Weighted]
	total       *semaphore.Weighted
}

func newBytePool(perEndpoint, total int64) *bytePool {
	endpoints, _ := lru.New[string, *semaphore.Weighted](10_000) // Fails only for a size below 1.
	return &bytePool{perEndpoint, endpoints, semaphore.NewWeighted(total)}
}

// reservation is what one request holds of a pool.
type reservation struct {
	endpoint, total *semaphore.Weighted
	size            int64
}

// reservation returns an empty one.
func (p *bytePool) reservation(endpoint string) *reservation {
	limit := semaphore.NewWeighted(p.perEndpoint)
	if known, found, _ := p.endpoints.PeekOrAdd(endpoint, limit); found {
		limit = known
	}
	return &reservation{endpoint: limit, total: p.total}
}

// add has acquire take size bytes from both limits, and keeps both or neither.
func (r *reservation) add(size int64, acquire func(*semaphore.Weighted) bool) bool {
	if !acquire(r.endpoint) {
		return false
	}
	if !acquire(r.total) {
		r.endpoint.Release(size)
		return false
	}
	r.size += size
	return true
}

// tryAdd never waits.
func (r *reservation) tryAdd(size int64) bool {
	return r.add(size, func(limit *semaphore.Weighted) bool { return limit.TryAcquire(size) })
}

func (r *reservation) release() {
	if r.size == 0 {
		return
	}
	r.endpoint.Release(r.size)
	r.total.Release(r.size)
	r.size = 0
}
