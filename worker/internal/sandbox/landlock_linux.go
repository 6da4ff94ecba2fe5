package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// The versions of Landlock that brought what we use.
const (
	abiTruncate    = 3 // Linux 6.2
	abiNetwork     = 4 // Linux 6.7
	abiDevices     = 5
	abiScopes      = 6 // Linux 6.12
	abiUnixSockets = 9
)

// landlockABI is below 0 where the kernel has no Landlock.
var landlockABI = func() int {
	version, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return int(version)
}

// landlock confines without namespaces. A cell has a keeper, an unconfined
// supervisor, which starts the program and each role's supervisor in a domain
// of its own. A command can kill its role's supervisor, and the keeper then
// adopts whatever is left. Signals reach the keeper only before abiScopes.
type landlock struct {
	self   string
	abi    int
	config Config
	// guards says that the worker can make the connections of a cell.
	guards bool
}

func newLandlock(ctx context.Context, config Config, self string) (Sandbox, error) {
	l := &landlock{self: self, abi: landlockABI(), config: config, guards: canIntercept(2) && auditArch[runtime.GOARCH] != 0}
	const hint = "it needs Linux 6.2 or later, with landlock in the kernel's lsm= list"
	if l.abi < abiTruncate || l.abi < abiUnixSockets && auditArch[runtime.GOARCH] == 0 {
		return nil, fault.New(fault.Unavailable, "this kernel has no Landlock, or too old a one").WithHint(hint)
	}
	err := probe(ctx, l, "Landlock", hint)
	if err != nil && l.guards { // A container may forbid the filter.
		l.guards = false
		err = probe(ctx, l, "Landlock", hint)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (*landlock) Kind() string { return Landlock }

func (l *landlock) Routes() bool { return l.guards }

func (l *landlock) NetworkGaps() []string {
	if !l.guards {
		return []string{gapEverything + ", as the worker may not use pidfd_getfd or a seccomp listener"}
	}
	return hostNetworkGaps(l.abi)
}

func (*landlock) Isolate(context.Context, Dirs) (Cell, error) {
	return nil, cannotIsolate(Landlock)
}

func (l *landlock) Open(dirs Dirs) (Cell, error) {
	dirs, err := dirs.absolute()
	if err != nil {
		return nil, err
	}
	rules, err := l.ruleset(dirs)
	if err != nil {
		return nil, err
	}
	keeper, err := newBox(superviseOnHost(l.self, l.config.Limits, &syscall.SysProcAttr{Setsid: true}))
	if err != nil {
		rules.Close()
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	c := &cell{inside: dirs, keeper: keeper.root()}
	start := func(party Party, cmd Command) (tree, error) {
		ours, theirs, err := socketPair()
		if err != nil {
			return nil, err
		}
		defer ours.Close()
		p, err := keeper.startAs(life, request{Landlock: l.abi, Guard: l.guards}, cmd, theirs, rules)
		theirs.Close()
		if err != nil {
			return nil, err
		}
		if l.guards {
			held, err := receive(ours)
			if err != nil {
				return nil, errors.Join(err, p.Signal(syscall.SIGKILL))
			}
			context.AfterFunc(life, func() { held.Close() })
			go answerConnects(held, c.guard(party))
		}
		return kept{p.(*boxed)}, nil
	}
	c.program = func(cmd Command) (tree, error) { return start(Party{Role: Program}, cmd) }
	c.supervise = func(party Party, control, stderr *os.File) (tree, error) {
		return start(party, Command{Args: []string{l.self, supervisorArg}, Dir: "/", Stderr: stderr, ExtraFiles: []*os.File{control}})
	}
	c.release = func() error {
		defer rules.Close()
		defer end()
		return keeper.kill()
	}
	return c, nil
}

// kept is a process whose strays end with its keeper.
type kept struct{ *boxed }

func (k kept) kill() error { return k.Signal(syscall.SIGKILL) }
func (k kept) root() int   { return k.group }

// auditArch is how seccomp names the architectures whose calls we know.
var auditArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}

// spawnConfined starts a command in a new domain. Its last two files are a socket, over which any guard is sent, and the ruleset.
func spawnConfined(req request, files []uintptr) (pid int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so the confined thread ends here.
		own, socket, ruleset := files[:len(files)-2], files[len(files)-2], files[len(files)-1]
		err = confineThread(req.Landlock, ruleset)
		if err == nil && req.Guard {
			err = send(connectGuard, int(socket))
		}
		if err == nil {
			pid, err = spawn(req, own)
		}
	}()
	<-done
	return pid, err
}

// confineThread makes its own calls, since go-landlock restricts whole processes.
func confineThread(abi int, ruleset uintptr) error {
	// With no_new_privs, not even root gets its capabilities back from an exec.
	var none [2]unix.CapUserData
	err := errors.Join(
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]),
	)
	if err != nil {
		return fmt.Errorf("dropping privileges: %w", err)
	}
	if err := restrictSelf(ruleset); err != nil || abi >= abiUnixSockets {
		return err
	}
	// This Landlock would let a run talk to Docker's socket or an SSH agent's,
	// so the run gets no Unix sockets but pairs.
	_, err = filterCalls(0, []unix.SockFilter{
		{Code: load, K: architecture},
		{Code: equals, K: auditArch[runtime.GOARCH], Jf: 7},
		{Code: load, K: callNumber},
		{Code: atLeast, K: 0x40000000, Jt: 5}, // Of the x32 interface.
		{Code: equals, K: unix.SYS_IO_URING_SETUP, Jt: 4},
		{Code: equals, K: unix.SYS_SOCKET, Jf: 2},
		{Code: load, K: firstArgument},
		{Code: equals, K: unix.AF_UNIX, Jt: 1},
		{Code: give, K: unix.SECCOMP_RET_ALLOW},
		{Code: give, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	})
	return err
}

func restrictSelf(ruleset uintptr) error {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	return nil
}
