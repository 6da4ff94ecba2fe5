package sandbox

import (
	"net"
	"os"
	"syscall"
)

// The worker sends a supervisor one byte per exchange on the control socket.
// It carries a fresh socket for that exchange, then the command's descriptors.
// On the fresh socket the supervisor says that it is there, reads a request,
// and replies once, or for a command that started, again when that exits.

// supervisorArg marks a supervisor's command line. It holds the version of the
// exchange, as the binary on disk may be newer than the running worker.
const supervisorArg = "__sandbox-supervisor-v3"

// request starts Args, or sends what Make names over its one file, which is a
// socket, or asks whether Group's command has LeftRunning, or else signals Group.
type request struct {
	Args, Env []string
	Dir       string
	// Mark, unless 0, takes the place of the mark that the supervisor would give the command.
	Mark uint64
	// Landlock, unless 0, is the version of the ruleset that follows the command's files.
	Landlock int
	// Guard has a command under Landlock leave its connections to the worker.
	Guard  bool
	Make   descriptor
	Group  int
	Signal syscall.Signal
	// LeftRunning, unless 0, is the mark of the command that is asked about.
	LeftRunning uint64
}

// everyGroup, as a request's Group, stands for the groups of all commands.
const everyGroup = -1

// descriptor is something that only a process in a cell's network can make.
type descriptor int

const (
	tcp4Socket descriptor = iota + 1
	tcp6Socket
	udp4Socket
	// connectWatch holds up each connect() of the commands that start after it.
	connectWatch
	// connectGuard is connectWatch for the host's network.
	connectGuard
)

type reply struct {
	Error string
	Group int
	// Mark is what the command's descendants inherit; see markChildren.
	Mark        uint64
	ExitCode    int
	LeftRunning bool
}

// socketPair returns our end of a new connection, and the end to pass on.
func socketPair() (*net.UnixConn, *os.File, error) {
	// Not every system can set close-on-exec as it makes the sockets.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(fds[1]), "sandbox")
	ours, err := adoptSocket(fds[0])
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return ours, theirs, nil
}

func adoptSocket(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "sandbox")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
