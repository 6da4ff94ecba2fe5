// Package redis is the services' connection to Redis, which may be away at any time.
//
// It builds on redigo, since a client with a method for each command takes over a minute to compile.
package redis

import (
	"context"
	"errors"
	"net/url"
	"regexp"
	"time"

	redigo "github.com/gomodule/redigo/redis"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	// timeout bounds a connection's start, and each read and write.
	timeout        = 5 * time.Second
	maxConnections = 64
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
	return &Client{&redigo.Pool{
		MaxIdle: maxConnections, MaxActive: maxConnections, Wait: true, IdleTimeout: 4 * time.Minute,
		DialContext: func(ctx context.Context) (redigo.Conn, error) {
			return redigo.DialURLContext(ctx, u.String(), redigo.DialConnectTimeout(timeout),
				redigo.DialTLSHandshakeTimeout(timeout), redigo.DialReadTimeout(timeout), redigo.DialWriteTimeout(timeout))
		},
	}}, nil
}

// Close closes the connections that are not in use.
func (c *Client) Close() error { return c.pool.Close() }

// Do runs a command, which must be safe to repeat. The functions of redigo read its reply.
func (c *Client) Do(ctx context.Context, command string, args ...any) (any, error) {
	pooled, err := c.pool.GetContext(ctx)
	if err != nil {
		return nil, err
	}
	defer pooled.Close()
	reply, err := redigo.DoContext(pooled, ctx, command, args...)
	if _, answered := errors.AsType[redigo.Error](err); err == nil || answered || ctx.Err() != nil {
		return reply, err
	}
	// The pool's connections may all be to a server that has restarted since.
	fresh, err := c.pool.DialContext(ctx)
	if err != nil {
		return nil, err
	}
	defer fresh.Close()
	return redigo.DoContext(fresh, ctx, command, args...)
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
