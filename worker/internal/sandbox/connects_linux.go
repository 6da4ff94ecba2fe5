package sandbox

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/panics"
)

// The kernel holds up each connect() of a filtered process until the worker has
// answered. A call that is let go on may have changed its address by then, so no rule
// rests on that. In a cell's own network the filter only opens ways out, and such a call
// is still in a network that leads nowhere. On the host's network, see guardConnects.

// maxHeldCalls bounds the calls that one filter has the worker answer at once. Others wait in the kernel.
const maxHeldCalls = 256

// The instructions of a seccomp filter, and the places that it can load from.
const (
	load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	equals  = unix.BPF_JMP | unix.BPF_JEQ
	atLeast = unix.BPF_JMP | unix.BPF_JGE
	hasBit  = unix.BPF_JMP | unix.BPF_JSET
	give    = unix.BPF_RET

	callNumber, architecture, firstArgument = 0, 4, 16
)

// canIntercept reports whether the kernel lets us look at the socket of a held call.
// Yama forbids that from the given level of its ptrace_scope.
func canIntercept(forbiddenFrom int) bool {
	text, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if scope, _ := strconv.Atoi(strings.TrimSpace(string(text))); scope >= forbiddenFrom {
		return false
	}
	fd, err := borrow(os.Getpid(), 0)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// interceptConnects filters this thread, and all that it starts. The rules come first.
func interceptConnects(rules ...unix.SockFilter) (int, error) {
	filter := slices.Concat(rules, []unix.SockFilter{
		{Code: load, K: callNumber},
		{Code: equals, K: unix.SYS_CONNECT, Jf: 1},
		{Code: give, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: give, K: unix.SECCOMP_RET_ALLOW},
	})
	// Since Linux 5.19 we can keep a signal from interrupting a call that we are answering.
	fd, err := filterCalls(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, filter)
	if errors.Is(err, unix.EINVAL) {
		fd, err = filterCalls(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, filter)
	}
	if err != nil {
		return 0, err
	}
	return fd, unix.SetNonblock(fd, true)
}

func filterCalls(flags uintptr, filter []unix.SockFilter) (int, error) {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		return 0, os.NewSyscallError("seccomp", errno)
	}
	return int(fd), nil
}

// heldCall is the kernel's struct seccomp_notif.
type heldCall struct {
	id     uint64
	thread uint32
	_      [5]uint32
	args   [6]uint64
}

// verdict is the kernel's struct seccomp_notif_resp.
type verdict struct {
	id    uint64
	_     int64
	errno int32 // negated
	flags uint32
}

// connectCall is a held connect() of a TCP socket.
type connectCall struct {
	// pid is the caller, as the host numbers it, and socket our copy of its descriptor.
	pid, socket int
	// mainThread is false for the others, such as Node's worker threads.
	mainThread bool
	to         netip.AddrPort
	// raw is our copy of the address, which the caller can no longer change.
	raw []byte
	// held reports whether the caller still waits.
	held func() bool
}

// errCarryOn leaves a call to the kernel.
var errCarryOn = errors.New("carry on")

func ioctl[T any](filter syscall.RawConn, request uintptr, argument *T) (ok bool) {
	_ = filter.Control(func(fd uintptr) { // Fails only once the filter is closed.
		errno := unix.EINTR
		for errno == unix.EINTR {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(argument)))
		}
		ok = errno == 0
	})
	return ok
}

// answerConnects gives each call that the filter holds to answer, whose result is
// the call's. A slow answer holds up no other. It returns when held is closed.
func answerConnects(held *os.File, answer func(connectCall) error) {
	filter, err := held.SyscallConn()
	if err != nil {
		return
	}
	room := make(chan struct{}, maxHeldCalls)
	for awaitCall(filter) == nil {
		var call heldCall
		if !ioctl(filter, unix.SECCOMP_IOCTL_NOTIF_RECV, &call) {
			continue // The caller has left.
		}
		room <- struct{}{}
		go func() {
			defer func() { <-room }()
			v := verdict{id: call.id}
			err := panics.Try(context.Background(), func() error { return call.decide(filter, answer) })()
			if errno, ok := errors.AsType[unix.Errno](err); ok {
				v.errno = -int32(errno)
			} else if errors.Is(err, panics.Err) {
				v.errno = -int32(unix.EIO)
			} else if err != nil {
				v.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
			}
			ioctl(filter, unix.SECCOMP_IOCTL_NOTIF_SEND, &v) // Fails only if the caller has left.
		}()
	}
}

// awaitCall returns when a call can be received, which would block whatever the
// descriptor's mode. It fails once the filter is closed.
func awaitCall(filter syscall.RawConn) error {
	if filter.Read(holdsCall) == nil {
		return nil
	}
	// A signal can make the kernel give Go's poller an error, which that repeats until the next call comes.
	for ready := false; !ready; time.Sleep(time.Millisecond) {
		if err := filter.Control(func(fd uintptr) { ready = holdsCall(fd) }); err != nil {
			return err
		}
	}
	return nil
}

func holdsCall(filter uintptr) bool {
	for {
		ready := []unix.PollFd{{Fd: int32(filter), Events: unix.POLLIN}}
		_, err := unix.Poll(ready, 0)
		if interrupted := errors.Is(err, unix.EINTR) || ready[0].Revents == unix.POLLERR; !interrupted {
			return ready[0].Revents&unix.POLLIN != 0
		}
	}
}

func (c *heldCall) decide(filter syscall.RawConn, answer func(connectCall) error) error {
	to, raw, ok := c.address()
	if !ok {
		return errCarryOn
	}
	pid, err := statusField(int(c.thread), "Tgid")
	if err != nil {
		return errCarryOn
	}
	socket, err := borrow(pid, int(c.args[0]))
	if err != nil {
		return errCarryOn
	}
	defer unix.Close(socket)
	if kind, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE); kind != unix.SOCK_STREAM {
		return errCarryOn
	}
	// If the call is no longer held, its thread's number may be a stranger's.
	held := func() bool { return ioctl(filter, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id) }
	if !held() {
		return errCarryOn
	}
	return answer(connectCall{pid: pid, socket: socket, mainThread: pid == int(c.thread), to: to, raw: raw, held: held})
}

func (c *heldCall) address() (to netip.AddrPort, _ []byte, ok bool) {
	var raw [unix.SizeofSockaddrInet6]byte
	local := unix.Iovec{Base: &raw[0]}
	local.SetLen(len(raw))
	remote := unix.RemoteIovec{Base: uintptr(c.args[1]), Len: int(min(uint32(c.args[2]), uint32(len(raw))))}
	size, _ := unix.ProcessVMReadv(int(c.thread), []unix.Iovec{local}, []unix.RemoteIovec{remote}, 0)
	var ip netip.Addr
	switch family := binary.NativeEndian.Uint16(raw[:]); {
	case family == unix.AF_INET && size >= 8:
		ip = netip.AddrFrom4([4]byte(raw[4:]))
	case family == unix.AF_INET6 && size >= 24:
		ip = netip.AddrFrom16([16]byte(raw[8:])).Unmap()
	}
	to = netip.AddrPortFrom(ip, binary.BigEndian.Uint16(raw[2:]))
	return to, raw[:max(size, 0)], ip.IsValid() && to.Port() != 0
}

// borrow copies a descriptor of a process's.
func borrow(pid, fd int) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	fd, err = unix.PidfdGetfd(process, fd, 0)
	return fd, os.NewSyscallError("pidfd_getfd", err)
}

// statusField reads a number from a thread's status in /proc.
func statusField(thread int, name string) (number int, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	_, err = fmt.Sscan(rest, &number)
	return number, err
}
