// Package daemon runs a helper program that must not outlive us.
package daemon

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

const keptOutput = 2048

// Process is a program with its descendants.
type Process struct {
	pid  int
	done chan struct{}

	mu     sync.Mutex
	stderr []byte
}

// Start runs a program with dir as its home and none of our environment but
// PATH. files become its descriptors from 3, and are closed here.
func Start(dir string, args, env []string, files ...*os.File) (*Process, error) {
	p, cmd := &Process{done: make(chan struct{})}, exec.Command(args[0], args[1:]...)
	// TMPDIR is relative because a socket's path has room for about 100 bytes.
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=.", "LANG=C.UTF-8"}, env...)
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = dir, files, attributes()
	// Descendants hold stderr open, so waiting for its end is waiting for theirs.
	cmd.Stderr, cmd.WaitDelay = p, 5*time.Second
	started := make(chan error)
	go func() {
		defer close(p.done)
		runtime.LockOSThread() // The kernel kills the program when the thread that started it ends.
		err := cmd.Start()
		if err == nil {
			p.pid = cmd.Process.Pid
		}
		if started <- err; err == nil {
			_ = cmd.Wait()
			_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		}
	}()
	err := <-started
	for _, file := range files {
		file.Close()
	}
	return p, err
}

// Write keeps the end of the program's stderr.
func (p *Process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stderr = append(p.stderr, text...)
	p.stderr = p.stderr[max(0, len(p.stderr)-keptOutput):]
	return len(text), nil
}

// LastWords is the end of what the program has written to stderr.
func (p *Process) LastWords() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.TrimSpace(string(p.stderr))
}

// Done is closed when the program has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill returns when the program and its descendants are gone.
func (p *Process) Kill() {
	select {
	case <-p.done: // Its number may be another's by now.
	default:
		_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		<-p.done
	}
}
