package sandbox

import "golang.org/x/sys/unix"

// listeningPort returns the port on which a socket of a process listens, or 0 if it does not.
func listeningPort(pid, fd int) (uint16, error) {
	socket, err := borrow(pid, fd)
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	if listens, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens == 0 {
		return 0, nil
	}
	at, err := unix.Getsockname(socket)
	switch at := at.(type) {
	case *unix.SockaddrInet4:
		return uint16(at.Port), nil
	case *unix.SockaddrInet6:
		return uint16(at.Port), nil
	}
	return 0, err
}
