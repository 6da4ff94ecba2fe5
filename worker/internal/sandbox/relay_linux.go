package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/panics"
)

// maxRelayed is how many connections may be open out of one cell.
const maxRelayed = 1024

// relay carries connections that the worker has a hand in. A socket is connected to
// the relay in the place of its host, so no program needs to know of a proxy.
type relay struct {
	life context.Context
	at   netip.AddrPort
	open atomic.Int32

	mu sync.Mutex
	// expected has the rest of the way of each connection that is coming to the relay, by its source.
	expected map[netip.AddrPort]leg
}

// leg is where a connection goes from the relay.
type leg struct {
	// handler, which may be nil, gets the connection first.
	handler Handler
	dial    func(context.Context) (net.Conn, error)
}

// leg returns the way to a host that has been admitted.
func (r *route) leg(from Party, host string, port uint16) leg {
	next := leg{dial: func(ctx context.Context) (net.Conn, error) { return r.way.Leave(ctx, from.Role, host, port) }}
	if r.broker != nil {
		next.handler = r.broker(from, host, port)
	}
	return next
}

// newRelay serves until life ends.
func newRelay(life context.Context, listener net.Listener) *relay {
	r := &relay{life: life, at: listener.Addr().(*net.TCPAddr).AddrPort(), expected: map[netip.AddrPort]leg{}}
	context.AfterFunc(life, func() { listener.Close() })
	go r.accept(listener)
	return r
}

func (r *relay) divert(socket int, next leg) error {
	if r.open.Load() >= maxRelayed {
		return unix.EMFILE
	}
	_, to := sockaddr(r.at)
	if family, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_INET6 {
		_ = unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // Or else connect says what is wrong.
		to = &unix.SockaddrInet6{Addr: r.at.Addr().As16(), Port: int(r.at.Port())}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	err := unix.Connect(socket, to)
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	switch from, _ := unix.Getsockname(socket); from := from.(type) {
	case *unix.SockaddrInet4:
		r.expected[netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port))] = next
	case *unix.SockaddrInet6:
		r.expected[netip.AddrPortFrom(netip.AddrFrom16(from.Addr).Unmap(), uint16(from.Port))] = next
	}
	// Anything more is from sockets that were closed before they arrived.
	if len(r.expected) > unix.SOMAXCONN {
		clear(r.expected)
	}
	return err
}

func (r *relay) accept(listener net.Listener) {
	for r.life.Err() == nil {
		if conn, err := listener.Accept(); err == nil {
			go r.carry(conn.(*net.TCPConn))
		} else {
			time.Sleep(10 * time.Millisecond) // Out of descriptors, or closed.
		}
	}
}

func (r *relay) carry(inside *net.TCPConn) {
	defer panics.Catch(r.life, nil)
	defer inside.Close()
	r.open.Add(1)
	defer r.open.Add(-1)
	from := inside.RemoteAddr().(*net.TCPAddr).AddrPort()
	r.mu.Lock()
	next, expected := r.expected[from]
	delete(r.expected, from)
	r.mu.Unlock()
	if !expected {
		return
	}
	var read []byte
	if next.handler != nil {
		var served bool
		if read, served = next.handler(r.life, inside); served {
			return
		}
	}
	outside, err := next.dial(r.life)
	if err != nil {
		_ = inside.SetLinger(0)
		return
	}
	defer outside.Close()
	if len(read) > 0 {
		_, _ = outside.Write(read) // The copy will meet the same error.
	}
	// A reset, so that a broken answer does not pass for a whole one.
	abort := func() {
		_ = inside.SetLinger(0)
		inside.Close()
		outside.Close()
	}
	defer context.AfterFunc(r.life, abort)()
	var copying sync.WaitGroup
	for _, ends := range [][2]net.Conn{{inside, outside}, {outside, inside}} {
		copying.Go(func() {
			_, err := io.Copy(ends[0], ends[1])
			if half, ok := ends[0].(interface{ CloseWrite() error }); ok && err == nil {
				_ = half.CloseWrite()
			} else {
				abort()
			}
		})
	}
	copying.Wait()
}
