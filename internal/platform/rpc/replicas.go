package rpc

import (
	"context"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc/resolver"

	"github.com/trestle-run/trestle/internal/platform/chore"
)

const resolveEvery = 2 * time.Second

// replicas resolves a service's names on a timer. gRPC's own DNS resolver looks
// again only after a connection breaks, so it would miss an added replica.
type replicas struct {
	addresses []string
	lookup    func(ctx context.Context, host string) ([]string, error)
	every     time.Duration
}

func (*replicas) Scheme() string { return "replicas" }

func (r *replicas) Build(_ resolver.Target, cc resolver.ClientConn, _ resolver.BuildOptions) (resolver.Resolver, error) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		known := map[string][]string{}
		for {
			r.update(ctx, cc, known)
			if !chore.Pause(ctx, r.every) {
				return
			}
		}
	}()
	return polling(cancel), nil
}

// update keeps a name's last answer while DNS fails: the replicas may be fine.
func (r *replicas) update(ctx context.Context, cc resolver.ClientConn, known map[string][]string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var state resolver.State
	var failure error
	for _, address := range r.addresses {
		host, port, _ := net.SplitHostPort(strings.TrimSpace(address))
		if ips, err := r.lookup(ctx, host); err == nil {
			known[host] = ips
		} else {
			failure = err
		}
		for _, ip := range known[host] {
			state.Endpoints = append(state.Endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: net.JoinHostPort(ip, port)}}})
		}
	}
	if len(state.Endpoints) == 0 {
		cc.ReportError(failure)
		return
	}
	_ = cc.UpdateState(state) // An error asks for another look, which is coming anyway.
}

type polling context.CancelFunc

func (polling) ResolveNow(resolver.ResolveNowOptions) {}
func (p polling) Close()                              { p() }
