package sandbox

import (
	"context"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// On the host's network the worker makes each TCP connection itself, on the caller's
// socket and to the address that it has judged. Landlock, from Linux 6.7, refuses any that
// the process makes, so that swapping the address or the socket in mid-call gains nothing.

// guardRules close the ways to a TCP connection that do not go through connect().
func guardRules() []unix.SockFilter {
	const x32Calls, protocolSMC = 0x40000000, 256
	fail := func(errno unix.Errno) unix.SockFilter {
		return unix.SockFilter{Code: give, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	failIf := func(call, argument uint32, test uint16, value uint32, errno unix.Errno) []unix.SockFilter {
		return []unix.SockFilter{
			{Code: load, K: callNumber},
			{Code: equals, K: call, Jf: 3},
			{Code: load, K: firstArgument + 8*argument},
			{Code: test, K: value, Jf: 1},
			fail(errno),
		}
	}
	return slices.Concat(
		[]unix.SockFilter{
			{Code: load, K: architecture},
			{Code: equals, K: auditArch[runtime.GOARCH], Jf: 3},
			{Code: load, K: callNumber},
			{Code: atLeast, K: x32Calls, Jt: 1},
			{Code: equals, K: unix.SYS_IO_URING_SETUP, Jf: 1},
			fail(unix.ENOSYS),
		},
		failIf(unix.SYS_SENDTO, 3, hasBit, unix.MSG_FASTOPEN, unix.EOPNOTSUPP),
		failIf(unix.SYS_SENDMSG, 2, hasBit, unix.MSG_FASTOPEN, unix.EOPNOTSUPP),
		failIf(unix.SYS_SENDMMSG, 3, hasBit, unix.MSG_FASTOPEN, unix.EOPNOTSUPP),
		// These fall back to TCP, and Landlock does not count them as that.
		failIf(unix.SYS_SOCKET, 0, equals, unix.AF_SMC, unix.EAFNOSUPPORT),
		failIf(unix.SYS_SOCKET, 2, equals, protocolSMC, unix.EPROTONOSUPPORT),
		failIf(unix.SYS_SOCKET, 2, equals, unix.IPPROTO_MPTCP, unix.EPROTONOSUPPORT),
	)
}

// guardConnects leaves the TCP connections of this thread, and of all that it starts, to whoever answers the filter that it returns.
func guardConnects() (int, error) {
	fd, err := interceptConnects(guardRules()...)
	if err != nil || landlockABI() < abiNetwork {
		return fd, err
	}
	ruleset, err := newRuleset(unix.LandlockRulesetAttr{Handled_access_net: unix.LANDLOCK_ACCESS_NET_CONNECT_TCP})
	if err == nil {
		defer ruleset.Close()
		err = restrictSelf(ruleset.Fd())
	}
	if err != nil {
		unix.Close(fd)
	}
	return fd, err
}

// guard returns what answers the connects of a party on the host's network.
func (c *cell) guard(party Party) func(connectCall) error {
	return func(call connectCall) error {
		route, host, port := c.route.Load(), call.to.Addr().String(), call.to.Port()
		var next leg
		switch agents := c.network.Load(); {
		case route == nil || port == dnsPort:
		// The host's server goes first, or an agent could take a port to hear what the program sends there.
		case isLocal(call.to) && agents != nil && agents.taken(agents.life, call.to) && !hostListens(port):
			next.dial = func(ctx context.Context) (net.Conn, error) { return dialLocal(ctx, agents.dial, call.to) }
		case isLocal(call.to) && party.Role == Agent && c.listensOnHost(port):
		case isLocal(call.to) && party.Role == Agent && !hostListens(port):
			return unix.ECONNREFUSED // Whoever waits for a server of the run's to start is no intruder.
		case !route.way.Admits(party.Role, host, port):
			return unix.EACCES
		default:
			if brokered := route.leg(party, host, port); brokered.handler != nil {
				next = brokered
			}
		}
		c.observe(call)
		if next.dial == nil {
			return call.connect()
		}
		relay, err := c.fromHost.get()
		if err != nil {
			return unix.ENETUNREACH
		}
		return relay.divert(call.socket, next)
	}
}

// connect makes the call for its caller. It holds no thread while a blocking socket waits.
func (call connectCall) connect() error {
	flags, err := unix.FcntlInt(uintptr(call.socket), unix.F_GETFL, 0)
	if err != nil {
		return err
	}
	blocking := flags&unix.O_NONBLOCK == 0
	if blocking {
		_ = unix.SetNonblock(call.socket, true)    // The descriptor has just been seen to be good.
		defer unix.SetNonblock(call.socket, false) //nolint:errcheck // Likewise.
	}
	var deadline time.Time
	if timeout, err := unix.GetsockoptTimeval(call.socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO); err == nil && timeout.Nano() > 0 {
		deadline = time.Now().Add(time.Duration(timeout.Nano()))
	}
	for pause := 50 * time.Microsecond; ; pause = min(pause*3/2, 20*time.Millisecond) {
		_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(call.socket), uintptr(unsafe.Pointer(&call.raw[0])), uintptr(len(call.raw)))
		switch {
		case errno == 0:
			return nil
		case !blocking || errno != unix.EINPROGRESS && errno != unix.EALREADY:
			return errno
		case !call.held() || !deadline.IsZero() && time.Now().After(deadline):
			return unix.EINPROGRESS
		}
		time.Sleep(pause)
	}
}

// hostRelay is a relay on the host's loopback, which starts when it is first needed.
type hostRelay struct {
	mu    sync.Mutex
	relay *relay
	end   context.CancelFunc
}

func (h *hostRelay) get() (*relay, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.relay != nil {
		return h.relay, nil
	} else if h.end != nil {
		return nil, ErrClosed
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(localhost, 0)))
	if err != nil {
		return nil, err
	}
	var life context.Context
	life, h.end = context.WithCancel(context.Background())
	h.relay = newRelay(life, listener)
	return h.relay, nil
}

func (h *hostRelay) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.end != nil {
		h.end()
	}
	h.end = func() {}
}

// hostNetworkGaps says what cannot be enforced for agents that share the host's network.
func hostNetworkGaps(abi int) []string {
	gaps := []string{"agents' commands can send UDP, and reach port 53, at any address; their servers are on the worker's network; " +
		`and an entry of egress.allow that begins with "*." opens nothing to them`}
	if abi < abiNetwork {
		gaps = append(gaps, "before Linux 6.7, code that is written to race the worker's check can reach private addresses by TCP too")
	}
	return gaps
}
