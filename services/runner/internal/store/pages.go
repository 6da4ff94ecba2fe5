package store

import (
	"context"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// largePageBytes ends a page early, well within what one message can carry.
const largePageBytes = 32 << 20

// largePage reads one page of rows that hold a run's own data.
type largePage[T any] struct {
	org string
	// rows is the most that the page may have. Its query must allow one more.
	rows int
	// besides is how many other bytes the answer will carry.
	besides int64
	scan    func(database.Scan) (T, error)
	size    func(T) int
	id      func(T) string
}

// read returns the page, and the next one's token if there is one. A small page takes
// one query. A large one is only measured at first, and is read again once the call
// being served has room for it.
func (p largePage[T]) read(ctx context.Context, q database.Querier, query string, args ...any) ([]T, string, error) {
	for room := int64(rpc.LargeBytes); ; {
		var kept []T
		var next, last string
		var count int
		var size int64
		_, err := database.List(ctx, q, func(scan database.Scan) (none struct{}, err error) {
			if count == p.rows || size > largePageBytes {
				next = last
				return none, database.ErrEnough
			}
			row, err := p.scan(scan)
			if err != nil {
				return none, err
			}
			count, size, last = count+1, size+int64(p.size(row)), p.id(row)
			if p.besides+size <= room {
				kept = append(kept, row)
			}
			return none, nil
		}, query, args...)
		if err != nil || p.besides+size <= room {
			return kept, next, err
		}
		room = p.besides + size + size/4 // The page may grow meanwhile.
		if err := rpc.ReserveAnswer(ctx, p.org, room); err != nil {
			return nil, "", err
		}
	}
}
