//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

func newBubblewrap(context.Context, Config, string) (Sandbox, error) {
	return nil, fault.New(fault.Unavailable, "bubblewrap does not run on %s", runtime.GOOS).
		WithHint("run on Linux, or choose the sandbox %q", None)
}

func newLandlock(context.Context, Config, string) (Sandbox, error) {
	return nil, fault.New(fault.Unavailable, "%s has no Landlock", runtime.GOOS).WithHint("run on Linux, or choose the sandbox %q", None)
}

func spawnConfined(request, []uintptr) (int, error) { return 0, errors.ErrUnsupported }

func (Limits) impose(int) error { return nil }

// Orphans cannot be adopted here, so only process groups are tracked.
func becomeSupervisor() error    { return nil }
func markChildren(uint64)        {}
func setMarkNumber(int, uint64)  {}
func markNumber(int) uint64      { return 0 }
func hasMarkedChild(uint64) bool { return false }

// No cell is isolated here.
type network struct{}

func (*network) dial(context.Context, netip.AddrPort) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}

func (*network) listen(context.Context, netip.AddrPort) (net.Listener, error) {
	return nil, errors.ErrUnsupported
}

func (*network) close() error { return nil }

type hostRelay struct{}

func (*hostRelay) close() {}

func send(descriptor, int) error { return errors.ErrUnsupported }

func listeningPort(int, int) (uint16, error) { return 0, errors.ErrUnsupported }
