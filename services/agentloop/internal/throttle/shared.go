package throttle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	redigo "github.com/gomodule/redigo/redis"
)

const (
	keyPrefix = "trestle:throttle:v1:"
	keyLife   = 2 * time.Hour
	// redisTimeout bounds how long an absent Redis holds up a call, and redisRest how often.
	redisTimeout = 500 * time.Millisecond
	redisRest    = 5 * time.Second
	// freshFor is how long a copy serves for reading, so that most calls make no round trip.
	freshFor = 50 * time.Millisecond
)

const swapScript = `
	if (redis.call("GET", KEYS[1]) or "") ~= ARGV[1] then return 0 end
	redis.call("SET", KEYS[1], ARGV[2], "PX", ARGV[3])
	return 1`

// shared is a value that all replicas have. Each keeps a copy, which serves
// while Redis is away, and goes back into a Redis that has lost it.
type shared[T any] struct {
	hub *Hub
	key string

	mu     sync.Mutex
	value  T
	loaded time.Time
}

// read returns a recent copy, whose maps and slices must not be used.
func (s *shared[T]) read() T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.loaded) > freshFor {
		s.sync(func(*T) bool { return false })
	}
	return s.value
}

// update changes the newest value. change reports whether it did, and may be called several times.
func (s *shared[T]) update(change func(*T) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sync(change)
}

func (s *shared[T]) sync(change func(*T) bool) {
	s.loaded = time.Now()
	if s.hub.connected() {
		err := s.swap(change)
		if err == nil {
			return
		}
		s.hub.disconnect(err)
	}
	change(&s.value)
}

func (s *shared[T]) swap(change func(*T) bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
	defer cancel()
	for key := keyPrefix + s.key; ; {
		stored, err := redigo.Bytes(s.hub.redis.Do(ctx, "GET", key))
		before := stored
		if errors.Is(err, redigo.ErrNil) {
			before, err = json.Marshal(s.value)
		}
		var value T
		if err == nil {
			err = json.Unmarshal(before, &value)
		}
		if err != nil {
			return err
		}
		done := !change(&value)
		if !done {
			after, _ := json.Marshal(value) // It holds only numbers, times and strings.
			if done = bytes.Equal(after, stored); !done {
				done, err = redigo.Bool(s.hub.redis.Do(ctx, "EVAL", swapScript, 1, key, stored, after, keyLife.Milliseconds()))
			}
		}
		if done {
			s.value = value
		}
		if done || err != nil {
			return err
		}
	}
}
