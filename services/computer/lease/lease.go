// Package lease records which replica holds something, for a limited time.
//
// The record is a signpost, not the truth: a store may forget it at any moment,
// and the holder's next Hold puts it back.
package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	redigo "github.com/gomodule/redigo/redis"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redis"
)

// Store keeps leases.
type Store interface {
	// Hold takes or renews the lease on key. It reports false if another
	// holder has it.
	Hold(ctx context.Context, key, holder string, life time.Duration) (bool, error)
	// Holder returns who has the lease, or "".
	Holder(ctx context.Context, key string) (string, error)
	// Holders returns who has each lease whose key begins with prefix, in any
	// order. The prefix must hold none of the characters *?[\.
	Holders(ctx context.Context, prefix string) ([]string, error)
	// Release ends the lease, if holder has it.
	Release(ctx context.Context, key, holder string) error
}

// Memory is a Store within one process. The zero value is ready.
type Memory struct {
	mu     sync.Mutex
	leases map[string]*held
}

type held struct {
	holder string
	expiry *time.Timer
}

// Hold implements Store.
func (m *Memory) Hold(_ context.Context, key, holder string, life time.Duration) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.leases[key]; old != nil {
		if old.holder != holder {
			return false, nil
		}
		old.expiry.Stop()
	}
	lease := &held{holder: holder}
	lease.expiry = time.AfterFunc(life, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.leases[key] == lease {
			delete(m.leases, key)
		}
	})
	if m.leases == nil {
		m.leases = map[string]*held{}
	}
	m.leases[key] = lease
	return true, nil
}

// Holder implements Store.
func (m *Memory) Holder(_ context.Context, key string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if lease := m.leases[key]; lease != nil {
		return lease.holder, nil
	}
	return "", nil
}

// Holders implements Store.
func (m *Memory) Holders(_ context.Context, prefix string) (holders []string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, lease := range m.leases {
		if strings.HasPrefix(key, prefix) {
			holders = append(holders, lease.holder)
		}
	}
	return holders, nil
}

// Release implements Store.
func (m *Memory) Release(_ context.Context, key, holder string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if lease := m.leases[key]; lease != nil && lease.holder == holder {
		lease.expiry.Stop()
		delete(m.leases, key)
	}
	return nil
}

// Redis is a Store across processes.
type Redis struct{ Client *redis.Client }

const (
	keyPrefix  = "trestle:lease:v1:"
	holdScript = `
		local holder = redis.call("GET", KEYS[1])
		if holder and holder ~= ARGV[1] then return 0 end
		redis.call("SET", KEYS[1], ARGV[1], "PX", ARGV[2])
		return 1`
	releaseScript = `
		if redis.call("GET", KEYS[1]) == ARGV[1] then redis.call("DEL", KEYS[1]) end
		return 1`
)

// Hold implements Store.
func (r Redis) Hold(ctx context.Context, key, holder string, life time.Duration) (bool, error) {
	ok, err := redigo.Bool(r.Client.Do(ctx, "EVAL", holdScript, 1, keyPrefix+key, holder, max(life.Milliseconds(), 1)))
	return ok, unavailable(err)
}

// Holder implements Store.
func (r Redis) Holder(ctx context.Context, key string) (string, error) {
	holder, err := redigo.String(r.Client.Do(ctx, "GET", keyPrefix+key))
	return holder, unavailable(err)
}

// Holders implements Store.
func (r Redis) Holders(ctx context.Context, prefix string) (holders []string, _ error) {
	var keys []string
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		var page []string
		reply, err := redigo.Values(r.Client.Do(ctx, "SCAN", cursor, "MATCH", keyPrefix+prefix+"*", "COUNT", 1000))
		if err == nil {
			_, err = redigo.Scan(reply, &cursor, &page)
		}
		if err != nil {
			return nil, unavailable(err)
		}
		keys = append(keys, page...)
	}
	if len(keys) == 0 {
		return nil, nil
	}
	slices.Sort(keys) // A scan may give a key twice.
	values, err := redigo.Values(r.Client.Do(ctx, "MGET", redigo.Args{}.AddFlat(slices.Compact(keys))...))
	for _, value := range values {
		if holder, held := value.([]byte); held {
			holders = append(holders, string(holder))
		}
	}
	return holders, unavailable(err)
}

// Release implements Store.
func (r Redis) Release(ctx context.Context, key, holder string) error {
	_, err := r.Client.Do(ctx, "EVAL", releaseScript, 1, keyPrefix+key, holder)
	return unavailable(err)
}

func unavailable(err error) error {
	if err == nil || errors.Is(err, redigo.ErrNil) {
		return nil
	}
	return fmt.Errorf("%w: %w", fault.New(fault.Unavailable, "Redis is unavailable").WithHint("try again"), err)
}
