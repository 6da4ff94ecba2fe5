package redis_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	redigo "github.com/gomodule/redigo/redis"

	"github.com/trestle-run/trestle/internal/platform/redis"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// serve returns a client of a server on loopback, which gives each connection to handle.
func serve(t *testing.T, password string, handle func(net.Conn)) *redis.Client {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	client, err := redis.Open("redis://"+listener.Addr().String(), password)
	must(t, err)
	t.Cleanup(func() { _, _ = client.Close(), listener.Close() })
	return client
}

func TestAFailoverMovesEveryConnection(t *testing.T) {
	old, next := servers.For(t, servers.StartRedis), servers.For(t, servers.StartRedis)
	do := func(client *redis.Client, command string, args ...any) any {
		t.Helper()
		reply, err := client.Do(t.Context(), command, args...)
		must(t, err)
		return reply
	}
	toNext := next.Client(t)
	do(toNext, "ACL", "SETUSER", "default", ">"+old.Password)
	var primary atomic.Value
	primary.Store(old.Addr)
	client := serve(t, old.Password, func(conn net.Conn) {
		if server, err := new(net.Dialer).DialContext(t.Context(), "tcp", primary.Load().(string)); err == nil {
			defer server.Close()
			go func() { _, _ = io.Copy(conn, server) }()
			_, _ = io.Copy(server, conn)
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	news := make(chan string, 10)
	hear := func(want string) {
		t.Helper()
		select {
		case got := <-news:
			if got != want {
				t.Fatalf("heard %q, want %q", got, want)
			}
		case <-ctx.Done():
			t.Fatalf("did not hear %q", want)
		}
	}
	go client.Listen(ctx, "channel", func() { news <- "subscribed" }, func(message string) { news <- message })
	hear("subscribed")
	var filling sync.WaitGroup
	for range 5 {
		filling.Go(func() { _, _ = client.Do(ctx, "BLPOP", "nothing", 0.05) })
	}
	filling.Wait()

	do(old.Client(t), "REPLICAOF", "127.0.0.1", 0) // It follows nobody, so what is read from it is stale.
	primary.Store(next.Addr)
	do(client, "EVAL", `return redis.call("SET", KEYS[1], "new")`, 1, "key")
	if got, _ := redigo.String(do(client, "GET", "key"), nil); got != "new" {
		t.Errorf("read %q", got)
	}
	hear("subscribed")
	do(toNext, "PUBLISH", "channel", "hello")
	hear("hello")
}

func TestOnlyAPassingRefusalIsTriedAgain(t *testing.T) {
	for answer, want := range map[string]int32{
		"LOADING Redis is loading the dataset in memory": 4, "MASTERDOWN Link with MASTER is down": 4, "TRYAGAIN later": 4,
		"ERR Error running script (call to f_1): @user_script:1: -READONLY You can't write": 4,
		"ERR max number of clients reached":                                                 4, "WRONGTYPE of key": 1,
	} {
		var tries atomic.Int32
		client := serve(t, "", func(conn net.Conn) {
			for commands := redigo.NewConn(conn, 0, 0); ; {
				if _, err := commands.Receive(); err != nil {
					return
				}
				tries.Add(1)
				_, _ = io.WriteString(conn, "-"+answer+"\r\n")
			}
		})
		t.Run(answer[:8], func(t *testing.T) {
			t.Parallel()
			if _, err := client.Do(t.Context(), "GET", "key"); err == nil || !strings.Contains(err.Error(), answer) || tries.Load() != want {
				t.Errorf("got %v after %d tries, want %d", err, tries.Load(), want)
			}
		})
	}
}
