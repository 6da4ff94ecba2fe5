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
)

// maxRelayed is how many connections may be open out of one cell.
const maxRelayed = 1024

// No process of a cell may bind a port this low, so none clashes with these.
var (
	relayAt    = netip.MustParseAddrPort("127.0.0.53:1")
	resolverAt = netip.MustParseAddrPort("127.0.0.53:53")
)

// relay carries connections out of an isolated cell. A socket that is headed
// for an admitted host is connected to the relay instead, so no program needs
// to know of a proxy.
type relay struct {
	*network
	life context.Context
	way  Way
	// report is told of each connection before it is made, and whether that leaves the cell.
	report func(call connectCall, host string, leaves bool)
	names  names
	open   atomic.Int32

	mu sync.Mutex
	// expected has the other half of each connection on its way to the relay, by its source.
	expected map[netip.AddrPort]func() (net.Conn, error)
}

// openRelay serves until life ends.
func (n *network) openRelay(ctx, life context.Context, way Way, report func(connectCall, string, bool)) error {
	// Better to learn now than at a run's first connection that this is forbidden.
	fd, err := borrow(n.keeper.tree.(hostSupervisor).process.Pid, 0)
	if err != nil {
		return err
	}
	unix.Close(fd)
	closeLater := func(c io.Closer) { context.AfterFunc(life, func() { c.Close() }) }
	listener, err := n.listen(ctx, relayAt)
	if err != nil {
		return err
	}
	closeLater(listener)
	_, at := sockaddr(resolverAt)
	file, err := n.socket(ctx, udp4Socket, func(fd int) error { return unix.Bind(fd, at) })
	if err != nil {
		return err
	}
	defer file.Close()
	queries, err := net.FilePacketConn(file)
	if err != nil {
		return err
	}
	closeLater(queries)
	watch, err := n.make(ctx, connectWatch)
	if err != nil {
		return err
	}
	closeLater(watch)
	r := &relay{network: n, life: life, way: way, report: report, expected: map[netip.AddrPort]func() (net.Conn, error){}}
	go r.names.serve(queries, way)
	go r.accept(listener)
	go answerConnects(watch, r.connect)
	return nil
}

func (r *relay) connect(call connectCall) error {
	to := call.to
	host, own := r.names.host(to.Addr()), to.Addr().IsLoopback() || to.Addr().IsUnspecified()
	admitted := r.way.Admits(host, to.Port())
	leave := func() (net.Conn, error) { return r.way.Leave(r.life, host, to.Port()) }
	switch {
	case own && (!admitted || r.taken(r.life, to)):
		r.report(call, host, false)
		return errCarryOn
	case !admitted:
		return unix.EACCES
	case r.open.Load() >= maxRelayed:
		return unix.EMFILE
	case own:
		// Whoever waits for a server of the run's to start must be refused until it has.
		ctx, cancel := context.WithTimeout(r.life, time.Second)
		defer cancel()
		conn, err := r.way.Leave(ctx, host, to.Port())
		if err != nil {
			return errCarryOn
		}
		unclaimed := time.AfterFunc(patience, func() { conn.Close() })
		leave = func() (net.Conn, error) {
			unclaimed.Stop()
			return conn, nil
		}
	}
	r.report(call, host, true)
	return r.divert(call.socket, leave)
}

func (r *relay) divert(socket int, leave func() (net.Conn, error)) error {
	_, to := sockaddr(relayAt)
	if family, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN); family == unix.AF_INET6 {
		_ = unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // Or else connect says what is wrong.
		to = &unix.SockaddrInet6{Addr: relayAt.Addr().As16(), Port: int(relayAt.Port())}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	err := unix.Connect(socket, to)
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	switch from, _ := unix.Getsockname(socket); from := from.(type) {
	case *unix.SockaddrInet4:
		r.expected[netip.AddrPortFrom(netip.AddrFrom4(from.Addr), uint16(from.Port))] = leave
	case *unix.SockaddrInet6:
		r.expected[netip.AddrPortFrom(netip.AddrFrom16(from.Addr).Unmap(), uint16(from.Port))] = leave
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
	defer inside.Close()
	r.open.Add(1)
	defer r.open.Add(-1)
	from := inside.RemoteAddr().(*net.TCPAddr).AddrPort()
	r.mu.Lock()
	leave := r.expected[from]
	delete(r.expected, from)
	r.mu.Unlock()
	if leave == nil {
		return
	}
	outside, err := leave()
	if err != nil {
		_ = inside.SetLinger(0)
		return
	}
	defer outside.Close()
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
