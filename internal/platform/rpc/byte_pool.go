package rpc

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
)

// BytePool limits a number of bytes for each holder, and for all together.
type BytePool struct {
	share   int64
	holders *lru.Cache[string, *semaphore.Weighted]
	total   *semaphore.Weighted
}

// NewBytePool returns a pool of total bytes, of which one holder may have share.
func NewBytePool(share, total int64) *BytePool {
	holders, _ := lru.New[string, *semaphore.Weighted](10_000) // Fails only for a size below 1.
	return &BytePool{share, holders, semaphore.NewWeighted(total)}
}

// Reservation is what one call holds of a pool. It is not safe for concurrent use.
type Reservation struct {
	pool   *BytePool
	holder *semaphore.Weighted
	size   int64
}

// Reservation returns an empty one.
func (p *BytePool) Reservation(holder string) *Reservation {
	limit := semaphore.NewWeighted(p.share)
	if known, found, _ := p.holders.PeekOrAdd(holder, limit); found {
		limit = known
	}
	return &Reservation{pool: p, holder: limit}
}

// Add waits its turn for size bytes, and reports whether it came before ctx ended.
func (r *Reservation) Add(ctx context.Context, size int64) bool {
	return r.add(size, func(limit *semaphore.Weighted, n int64) bool { return limit.Acquire(ctx, n) == nil })
}

// TryAdd is Add that never waits.
func (r *Reservation) TryAdd(size int64) bool { return r.add(size, (*semaphore.Weighted).TryAcquire) }

// add takes from both limits, and keeps both or neither. A message that is larger
// than a holder's share takes the whole share, or it could never pass.
func (r *Reservation) add(size int64, acquire func(*semaphore.Weighted, int64) bool) bool {
	size = min(size, r.pool.share)
	if !acquire(r.holder, size) {
		return false
	}
	if !acquire(r.pool.total, size) {
		r.holder.Release(size)
		return false
	}
	r.size += size
	return true
}

// Size is how many bytes r holds.
func (r *Reservation) Size() int64 { return r.size }

// Release gives back all that r holds. A nil Reservation holds nothing.
func (r *Reservation) Release() {
	if r == nil || r.size == 0 {
		return
	}
	r.holder.Release(r.size)
	r.pool.total.Release(r.size)
	r.size = 0
}
