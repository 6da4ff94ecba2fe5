package sandbox

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	insideWorkspace  = "/workspace"
	insideTemp       = "/tmp"
	insideProgram    = "/opt/trestle"
	insideSupervisor = "/.trestle/supervisor"
	nobody           = "65534"
)

type bubblewrap struct {
	bwrap, self string
	config      Config
	// intercepts says that connects can be watched in a cell that is not isolated.
	intercepts bool
}

func newBubblewrap(ctx context.Context, config Config, self string) (Sandbox, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return nil, fault.New(fault.Unavailable, "bubblewrap is not installed: there is no bwrap on the PATH").
			WithHint("install the bubblewrap package, for example with `apt install bubblewrap`")
	}
	b := &bubblewrap{bwrap: path, self: self, config: config, intercepts: canIntercept()}
	const hint = "it needs Linux 5.3 or later and user namespaces: check the sysctls user.max_user_namespaces and " +
		"kernel.apparmor_restrict_unprivileged_userns, and in a container its seccomp and AppArmor profiles"
	err = probe(ctx, b, "bubblewrap", hint)
	if err != nil && b.intercepts {
		// A setuid bwrap cannot start under our filter, and a container may forbid the filter.
		b.intercepts = false
		err = probe(ctx, b, "bubblewrap", hint)
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (*bubblewrap) Kind() string { return Bubblewrap }

func (b *bubblewrap) Open(dirs Dirs) (Cell, error) {
	c, l, err := b.prepare(dirs)
	if err != nil {
		return nil, err
	}
	l.start = ownChildren(nil)
	if b.intercepts {
		c.intercepts, l.start = true, ownChildren(c.observe)
	}
	c.supervise = b.supervisor(l)
	c.program = func(cmd Command) (tree, error) { return l.launch(cmd) }
	return c, nil
}

func (b *bubblewrap) Isolate(ctx context.Context, dirs Dirs, way Way) (Cell, error) {
	c, l, err := b.prepare(dirs)
	if err != nil {
		return nil, err
	}
	n, err := newNetwork(ctx, b.self, way, c.reportConnect)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), error(fault.New(fault.Unsupported, "this machine cannot give a run a network of its own: %v", err).
			WithHint("it needs Linux 5.6 or later, user.max_net_namespaces above 0, and kernel.yama.ptrace_scope below 3")))
	}
	l.start, l.files = n.start, resolverFiles()
	c.network, c.release, c.intercepts = n, n.close, true
	c.supervise = b.supervisor(l)
	c.program = func(cmd Command) (tree, error) { return l.launch(cmd) }
	return c, nil
}

// prepare returns a cell and its launcher, which do not yet know how to start a process.
func (b *bubblewrap) prepare(dirs Dirs) (*cell, launcher, error) {
	dirs, err := dirs.absolute()
	if err != nil {
		return nil, launcher{}, err
	}
	// For each run: a path to hide may have appeared since the last.
	host, copies, err := hostMounts(b.config)
	if err != nil {
		return nil, launcher{}, err
	}
	options := slices.Concat([]string{
		"--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
		"--cap-drop", "ALL", "--new-session", "--die-with-parent",
		"--proc", "/proc", "--dev", "/dev",
		"--bind", dirs.Workspace, insideWorkspace,
		"--bind", dirs.Temp, insideTemp,
		"--ro-bind", dirs.Program, insideProgram,
	}, host)
	// A root with no capabilities misleads programs: tar fails to give files away, and xterm to set its groups.
	if os.Geteuid() == 0 {
		options = append(options, "--uid", nobody, "--gid", nobody)
	}
	c := &cell{inside: Dirs{Workspace: insideWorkspace, Temp: insideTemp, Program: insideProgram}}
	return c, launcher{bwrap: b.bwrap, options: options, limits: b.config.Limits, copies: copies}, nil
}

func (b *bubblewrap) supervisor(l launcher) func(control, stderr *os.File) (tree, error) {
	return func(control, stderr *os.File) (tree, error) {
		return l.launch(Command{Args: []string{insideSupervisor, supervisorArg}, Dir: "/", Stderr: stderr, ExtraFiles: []*os.File{control}},
			"--as-pid-1", "--ro-bind", b.self, insideSupervisor)
	}
}
