package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	insideWorkspace  = "/workspace"
	insideTemp       = "/tmp"
	insideSupervisor = "/.trestle/supervisor"
	nobody           = "65534"
)

type bubblewrap struct {
	bwrap, self string
	config      Config
	// intercepts says that connects can be guarded on the host's network.
	intercepts bool
	// cannotIsolate is why a cell can have no network of its own, or nil.
	cannotIsolate error
}

func newBubblewrap(ctx context.Context, config Config, self string) (Sandbox, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return nil, fault.New(fault.Unavailable, "bubblewrap is not installed: there is no bwrap on the PATH").
			WithHint("install the bubblewrap package, for example with `apt install bubblewrap`")
	}
	b := &bubblewrap{bwrap: path, self: self, config: config, intercepts: canIntercept(3) && auditArch[runtime.GOARCH] != 0}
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
	n, err := newNetwork(ctx, self, new(cell))
	if b.cannotIsolate = err; err == nil {
		return b, n.close()
	}
	return b, ctx.Err()
}

func (b *bubblewrap) Routes() bool { return b.intercepts }

func (b *bubblewrap) NetworkGaps() []string {
	switch {
	case b.cannotIsolate != nil && b.intercepts:
		return hostNetworkGaps(landlockABI())
	case b.cannotIsolate != nil:
		return []string{gapEverything}
	case !b.intercepts:
		return []string{"programs can reach a cloud's metadata address, and cannot reach the servers that their agents start"}
	}
	return nil
}

func (*bubblewrap) Kind() string { return Bubblewrap }

func (b *bubblewrap) Open(dirs Dirs) (Cell, error) {
	c, l, err := b.prepare(dirs)
	if err != nil {
		return nil, err
	}
	onHost := func(party Party) launcher {
		guarded := l
		if guarded.start = ownChildren(nil); b.intercepts {
			guarded.start = ownChildren(c.guard(party))
		}
		return guarded
	}
	c.intercepts = b.intercepts
	c.program = func(cmd Command) (tree, error) { return onHost(Party{Role: Program}).launch(cmd) }
	c.supervise = func(party Party, control, stderr *os.File) (tree, error) {
		if party.Role != Agent || c.route.Load() == nil || b.cannotIsolate != nil {
			return b.supervise(onHost(party), control, stderr)
		}
		// Only a run whose agents have commands pays for their network.
		if c.network.Load() == nil {
			n, err := newNetwork(context.Background(), b.self, c)
			if err != nil {
				return nil, fmt.Errorf("cannot give the agents a network of their own: %w", err)
			}
			c.network.Store(n)
		}
		return b.supervise(l.within(c.network.Load()), control, stderr)
	}
	return c, nil
}

func (b *bubblewrap) Isolate(ctx context.Context, dirs Dirs) (Cell, error) {
	c, l, err := b.prepare(dirs)
	if err != nil {
		return nil, err
	}
	c.isolated, c.intercepts = true, true
	n, err := newNetwork(ctx, b.self, c)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), error(fault.New(fault.Unsupported, "this machine cannot give a run a network of its own: %v", err).
			WithHint("it needs Linux 5.6 or later, user.max_net_namespaces above 0, and kernel.yama.ptrace_scope below 3")))
	}
	c.network.Store(n)
	l = l.within(n)
	c.supervise = func(_ Party, control, stderr *os.File) (tree, error) { return b.supervise(l, control, stderr) }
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
	for _, m := range dirs.Mounts {
		bind := "--ro-bind"
		if m.Writable {
			bind = "--bind"
		}
		options = append(options, bind, m.Path, MountPath(Bubblewrap, m))
	}
	// A root with no capabilities misleads programs: tar fails to give files away, and xterm to set its groups.
	if os.Geteuid() == 0 {
		options = append(options, "--uid", nobody, "--gid", nobody)
	}
	c := &cell{inside: Dirs{Workspace: insideWorkspace, Temp: insideTemp, Program: insideProgram}, ownDev: true}
	return c, launcher{bwrap: b.bwrap, options: options, limits: b.config.Limits, copies: copies, users: usersFor(b.config)}, nil
}

func (b *bubblewrap) supervise(l launcher, control, stderr *os.File) (tree, error) {
	return l.launch(Command{Args: []string{insideSupervisor, supervisorArg}, Dir: "/", Stderr: stderr, ExtraFiles: []*os.File{control}},
		"--as-pid-1", "--ro-bind", b.self, insideSupervisor)
}
