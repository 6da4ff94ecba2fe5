package redis_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	redigo "github.com/gomodule/redigo/redis"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redis"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestABadAddressIsRefusedWithoutItsPassword(t *testing.T) {
	for address, want := range map[string]string{
		"":                                  "malformed",
		"http://:hidden@127.0.0.1":          "malformed",
		"redis://:hidden@127.0.0.1:port":    "malformed",
		"redis://:hidden@127.0.0.1/first":   "malformed",
		"redis://127.0.0.1?pool_size=3":     `"pool_size"`,
		"rediss://:hidden@127.0.0.1:6379/2": "--redis-password-file",
	} {
		if _, err := redis.Open(address, "hidden too"); !fault.Is(err, fault.Validation) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%q gave %v", address, err)
		}
	}
}

func TestAClient(t *testing.T) {
	server := servers.For(t, servers.StartRedis)
	client := server.Client(t)

	t.Run("signs in as a user, to a database", func(t *testing.T) {
		const password = "a@b/c:%d"
		_, err := client.Do(t.Context(), "ACL", "SETUSER", "ann", "on", ">"+password, "+@all")
		must(t, err)
		ann, err := redis.Open("redis://ann@"+server.Addr+"/2", password)
		must(t, err)
		defer ann.Close()
		if info, err := redigo.String(ann.Do(t.Context(), "CLIENT", "INFO")); !strings.Contains(info, " user=ann ") || !strings.Contains(info, " db=2 ") {
			t.Errorf("got %q, %v", info, err)
		}
	})
	t.Run("fails no command after a restart", func(t *testing.T) {
		var filling sync.WaitGroup
		for range 5 {
			filling.Go(func() { _, _ = client.Do(t.Context(), "BLPOP", "nothing", 0.05) })
		}
		filling.Wait()
		server.Kill()
		must(t, server.Start())
		for range 5 {
			_, err := client.Do(t.Context(), "PING")
			must(t, err)
		}
	})
	t.Run("waits for a server that hangs only as long as its caller", func(t *testing.T) {
		must(t, server.Signal(syscall.SIGSTOP))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(20*time.Millisecond, cancel)
		if _, err := client.Do(ctx, "PING"); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}
