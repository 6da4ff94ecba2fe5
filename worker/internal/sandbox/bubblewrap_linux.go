package sandbox

import (
	"cmp"
	"context"
	"errors"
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
}

func newBubblewrap(ctx context.Context, config Config, self string) (Sandbox, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return nil, fault.New(fault.Unavailable, "bubblewrap is not installed: there is no bwrap on the PATH").
			WithHint("install the bubblewrap package, for example with `apt install bubblewrap`")
	}
	b := &bubblewrap{bwrap: path, self: self, config: config}
	const hint = "it needs Linux 5.3 or later and user namespaces: check the sysctls user.max_user_namespaces and " +
		"kernel.apparmor_restrict_unprivileged_userns, and in a container its seccomp and AppArmor profiles"
	if err := probe(ctx, b, "bubblewrap", hint); err != nil {
		return nil, err
	}
	return b, nil
}

func (*bubblewrap) Kind() string { return Bubblewrap }

func (b *bubblewrap) Open(dirs Dirs) (Cell, error) {
	c, err := b.open(dirs, launcher{start: startOwnChild})
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (b *bubblewrap) Isolate(ctx context.Context, dirs Dirs, way Way) (Cell, error) {
	n, err := newNetwork(ctx, b.self, way)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), error(fault.New(fault.Unsupported, "this machine cannot give a run a network of its own: %v", err).
			WithHint("it needs Linux 5.6 or later, user.max_net_namespaces above 0, and kernel.yama.ptrace_scope below 3")))
	}
	c, err := b.open(dirs, launcher{start: n.start, files: resolverFiles()})
	if err != nil {
		return nil, errors.Join(err, n.close())
	}
	c.network, c.release = n, n.close
	return c, nil
}

func (b *bubblewrap) open(dirs Dirs, l launcher) (*cell, error) {
	dirs, err := dirs.absolute()
	if err != nil {
		return nil, err
	}
	// For each run: a path to hide may have appeared since the last.
	host, copies, err := hostMounts(b.config)
	if err != nil {
		return nil, err
	}
	l.copies = copies
	l.bwrap, l.limits, l.options = b.bwrap, b.config.Limits, slices.Concat([]string{
		"--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
		"--cap-drop", "ALL", "--new-session", "--die-with-parent",
		"--proc", "/proc", "--dev", "/dev",
		"--bind", dirs.Workspace, insideWorkspace,
		"--bind", dirs.Temp, insideTemp,
		"--ro-bind", dirs.Program, insideProgram,
	}, host)
	inside := Dirs{Workspace: insideWorkspace, Temp: insideTemp, Program: insideProgram}
	// A root with no capabilities misleads programs: tar fails to give files away, and xterm to set its groups.
	if os.Geteuid() == 0 {
		l.options = append(l.options, "--uid", nobody, "--gid", nobody)
	}
	return &cell{
		host: dirs, inside: inside,
		program: func(cmd Command) (tree, error) { return l.launch(cmd) },
		supervise: func(control, stderr *os.File) (tree, error) {
			return l.launch(Command{Args: []string{insideSupervisor, supervisorArg}, Dir: "/", Stderr: stderr, ExtraFiles: []*os.File{control}},
				"--as-pid-1", "--ro-bind", b.self, insideSupervisor)
		},
	}, nil
}
