package sandbox

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// becomeSupervisor keeps commands out of our memory and descriptors, and makes
// their orphans our children.
func becomeSupervisor() error {
	offerFirst(os.Getpid())
	return errors.Join(
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0),
	)
}

// markChildren gives the children that start from now on a mark, which all their
// descendants inherit. The mark is the soft limit on file locks, which Linux has
// not enforced since 2.4. Unlike a session, a variable or a descriptor, it
// survives all that a daemon does to detach itself.
func markChildren(mark uint64) { setMarkNumber(0, mark) }

func setMarkNumber(pid int, number uint64) {
	// Under a lower hard limit this fails, and only process groups are tracked.
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: number, Max: unix.RLIM_INFINITY}, nil)
}

// markNumber is 0 for a process that has ended.
func markNumber(pid int) uint64 {
	var limit unix.Rlimit
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit)
	return limit.Cur
}

// hasMarkedChild looks no deeper than our children, as a command's orphans become those.
func hasMarkedChild(mark uint64) bool {
	// Most commands leave no child at all, which one call can tell.
	if errors.Is(unix.Waitid(unix.P_ALL, 0, nil, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil), unix.ECHILD) {
		return false
	}
	return slices.ContainsFunc(children("/proc/self"), func(pid int) bool { return markNumber(pid) == mark })
}

// send makes a descriptor, and passes it over the socket to.
func send(what descriptor, to int) (err error) {
	var fd int
	const flags = unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	switch what {
	case tcp4Socket:
		fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|flags, 0)
	case tcp6Socket:
		fd, err = unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|flags, 0)
	case udp4Socket:
		fd, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|flags, 0)
	case connectWatch:
		fd, err = interceptConnects()
	case connectGuard:
		fd, err = interceptConnects(guardRules()...)
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Sendmsg(to, []byte{0}, unix.UnixRights(fd), nil, 0)
}
