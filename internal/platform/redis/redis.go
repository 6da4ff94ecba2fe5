// Package redis is the services' connection to Redis, which may be away at any time.
//
// It builds on redigo, since a client with a method for each command takes over a minute to compile.
package redis

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"sync/atomic"
	"time"

	redigo "github.com/gomodule/redigo/redis"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	// timeout bounds a connection's start, and each read and write.
	timeout        = 5 * time.Second
	maxConnections = 64
	// lifetime bounds the use of a former primary that never says so, as it still takes reads and PUBLISH.
	lifetime = time.Minute
	// A listener pings after pingAfter, so that it notices a server that has gone without a word.
	pingAfter      = 3 * time.Second
	reconnectPause = 100 * time.Millisecond
)

var databasePath = regexp.MustCompile(`^(/\d*)?$`)

// Client is a pool of connections. It is safe for concurrent use.
type Client struct{ pool *redigo.Pool }

// Open returns at once, whether or not Redis is there. password, which may be empty, takes the place of one in address.
func Open(address, password string) (*Client, error) {
	const hint = "set --redis-url to redis://:password@host:6379"
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Opaque != "" || !databasePath.MatchString(u.Path) {
		// The error may quote the password.
		return nil, fault.New(fault.Validation, "the Redis address is missing or malformed").WithHint(hint)
	}
	for option := range u.Query() {
		return nil, fault.New(fault.Validation, "the Redis address takes no options, and has %.40q", option).
			WithHint(hint + ", with /N after it for another database")
	}
	if own, _ := u.User.Password(); own != "" && password != "" {
		return nil, fault.New(fault.Validation, "--redis-url has a password, and so has --redis-password-file").WithHint("remove one of them")
	} else if own == "" {
		u.User = url.UserPassword(u.User.Username(), password)
	}
	failovers := new(atomic.Int64)
	return &Client{&redigo.Pool{
		MaxIdle: maxConnections, MaxActive: maxConnections, Wait: true, MaxConnLifetime: lifetime,
		TestOnBorrow: func(c redigo.Conn, _ time.Time) error { return c.Err() },
		DialContext: func(ctx context.Context) (redigo.Conn, error) {
			before := failovers.Load()
			dialed, err := redigo.DialURLContext(ctx, u.String(), redigo.DialConnectTimeout(timeout),
				redigo.DialTLSHandshakeTimeout(timeout), redigo.DialReadTimeout(timeout), redigo.DialWriteTimeout(timeout))
			if err != nil {
				return nil, err
			}
			return &connection{ConnWithContext: dialed.(redigo.ConnWithContext), failovers: failovers, before: before}, nil
		},
	}}, nil
}

// Close closes the connections that are not in use.
func (c *Client) Close() error { return c.pool.Close() }

// Do runs a command, which must be safe to repeat. The functions of redigo read its reply.
func (c *Client) Do(ctx context.Context, command string, args ...any) (any, error) {
	try := func(connect func(context.Context) (redigo.Conn, error)) (any, error) {
		conn, err := connect(ctx)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		return redigo.DoContext(conn, ctx, command, args...)
	}
	connected := false
	reply, err := try(func(ctx context.Context) (redigo.Conn, error) {
		pooled, err := c.pool.GetContext(ctx)
		connected = err == nil
		return pooled, err
	})
	if _, answered := errors.AsType[redigo.Error](err); err != nil && connected && !answered && ctx.Err() == nil {
		// The pool's connections may all be to a server that has restarted since.
		reply, err = try(c.pool.DialContext)
	}
	for _, pause := range retryPauses {
		if !says(err, passing) || !chore.Pause(ctx, pause) {
			break
		}
		reply, err = try(c.pool.GetContext)
	}
	return reply, err
}

// Listen passes on a channel's messages until ctx ends. It calls subscribed each
// time that it has connected, since messages may have been missed before.
func (c *Client) Listen(ctx context.Context, channel string, subscribed func(), heard func(message string)) {
	for listening := true; listening; listening = chore.Pause(ctx, reconnectPause) {
		if conn, err := c.pool.DialContext(ctx); err == nil {
			listen(ctx, redigo.PubSubConn{Conn: conn}, channel, subscribed, heard)
		}
	}
}

func listen(ctx context.Context, conn redigo.PubSubConn, channel string, subscribed func(), heard func(string)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if conn.Subscribe(channel) != nil {
		return
	}
	go func() {
		for chore.Pause(ctx, pingAfter) {
			if conn.Conn.Err() != nil { // Another connection may have learnt of a failover.
				cancel()
			}
			_ = conn.Ping("") // With no answer, the read times out.
		}
	}()
	for {
		switch received := conn.Receive().(type) {
		case redigo.Subscription:
			subscribed()
		case redigo.Message:
			heard(string(received.Data))
		case error:
			return
		}
	}
}
