package node

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/sdk"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	startTimeout = time.Minute
	// lastOutput bounds the wait for a pipe that an unconfined stray process holds open.
	lastOutput = 500 * time.Millisecond
	// maxPipeBytes is the most that Linux lets a pipe hold, unless root says otherwise.
	maxPipeBytes = 1 << 20
	systemPath   = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// Process is a Node process in a cell of its own.
type Process struct {
	*Channel
	Cell sandbox.Cell
	// Dirs are the cell's directories as the worker sees them.
	Dirs sandbox.Dirs
	// Env is the environment that it started with.
	Env map[string]string
	// Node is the path of its executable.
	Node string

	dir string
	// wrapsSSH says that ssh is given settings which name the workspace.
	wrapsSSH bool
	// named holds the workspace and $TMPDIR in place of dir, after MoveInto.
	named          *workdir.Dir
	stdout, stderr *os.File
	files          []*os.File // the worker's ends of all pipes
	copying        sync.WaitGroup
	exited         chan struct{}
	exitCode       int
}

// start returns a process that has said Ready.
func (p *Pool) start(ctx context.Context, needs Needs) (_ *Process, err error) {
	dir, err := os.MkdirTemp(p.dir, "run-")
	if err != nil {
		return nil, err
	}
	process := &Process{Node: p.node.Path, dir: dir, exited: make(chan struct{})}
	defer func() {
		if err != nil {
			_ = process.Close()
		}
	}()
	if err := process.layOut(needs.Mounts); err != nil {
		return nil, err
	}
	if needs.Isolated {
		process.Cell, err = p.sandbox.Isolate(ctx, process.Dirs)
	} else {
		process.Cell, err = p.sandbox.Open(process.Dirs)
	}
	if err != nil {
		return nil, err
	}
	inside, path := process.Cell.Inside(), systemPath
	if p.sandbox.Kind() == sandbox.None && os.Getenv("PATH") != "" {
		path = os.Getenv("PATH")
	}
	process.Env = map[string]string{
		"PATH": filepath.Dir(p.node.Path) + ":" + path, "HOME": inside.Workspace, "TMPDIR": inside.Temp, "LANG": "C.UTF-8",
	}
	if err := process.addDefaults(p.sandbox.Kind()); err != nil {
		return nil, err
	}
	if err := process.addFiles(needs.Files); err != nil {
		return nil, err
	}
	if err := process.launch(ctx, p.node.Path, Environ(process.Env, needs.Env), needs.Inspected); err != nil {
		return nil, err
	}
	if err := process.awaitReady(ctx); err != nil {
		return nil, err
	}
	return process, nil
}

func (p *Process) launch(ctx context.Context, node string, env []string, inspected bool) error {
	entry, theirs := sdk.HostFile, make([]*os.File, 4) // descriptors 1 to 4
	if inspected {
		entry, theirs = sdk.InspectedFile, make([]*os.File, 6)
		if err := os.WriteFile(filepath.Join(p.Dirs.Program, entry), sdk.InspectedHost(), 0o444); err != nil {
			return err
		}
	}
	for i := range theirs {
		ours, other, err := os.Pipe()
		if err != nil {
			return err
		}
		if i == 2 || i == 4 { // The process reads these.
			ours, other = other, ours
		}
		defer other.Close()
		p.files, theirs[i] = append(p.files, ours), other
	}
	p.stdout, p.stderr, p.Channel = p.files[0], p.files[1], NewChannel(p.files[3], p.files[2])
	started, err := p.Cell.Start(ctx, sandbox.Command{
		Role: sandbox.Program, Args: []string{node, filepath.Join(p.Cell.Inside().Program, entry)}, Env: env,
		Stdout: theirs[0], Stderr: theirs[1], ExtraFiles: theirs[2:],
	})
	if err != nil {
		return err
	}
	go func() {
		defer close(p.exited)
		p.exitCode, _ = started.Wait()
	}()
	return nil
}

// Inspector returns the two ends of the inspector of a process that was started with one.
func (p *Process) Inspector() (messages io.Reader, commands io.Writer) { return p.files[5], p.files[4] }

func (p *Process) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = p.Kill() })
	message, err := p.Receive()
	if stop() && err == nil && message.GetReady() != nil {
		return nil
	}
	_ = p.Kill()
	said, _ := io.ReadAll(io.LimitReader(p.stderr, 1<<20))
	return fault.New(fault.Internal, "Node.js did not start: %s", strings.TrimSpace(string(said))).
		WithHint("check NODE_OPTIONS if the run sets it, and the worker's --node")
}

// Environ lays each environment over those before it, as NAME=value pairs.
func Environ(layers ...map[string]string) []string {
	all := map[string]string{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		pairs = append(pairs, name+"="+all[name])
	}
	return pairs
}

// CopyOutput passes on what is written straight to descriptors 1 and 2, by
// child processes and by Node when it dies.
func (p *Process) CopyOutput(ctx context.Context, stdout, stderr io.Writer) {
	p.copying.Go(panics.Guard(ctx, func() { drain(stdout, p.stdout) }))
	p.copying.Go(panics.Guard(ctx, func() { drain(stderr, p.stderr) }))
}

// drain copies until the pipe ends or its deadline passes, and then what it still holds.
func drain(to io.Writer, pipe *os.File) {
	_, err := io.Copy(to, pipe)
	raw, _ := pipe.SyscallConn()
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		buffer := make([]byte, 4096)
		for range maxPipeBytes / len(buffer) {
			n, _ := syscall.Read(int(fd), buffer)
			if n <= 0 {
				return
			}
			_, _ = to.Write(buffer[:n])
		}
	})
}

// AwaitOutput returns, after Kill, when CopyOutput has passed on everything.
func (p *Process) AwaitOutput() { p.copying.Wait() }

// ExitCode waits a moment for a process whose channel has ended. ok is false if it lives on.
func (p *Process) ExitCode() (code int, ok bool) {
	select {
	case <-p.exited:
		return p.exitCode, true
	case <-time.After(2 * time.Second):
		return 0, false
	}
}

// Kill ends every process of the cell, and with that every read and write of the channel.
func (p *Process) Kill() (err error) {
	if p.Cell != nil {
		err = p.Cell.Close()
	}
	for _, file := range p.files {
		_ = file.SetDeadline(time.Now().Add(lastOutput))
	}
	return err
}

// Close kills the processes and removes their files.
func (p *Process) Close() error {
	err := p.Kill()
	for _, file := range p.files {
		file.Close()
	}
	if p.named != nil {
		err = errors.Join(err, p.named.Close())
	}
	return errors.Join(err, workdir.Remove(p.dir))
}
