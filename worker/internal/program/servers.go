package program

import (
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// serverStart is how long a server of the run's may take to listen again. It is
// under the time for which the journal lets one call hold up the others.
const serverStart = 25 * time.Second

// servers knows which ports are the run's own. What goes to those is no outside
// effect, and happens in every attempt, since each starts its servers anew.
type servers struct {
	cell sandbox.Cell
	// background says that a command has started a process that outlives its call.
	background atomic.Bool
	// uses counts the requests to them.
	uses atomic.Int64
	// foreign holds the ports at which another's server has answered, and overdue those that were waited for in vain.
	foreign, overdue sync.Map
	awaited          sync.Map
	looking          rate.Sometimes
}

func isLocal(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback() || ip.IsUnspecified()
	}
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// has reports whether an address is one of the run's servers.
func (s *servers) has(host string, port uint16) bool {
	if _, foreign := s.foreign.Load(port); foreign || !isLocal(host) || !slices.Contains(s.cell.Ports(), port) {
		return false
	}
	s.uses.Add(1)
	return true
}

// answered is has for an address that has answered. A server may have begun to listen just before the request.
func (s *servers) answered(host string, port uint16) bool {
	own := s.has(host, port)
	if !own && isLocal(host) {
		s.foreign.Store(port, true)
	}
	return own
}

// ports lists where the run listens.
func (s *servers) ports() (ports []uint32) {
	for _, port := range s.cell.Ports() {
		ports = append(ports, uint32(port))
	}
	return ports
}

// portsSometimes is ports for a timer, which may have waited for a background process, and may fire too often to look each time.
func (s *servers) portsSometimes() (ports []uint32) {
	if s.background.Load() {
		s.looking.Do(func() { ports = s.ports() })
	}
	return ports
}

// await gives a server the time to start that it had in an earlier attempt, whose waits are now answered at once.
func (s *servers) await(ctx context.Context, port uint16) {
	s.awaitUntil(ctx, port, func(listening []uint16) bool { return slices.Contains(listening, port) })
}

// awaitAll is await for the ports that were open at some point. As many others will do, since the system may have picked them.
func (s *servers) awaitAll(ctx context.Context, ports []uint32) {
	ctx, cancel := context.WithTimeout(ctx, serverStart)
	defer cancel()
	for _, port := range ports {
		s.awaitUntil(ctx, uint16(port), func(listening []uint16) bool {
			return slices.Contains(listening, uint16(port)) || len(listening) >= len(ports)
		})
	}
}

// awaitOnce is awaitAll if there is a port that it has not been given before.
func (s *servers) awaitOnce(ctx context.Context, ports []uint32) {
	allKnown := true
	for _, port := range ports {
		_, known := s.awaited.LoadOrStore(port, true)
		allKnown = allKnown && known
	}
	if !allKnown {
		s.awaitAll(ctx, ports)
	}
}

func (s *servers) awaitUntil(ctx context.Context, port uint16, ready func(listening []uint16) bool) {
	ctx, cancel := context.WithTimeout(ctx, serverStart)
	defer cancel()
	for _, overdue := s.overdue.Load(port); !overdue && !ready(s.cell.Ports()); {
		if overdue = !chore.Pause(ctx, 20*time.Millisecond); overdue {
			s.overdue.Store(port, true)
		}
	}
}
