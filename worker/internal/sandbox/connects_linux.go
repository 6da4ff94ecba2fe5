package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel holds up each connect() in an isolated cell until the worker has
// answered. That only opens ways out: a call that slips past it, or changes its
// address afterwards, is still in a network that leads nowhere.

// watchConnects filters this thread, and all that it starts.
func watchConnects() (int, error) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The call's number.
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_CONNECT, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	fd, err := filterCalls(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, filter)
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

// errCarryOn lets a call go ahead in the cell's own network.
var errCarryOn = errors.New("carry on")

func ioctl[T any](fd, request uintptr, argument *T) bool {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(unsafe.Pointer(argument))); errno != unix.EINTR {
			return errno == 0
		}
	}
}

// answerConnects gives each TCP socket that is being connected to answer, whose
// result is the call's. It returns when watch is closed.
func answerConnects(watch *os.File, answer func(socket int, to netip.AddrPort) error) {
	raw, err := watch.SyscallConn()
	for err == nil {
		err = raw.Read(func(fd uintptr) bool {
			// The ioctl would block whatever the descriptor's mode.
			ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			if _, err := unix.Poll(ready, 0); ready[0].Revents&unix.POLLIN == 0 {
				return errors.Is(err, unix.EINTR)
			}
			var call heldCall
			if !ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_RECV, &call) {
				return true
			}
			v := verdict{id: call.id}
			err := call.settle(fd, answer)
			if errno, ok := errors.AsType[unix.Errno](err); ok {
				v.errno = -int32(errno)
			} else if err != nil {
				v.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
			}
			ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_SEND, &v) // Fails only if the caller has left.
			return true
		})
	}
}

func (c *heldCall) settle(watch uintptr, answer func(int, netip.AddrPort) error) error {
	to, ok := c.address()
	if !ok {
		return errCarryOn
	}
	socket, err := borrow(int(c.thread), int(c.args[0]))
	if err != nil {
		return errCarryOn
	}
	defer unix.Close(socket)
	// If the call is no longer held, its thread's number may be a stranger's.
	if kind, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE); kind != unix.SOCK_STREAM || !ioctl(watch, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id) {
		return errCarryOn
	}
	return answer(socket, to)
}

func (c *heldCall) address() (to netip.AddrPort, ok bool) {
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
	return to, ip.IsValid() && to.Port() != 0
}

// borrow copies a descriptor of a thread's.
func borrow(thread, fd int) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	if err != nil {
		return 0, err
	}
	var pid int
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	if _, err := fmt.Sscan(rest, &pid); err != nil {
		return 0, err
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	fd, err = unix.PidfdGetfd(process, fd, 0)
	return fd, os.NewSyscallError("pidfd_getfd", err)
}
