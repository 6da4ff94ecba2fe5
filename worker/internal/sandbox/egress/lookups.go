package egress

import (
	"context"
	"net/netip"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	lookupLife    = 5 * time.Second
	maxRemembered = 1000
)

type resolver = func(ctx context.Context, network, host string) ([]netip.Addr, error)

// remembering keeps a resolver's answers for a moment, since a name is judged when
// it is looked up, when a process connects to it, and when the worker dials it.
func remembering(resolve resolver) resolver {
	type answer struct {
		ips []netip.Addr
		at  time.Time
	}
	known, _ := lru.New[string, answer](maxRemembered) // Fails only for a size below 1.
	return func(ctx context.Context, network, host string) ([]netip.Addr, error) {
		if last, ok := known.Get(host); ok && time.Since(last.at) < lookupLife {
			return last.ips, nil
		}
		ips, err := resolve(ctx, network, host)
		if err == nil {
			known.Add(host, answer{ips, time.Now()})
		}
		return ips, err
	}
}
