package redis

import (
	"context"
	"errors"
	"regexp"
	"sync/atomic"
	"time"

	redigo "github.com/gomodule/redigo/redis"
)

var (
	// demoted matches the answers of a server that is no longer the primary. Before Redis 7, a script's error only quotes them.
	demoted = regexp.MustCompile(`(^| -)(READONLY|MASTERDOWN) `)
	// passing matches the answers that a later try may not get.
	passing = regexp.MustCompile(demoted.String() + `|^(LOADING|TRYAGAIN|CLUSTERDOWN|NOREPLICAS|ERR max number of clients)`)

	retryPauses = []time.Duration{10 * time.Millisecond, 50 * time.Millisecond, 250 * time.Millisecond}

	errFailedOver = errors.New("the connection may be to a former primary")
)

func says(err error, pattern *regexp.Regexp) bool {
	answer, answered := errors.AsType[redigo.Error](err)
	return answered && pattern.MatchString(string(answer))
}

// connection counts as broken once any of its client's has found that its server was demoted. The address then leads elsewhere.
type connection struct {
	redigo.ConnWithContext
	// failovers is the client's count, and before what that was when this one was dialed.
	failovers *atomic.Int64
	before    int64
}

func (c *connection) DoContext(ctx context.Context, command string, args ...any) (any, error) {
	reply, err := c.ConnWithContext.DoContext(ctx, command, args...)
	if says(err, demoted) {
		c.failovers.CompareAndSwap(c.before, c.before+1)
	}
	return reply, err
}

func (c *connection) Err() error {
	if c.failovers.Load() != c.before {
		return errFailedOver
	}
	return c.ConnWithContext.Err()
}
