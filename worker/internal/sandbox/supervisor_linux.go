package sandbox

import (
	"errors"
	"os"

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
		fd, err = watchConnects()
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Sendmsg(to, []byte{0}, unix.UnixRights(fd), nil, 0)
}
