package servers

import (
	"context"
	"crypto/rand"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/redis"
)

// RedisServer is a Redis server. As in a deployment it stores nothing on disk,
// so a restart empties it.
type RedisServer struct {
	Process
	Addr, Password string
	// URL is redis://:password@host:port.
	URL string
}

// StartRedis starts a new server in dir.
func StartRedis(dir string) (*RedisServer, error) {
	program, err := Find("redis-server")
	if err != nil {
		return nil, err
	}
	ports, err := FreePorts(1)
	if err != nil {
		return nil, err
	}
	s := &RedisServer{Addr: loopback(ports[0]), Password: rand.Text()}
	s.URL = "redis://:" + s.Password + "@" + s.Addr
	s.Process = Process{
		Args:  []string{program, "--bind", "127.0.0.1", "--port", ports[0], "--requirepass", s.Password, "--save", ""},
		Dir:   dir,
		Ready: func(ctx context.Context) error { return s.do(ctx, "PING") },
	}
	return s, s.Start()
}

// Flush removes every key.
func (s *RedisServer) Flush() error { return s.do(context.Background(), "FLUSHALL") }

func (s *RedisServer) do(ctx context.Context, command string) error {
	client, err := redis.Open(s.URL, "")
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Do(ctx, command)
	return err
}

// Client returns a client that is closed when the test ends.
func (s *RedisServer) Client(t testing.TB) *redis.Client {
	client, err := redis.Open(s.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}
