package sandbox

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

var errStuck = errors.New("some of the run's processes did not end when killed")

// unconfined runs commands on the host. Each role still has a supervisor,
// which is what cleans up after a worker that was killed.
type unconfined struct {
	self   string
	limits Limits
}

func (unconfined) Kind() string { return None }

func (u unconfined) Open(dirs Dirs) (Cell, error) {
	dirs, err := dirs.absolute()
	if err != nil {
		return nil, err
	}
	supervise := superviseOnHost(u.self, u.limits, &syscall.SysProcAttr{Setsid: true})
	return &cell{inside: dirs, supervise: func(_ Party, control, stderr *os.File) (tree, error) { return supervise(control, stderr) }}, nil
}

func (unconfined) Isolate(context.Context, Dirs) (Cell, error) { return nil, cannotIsolate(None) }

func (unconfined) Routes() bool { return false }

func (unconfined) NetworkGaps() []string { return []string{gapEverything} }

const gapEverything = "a run's processes reach all that the worker does, private and metadata addresses too"

func cannotIsolate(kind string) error {
	return fault.New(fault.Unsupported, "the sandbox %q cannot give a run a network of its own", kind).
		WithHint("run it on a Linux worker that has bubblewrap")
}

func superviseOnHost(self string, limits Limits, attributes *syscall.SysProcAttr) func(control, stderr *os.File) (tree, error) {
	return func(control, stderr *os.File) (tree, error) {
		cmd := exec.Command(self, supervisorArg)
		cmd.Env, cmd.Dir, cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = []string{}, "/", stderr, []*os.File{control}, attributes
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		if err := limits.impose(cmd.Process.Pid); err != nil {
			_ = cmd.Process.Kill()
			_ = cmd.Wait()
			return nil, err
		}
		return hostSupervisor{watch(waitFor(cmd)), cmd.Process}, nil
	}
}

type hostSupervisor struct {
	*child
	process *os.Process
}

func (s hostSupervisor) Signal(signal syscall.Signal) error { return s.process.Signal(signal) }

func (s hostSupervisor) root() int {
	select {
	case <-s.done:
		return 0 // Its number may be a stranger's by now.
	default:
		return s.process.Pid
	}
}

// kill only waits: the supervisor kills its commands once its socket is closed.
func (s hostSupervisor) kill() error {
	_ = s.Signal(syscall.SIGCONT)
	err := s.awaitEnd()
	if err != nil {
		_ = s.Signal(syscall.SIGKILL)
	}
	return err
}

// child is a process whose end many may wait for.
type child struct {
	done chan struct{}
	code int
	err  error
}

// watch calls wait once.
func watch(wait func() (int, error)) *child {
	c := &child{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.code, c.err = wait()
	}()
	return c
}

func waitFor(cmd *exec.Cmd) func() (int, error) {
	return func() (int, error) {
		if err := cmd.Wait(); cmd.ProcessState == nil {
			return -1, err
		}
		return exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
	}
}

func (c *child) Wait() (int, error) {
	<-c.done
	return c.code, c.err
}

func (c *child) awaitEnd() error {
	select {
	case <-c.done:
		return nil
	case <-time.After(patience):
		return errStuck
	}
}
