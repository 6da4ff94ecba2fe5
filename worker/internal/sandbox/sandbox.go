// Package sandbox starts every process of a run.
//
// Under bubblewrap or Landlock a run reaches its own directories and a read-only
// part of the system, and each role only its own processes. Under any kind, a run's
// processes end when its Cell is closed or the worker dies; with kind "none"
// that is best effort, and nothing is confined.
package sandbox

import (
	"context"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// The kinds of sandbox.
const (
	Bubblewrap = "bubblewrap"
	Landlock   = "landlock"
	None       = "none"
)

const insideProgram = "/opt/trestle"

// Config chooses a sandbox. The paths have no meaning for None, which confines nothing.
type Config struct {
	Kind   string
	Limits Limits
	// ReadOnly lists more host paths to expose, each under its own name.
	ReadOnly []string
	// Hide lists host paths to cover even where they lie in an exposed one.
	// Where one path contains another, the inner one decides.
	Hide []string
}

// Dirs are the directories of one run.
type Dirs struct {
	Workspace string // writable
	Temp      string // writable
	Program   string // read-only
	Mounts    []Mount
}

// Mount is a further directory, which runs may share. Its path inside is the same in every cell.
type Mount struct {
	// Name is that of an empty directory in Program, where bubblewrap shows it.
	Name, Path string
	Writable   bool
}

// MountPath returns where a kind of sandbox shows a mount.
func MountPath(kind string, m Mount) string {
	if kind == Bubblewrap {
		return filepath.Join(insideProgram, m.Name)
	}
	return m.Path
}

// Package returns the place of the workflow's files. It lies in Program, so that they can import the SDK.
func (d Dirs) Package() string { return filepath.Join(d.Program, "package") }

// Role says on whose behalf a command runs.
type Role int

// The roles. Shell commands see each other, as do Agent commands, and may
// leave processes running. A Program sees only its own descendants.
const (
	Program Role = iota
	Shell
	Agent
)

// Party is the commands that see each other, and have the same rights.
type Party struct {
	Role Role
	// Group sets some Agent commands apart from the rest. They all share one network.
	Group string
}

// Command describes a process. The caller closes its files once Start returns.
type Command struct {
	Role Role
	// Group is as in Party.
	Group string
	// Args[0] is looked up in the PATH of Env.
	Args []string
	// Dir is a path inside the cell; empty means the workspace.
	Dir string
	// Env is the whole environment: nothing of the worker's is inherited.
	Env []string
	// Mark, which may be empty, names the call that a Shell or Agent command and its descendants belong to.
	Mark string
	// A nil file is the null device.
	Stdin, Stdout, Stderr *os.File
	// ExtraFiles become descriptors 3 and up; at most 16.
	ExtraFiles []*os.File
}

// Sandbox makes cells. It is safe for concurrent use.
type Sandbox interface {
	Kind() string
	// Open makes a cell around host directories, which must exist and may be
	// filled later. It starts no process.
	Open(Dirs) (Cell, error)
	// Isolate is Open for a cell with a network of its own, which it leaves only
	// as Route allows. Where that cannot be enforced, the error has the code UNSUPPORTED.
	Isolate(ctx context.Context, dirs Dirs) (Cell, error)
	// Routes reports whether Route has any effect on a cell that is not isolated.
	Routes() bool
	// NetworkGaps says what a Way cannot hold a cell to on this machine.
	NetworkGaps() []string
}

// Way is how TCP connections leave a cell. A host is a name or an address, as the process
// gave it; on the host's network it is always an address. It must be safe for concurrent use.
type Way interface {
	// Admits may take as long as a look-up does. The port is 0 when a name is only looked up.
	Admits(role Role, host string, port uint16) bool
	// Leave connects to what was admitted.
	Leave(ctx context.Context, role Role, host string, port uint16) (net.Conn, error)
}

// Broker returns what may serve an admitted connection in the place of its host, or nil.
type Broker func(from Party, host string, port uint16) Handler

// Handler serves a connection to its end. Or else it returns what it has read, and the connection goes on to its host.
type Handler func(ctx context.Context, conn net.Conn) (read []byte, served bool)

// Cell holds the processes of one run. It is safe for concurrent use.
type Cell interface {
	// Inside returns the directories as the cell's processes see them.
	Inside() Dirs
	// Moved says that directories which the cell's processes know by the host's paths have
	// been renamed. Landlock's rules follow them. No other call may run at the same time.
	Moved(Dirs)
	// Start starts a command in a process group of its own; ctx bounds only
	// the start. A Program that cannot start may instead say so on its Stderr
	// and exit with a code other than 0.
	Start(ctx context.Context, cmd Command) (Process, error)
	// Route holds the cell's connections to a way. Call it before any command that connects; broker may be nil.
	// Under bubblewrap, Agent commands then get a network of their own even if the cell is not
	// isolated, and the servers on either side can still be reached from the other.
	Route(way Way, broker Broker)
	// DialOwn connects to a server of the cell's at a loopback address, and to no other.
	DialOwn(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	// ListenTCP offers the cell's processes a port of their 127.0.0.1; 0 picks
	// one. Unless the cell is isolated, the whole host can connect to it.
	ListenTCP(ctx context.Context, port uint16) (net.Listener, error)
	// Ports returns the TCP ports on which the cell's processes listen, in
	// ascending order. Without /proc there are none.
	Ports() []uint16
	// WatchConnects reports the TCP connections that are made from now on by a Program's worker
	// threads, and by those of its descendants and of Shell commands' that have a mark, or an ancestor
	// with one. Each waits until seen returns, so calls may overlap. DNS is left out, and so are servers
	// with the same mark. The result is false, and seen is never called, where the sandbox or the kernel cannot do this.
	WatchConnects(seen func(Connect)) bool
	// FollowChild comes before the Program starts a child with a mark. What it returns reports,
	// once that has ended, whether it has a living descendant. Without /proc there is none.
	FollowChild(mark string) (leftRunning func() bool)
	// Marks returns those of the living processes, and for each whether one of them listens on a TCP port.
	Marks() (listens map[string]bool)
	// KillMarked kills the processes that have a mark, and waits a moment for their end.
	KillMarked(mark string)
	// OpenFiles returns the inodes of the files that the cell's processes have open. Without /proc there are none.
	OpenFiles() []uint64
	// AgentsRunning reports whether any process of an Agent command is alive. Without /proc there is none.
	AgentsRunning() bool
	// ProgramIsAlone reports whether no process is alive but the Program itself. It needs /proc.
	ProgramIsAlone() bool
	// LeftRunning reports whether a Shell or Agent command, which has ended, has
	// a living descendant. On macOS it sees only the command's process group.
	LeftRunning(Process) bool
	// Pause stops every process, and holds back Start, until resume is called,
	// which must happen before the next Pause. A paused cell can be closed.
	Pause() (resume func())
	// PausedFor returns how long the cell has been paused in all, which timeouts leave out.
	PausedFor() time.Duration
	// Activity returns the processor time that the cell's processes have used, and whether one of them
	// wants a processor or the disk now. Without /proc it knows of neither.
	Activity() (processor time.Duration, runnable bool)
	// Usage may count shared pages many times over, unless it is exact, which takes longer.
	Usage(exact bool) Usage
	// MappedFiles returns the inodes of the files that the cell's processes can
	// write to through memory. Without /proc there are none.
	MappedFiles() []uint64
	// Close kills every process of the cell and returns when they are gone.
	Close() error
}

// Connect is a TCP connection that a process of a cell is about to make.
type Connect struct {
	// Mark is empty for a worker thread.
	Mark string
	// Host is a name only in an isolated cell.
	Host string
	Port uint16
	// Own says that it leads to another process of the cell.
	Own bool
}

// Process is a started command. It is safe for concurrent use.
type Process interface {
	// Wait returns the exit code, or 128 plus the signal that ended the process.
	Wait() (exitCode int, err error)
	// Signal signals what is left of the process group, which may be nothing.
	Signal(syscall.Signal) error
}

// New returns the sandbox that config names. If that kind does not work on
// this machine, the error is a *fault.Error with code UNAVAILABLE and the fix.
func New(ctx context.Context, config Config) (Sandbox, error) {
	if !mainCalled {
		return nil, fault.New(fault.Internal, "this binary cannot supervise a sandbox").
			WithHint("call sandbox.Main first in main or TestMain")
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := sealDescriptors(); err != nil {
		return nil, err
	}
	if config.Limits, err = config.Limits.settle(config.Kind); err != nil {
		return nil, err
	}
	switch config.Kind {
	case Landlock:
		return newLandlock(ctx, config, self)
	case Bubblewrap:
		return newBubblewrap(ctx, config, self)
	case None:
		return unconfined{self, config.Limits}, nil
	}
	return nil, fault.New(fault.Validation, "there is no sandbox called %q", config.Kind).
		WithHint("use %s, %s or %s", Bubblewrap, Landlock, None)
}

// sealDescriptors keeps from runs the descriptors that the worker's own parent
// left open, which every child would otherwise inherit.
func sealDescriptors() error {
	entries, err := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
	return err
}

// exitKilled is the exit code of a process that got SIGKILL.
const exitKilled = 128 + int(syscall.SIGKILL)

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
