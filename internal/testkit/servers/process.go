// Package servers starts real PostgreSQL, Redis, Vault and S3 servers for tests.
//
// Each listens on loopback only, wants a password, keeps its port and data over
// Stop and Start, and dies with the process that started it.
package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Generous, since a busy machine starts many servers at once.
const (
	startTimeout = 2 * time.Minute
	stopTimeout  = time.Minute
)

// Process is a program that can be stopped and started again.
type Process struct {
	// Args is the program's path and its arguments.
	Args []string
	// Env is all of its environment. A change applies from the next Start.
	Env []string
	// Dir is its working directory, and holds its log.
	Dir string
	// Ready is called until it returns nil, to end Start.
	Ready func(context.Context) error
	// StopSignal and KillSignal are SIGTERM and SIGKILL unless set.
	StopSignal, KillSignal syscall.Signal

	notRoot bool

	mu  sync.Mutex
	run *run
}

// run is one life of a Process.
type run struct {
	process *os.Process
	exited  chan struct{}
	err     error
}

// Start runs the program and waits until it is ready. It does nothing more than
// wait if the program is running.
func (p *Process) Start() error {
	r, err := p.launch()
	if err != nil {
		return fmt.Errorf("starting %s: %w", p.Args[0], err)
	}
	for began := time.Now(); ; {
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		err := p.Ready(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if time.Since(began) > startTimeout {
			p.Kill()
			return fmt.Errorf("%s was not ready after %s: %w\n%s", p.Args[0], startTimeout, err, p.logTail())
		}
		select {
		case <-r.exited:
			return errors.Join(fmt.Errorf("%s ended before it was ready:\n%s", p.Args[0], p.logTail()), r.err)
		case <-time.After(PollPause(began)):
		}
	}
}

// PollPause is how long to rest between two looks of a wait. It grows with the
// wait, so that a short one ends soon and a long one leaves the processor to others.
func PollPause(began time.Time) time.Duration {
	return min(15*time.Millisecond+time.Since(began)/5, 150*time.Millisecond)
}

func (p *Process) launch() (*run, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run != nil {
		select {
		case <-p.run.exited:
		default:
			return p.run, nil
		}
	}
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(p.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := p.command(p.Args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	cancel, err := atExit(`kill -"$1" "$2"`, strconv.Itoa(int(cmp.Or(p.KillSignal, syscall.SIGKILL))), strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	r := &run{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		r.err = cmd.Wait()
		cancel()
		close(r.exited)
	}()
	p.run = r
	return r, nil
}

func (p *Process) command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = p.Dir, slices.Concat([]string{"HOME=" + p.Dir, "PATH=" + os.Getenv("PATH"), "GOGC=" + os.Getenv("GOGC")}, p.Env)
	// In a group of its own, so that Ctrl-C reaches only the process that tidies up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if p.notRoot && os.Geteuid() == 0 {
		hideRoot(cmd.SysProcAttr)
	}
	return cmd
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// PID is the ID of the latest process started.
func (p *Process) PID() int { return p.current().process.Pid }

// Exited is closed once the latest process started has ended.
func (p *Process) Exited() <-chan struct{} { return p.current().exited }

// Signal sends a signal, such as SIGSTOP or SIGCONT, and does not wait.
func (p *Process) Signal(signal os.Signal) error { return p.current().process.Signal(signal) }

// Kill ends the program with no chance to tidy up, and waits until it is gone.
func (p *Process) Kill() {
	if r := p.current(); r != nil {
		_ = r.process.Signal(cmp.Or(p.KillSignal, syscall.SIGKILL)) // Fails only if it has ended.
		_ = r.process.Signal(syscall.SIGCONT)
		<-r.exited
	}
}

// Stop asks the program to end and waits. It fails unless the exit status is 0.
func (p *Process) Stop() error {
	r := p.current()
	_ = r.process.Signal(cmp.Or(p.StopSignal, syscall.SIGTERM)) // Fails only if it has ended.
	_ = r.process.Signal(syscall.SIGCONT)
	select {
	case <-r.exited:
	case <-time.After(stopTimeout):
		p.Kill()
		return fmt.Errorf("%s did not stop within %s:\n%s", p.Args[0], stopTimeout, p.logTail())
	}
	if r.err != nil {
		return fmt.Errorf("%s: %w\n%s", p.Args[0], r.err, p.logTail())
	}
	return nil
}

// LogFile holds the output of every start.
func (p *Process) LogFile() string { return filepath.Join(p.Dir, "output.log") }

// Log returns what LogFile holds.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.LogFile()) // There is none before the first start.
	return string(log)
}

func (p *Process) logTail() string {
	lines := strings.SplitAfter(p.Log(), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "")
}
