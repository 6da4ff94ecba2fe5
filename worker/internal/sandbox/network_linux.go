package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// network is a network namespace with nothing but a loopback device. A Go
// process cannot enter one, so a supervisor that was born in it, the keeper,
// starts each bwrap and makes the sockets that the worker uses there. The
// worker owns the namespace, and so may configure it through those sockets.
type network struct {
	keeper *box
	life   context.Context
	end    context.CancelFunc
	cell   *cell
	relay  *relay
	names  names
}

func newNetwork(ctx context.Context, self string, c *cell) (*network, error) {
	same := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: id, HostID: id, Size: 1}}
	}
	// The launcher limits each sandbox that the keeper starts.
	keeper, err := newBox(superviseOnHost(self, Limits{}, &syscall.SysProcAttr{
		Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, UidMappings: same(os.Geteuid()), GidMappings: same(os.Getegid()),
	}))
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	n := &network{keeper: keeper, life: life, end: end, cell: c}
	if err = n.raiseLoopback(ctx); err == nil {
		err = n.openExit(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, n.close())
	}
	return n, nil
}

func (n *network) close() error {
	n.end()
	return n.keeper.kill()
}

func (n *network) start(cmd Command) (Process, error) {
	return n.keeper.start(context.Background(), cmd)
}

// make has the keeper make a descriptor, which does not block.
func (n *network) make(ctx context.Context, what descriptor) (*os.File, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	e, err := n.keeper.ask(ctx, request{Make: what}, []*os.File{theirs})
	theirs.Close()
	if err != nil {
		return nil, err
	}
	if e.conn.Close(); e.first.Error != "" {
		return nil, errors.New(e.first.Error)
	}
	return receive(ours)
}

// receive returns the descriptor that a supervisor has sent.
func receive(from *net.UnixConn) (*os.File, error) {
	rights := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := from.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	header, data, _, err := unix.ParseOneSocketControlMessage(rights[:max(size, unix.CmsgLen(0))])
	if err != nil {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&unix.SocketControlMessage{Header: header, Data: data})
	if err != nil || len(fds) != 1 {
		return nil, errors.New("the worker has too many open files")
	}
	return os.NewFile(uintptr(fds[0]), "sandbox"), nil
}

// socket returns a new socket that prepare has worked on.
func (n *network) socket(ctx context.Context, what descriptor, prepare func(fd int) error) (*os.File, error) {
	file, err := n.make(ctx, what)
	if err != nil {
		return nil, err
	}
	if err := prepare(int(file.Fd())); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (n *network) raiseLoopback(ctx context.Context) error {
	file, err := n.socket(ctx, udp4Socket, func(fd int) error {
		device, err := unix.NewIfreq("lo")
		if err != nil {
			return err
		}
		device.SetUint16(unix.IFF_UP)
		return os.NewSyscallError("raising the loopback device", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, device))
	})
	if err != nil {
		return err
	}
	return file.Close()
}

func sockaddr(address netip.AddrPort) (descriptor, unix.Sockaddr) {
	if address.Addr().Is4() {
		return tcp4Socket, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return tcp6Socket, &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}

func bind(fd int, at unix.Sockaddr) error {
	return errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), os.NewSyscallError("bind", unix.Bind(fd, at)))
}

func (n *network) listen(ctx context.Context, address netip.AddrPort) (net.Listener, error) {
	what, at := sockaddr(address)
	file, err := n.socket(ctx, what, func(fd int) error { return errors.Join(bind(fd, at), unix.Listen(fd, unix.SOMAXCONN)) })
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return net.FileListener(file)
}

// taken reports whether something in the network listens at address.
func (n *network) taken(ctx context.Context, address netip.AddrPort) bool {
	what, at := sockaddr(address)
	file, err := n.socket(ctx, what, func(fd int) error { return bind(fd, at) })
	if err == nil {
		file.Close()
	}
	return errors.Is(err, unix.EADDRINUSE)
}

func (n *network) dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	what, to := sockaddr(address)
	file, err := n.socket(ctx, what, func(fd int) error {
		// Loopback answers at once, unless the server's backlog is full.
		for err := unix.Connect(fd, to); ; err = unix.Connect(fd, to) {
			if !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EALREADY) {
				return err
			} else if ctx.Err() != nil {
				return ctx.Err()
			}
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 100)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("dial %s in the run's own network: %w", address, err)
	}
	defer file.Close()
	return net.FileConn(file)
}
