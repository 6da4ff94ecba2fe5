package sandbox

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// namespace is a bwrap process and the pid namespace that it made.
type namespace struct {
	*child

	mu    sync.Mutex
	init  int // pid 1 of the namespace as the host numbers it, and its process group
	pidfd int // of init; -1 once it is gone
}

func (n *namespace) root() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pidfd < 0 {
		return 0
	}
	return n.init
}

func (n *namespace) findInit(info *os.File) error {
	_ = info.SetDeadline(time.Now().Add(patience))
	var report struct {
		PID int `json:"child-pid"`
	}
	if err := json.NewDecoder(info).Decode(&report); errors.Is(err, io.EOF) {
		return errors.New("it exited first")
	} else if err != nil {
		return err
	}
	// Closing the pipe before bwrap has finished with it would kill bwrap.
	_, _ = io.Copy(io.Discard, info)
	switch fd, err := unix.PidfdOpen(report.PID, 0); {
	case err == nil:
		n.init, n.pidfd = report.PID, fd
	case !errors.Is(err, unix.ESRCH):
		return os.NewSyscallError("pidfd_open", err)
	}
	return nil
}

// collapse ends what bwrap left. The kernel lets a namespace's init finish
// only when every other process in it is gone.
func (n *namespace) collapse() {
	_ = n.Signal(syscall.SIGKILL)
	if n.pidfd < 0 {
		return
	}
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(n.pidfd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
			break
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	// A worker that is pid 1 of its container has inherited the orphan.
	_ = unix.Waitid(unix.P_PIDFD, n.pidfd, nil, unix.WEXITED|unix.WNOHANG, nil)
	unix.Close(n.pidfd)
	n.pidfd = -1
}

func (n *namespace) Signal(signal syscall.Signal) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pidfd < 0 {
		return nil
	}
	err := error(unix.ESRCH)
	if signal != syscall.SIGKILL {
		err = syscall.Kill(-n.init, signal)
	}
	// Until bwrap has finished setting up there is no group, and no handler to run.
	if errors.Is(err, unix.ESRCH) {
		err = unix.PidfdSendSignal(n.pidfd, syscall.SIGKILL, nil, 0)
	}
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}

func (n *namespace) kill() error {
	if err := n.Signal(syscall.SIGKILL); err != nil {
		return err
	}
	return n.awaitEnd()
}
