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
}

func newLandlock(ctx context.Context, config Config, self string) (Sandbox, error) {
	l := &landlock{self: self, abi: landlockABI(), config: config}
	const hint = "it needs Linux 6.2 or later, with landlock in the kernel's lsm= list"
	if l.abi < abiTruncate || l.abi < abiUnixSockets && auditArch[runtime.GOARCH] == 0 {
		return nil, fault.New(fault.Unavailable, "this kernel has no Landlock, or too old a one").WithHint(hint)
	}
	if err := probe(ctx, l, "Landlock", hint); err != nil {
		return nil, err
	}
	return l, nil
}

func (*landlock) Kind() string { return Landlock }

func (*landlock) Isolate(context.Context, Dirs, Way) (Cell, error) {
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
	start := func(cmd Command) (tree, error) {
		p, err := keeper.startAs(context.Background(), request{Landlock: l.abi}, cmd, rules)
		if err != nil {
			return nil, err
		}
		return kept{p.(*boxed)}, nil
	}
	return &cell{
		inside: dirs, program: start, keeper: keeper.root(),
		supervise: func(control, stderr *os.File) (tree, error) {
			return start(Command{Args: []string{l.self, supervisorArg}, Dir: "/", Stderr: stderr, ExtraFiles: []*os.File{control}})
		},
		release: func() error {
			defer rules.Close()
			return keeper.kill()
		},
	}, nil
}

// kept is a process whose strays end with its keeper.
type kept struct{ *boxed }

func (k kept) kill() error { return k.Signal(syscall.SIGKILL) }
func (k kept) root() int   { return k.group }

// auditArch is how seccomp names the architectures whose calls we know.
var auditArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}

// spawnConfined starts a command in a new domain. The last file is its ruleset.
func spawnConfined(req request, files []uintptr) (pid int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // Never unlocked, so the confined thread ends here.
		if err = confineThread(req.Landlock, files[len(files)-1]); err == nil {
			pid, err = spawn(req, files[:len(files)-1])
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
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	if abi >= abiUnixSockets {
		return nil
	}
	// This Landlock would let a run talk to Docker's socket or an SSH agent's,
	// so the run gets no Unix sockets but pairs.
	const load, equals, atLeast, give = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JGE, unix.BPF_RET
	_, err = filterCalls(0, []unix.SockFilter{
		{Code: load, K: 4},
		{Code: equals, K: auditArch[runtime.GOARCH], Jf: 7},
		{Code: load},                          // The call's number.
		{Code: atLeast, K: 0x40000000, Jt: 5}, // Of the x32 interface.
		{Code: equals, K: unix.SYS_IO_URING_SETUP, Jt: 4},
		{Code: equals, K: unix.SYS_SOCKET, Jf: 2},
		{Code: load, K: 16}, // Its first argument.
		{Code: equals, K: unix.AF_UNIX, Jt: 1},
		{Code: give, K: unix.SECCOMP_RET_ALLOW},
		{Code: give, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	})
	return err
}
