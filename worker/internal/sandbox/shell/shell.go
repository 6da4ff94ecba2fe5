// Package shell runs one command line with bash in a run's sandbox.
//
// Run returns when the shell exits, with everything that it wrote. What the
// shell left in the background keeps running until the cell is closed, and
// its later output is discarded.
package shell

import (
	"context"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	// MaxScript is the size of the longest script, in bytes.
	MaxScript = 16 << 20
	// maxArgument is safely under the kernel's limit of 128 KiB for one argument.
	maxArgument = 100 << 10
	// lingerTime is how long a process may outlive the shell and not count as left
	// running. A filter such as >(tee log) needs that, on a busy machine too.
	lingerTime = 250 * time.Millisecond
	// loader runs a longer script from descriptor 3.
	loader = `BASH_EXECUTION_STRING=$(command -p cat <&3) || exit 126; exec 3<&-; eval "$BASH_EXECUTION_STRING"`
)

// grace is the time between TERM and KILL.
var grace = 5 * time.Second

// Request is a command line to run. It gets no standard input.
type Request struct {
	// Role is sandbox.Shell or sandbox.Agent.
	Role sandbox.Role
	// Group is as in sandbox.Party.
	Group  string
	Script string
	// Dir is a path inside the cell; empty means the workspace.
	Dir string
	// Env is the whole environment.
	Env []string
	// Mark is as in sandbox.Command.
	Mark string
	// Timeout is no limit when zero. It does not run while the cell is paused.
	Timeout time.Duration
	// Stdout and Stderr are never called at once, or after Run returns. Nil discards.
	Stdout, Stderr io.Writer
	// ExtraFiles become descriptors 3 and up, for a script under 100 KiB.
	ExtraFiles []*os.File
}

// Result says how a command line ended.
type Result struct {
	// ExitCode is 128 plus the signal, if one ended the shell. After a timeout
	// it is 143, or 137 if the shell outlasted TERM by five seconds.
	ExitCode int
	TimedOut bool
	// LeftRunning says that a Shell command left a process alive, as `npm start &`
	// does. It is false after a timeout, which ends the command's group.
	LeftRunning bool
}

// Run runs req. A non-zero exit is not an error. If ctx ends or a writer
// fails, Run kills the command's process group and returns that error.
func Run(ctx context.Context, cell sandbox.Cell, req Request) (Result, error) {
	out := newOutput(ctx)
	process, err := start(ctx, cell, req, out)
	if err != nil {
		out.drain()
		return Result{}, err
	}
	result, err := wait(ctx, cell, process, req.Timeout, out.failed)
	ended := time.Now()
	out.drain()
	if out.err != nil {
		// The writer may have failed only now, with the group's last words.
		_ = process.Signal(syscall.SIGKILL)
		return result, out.err
	}
	if err == nil && !result.TimedOut && req.Role == sandbox.Shell {
		result.LeftRunning = Outlasts(ended, func() bool { return cell.LeftRunning(process) })
	}
	return result, err
}

// Outlasts reports whether something that a command started is still alive a moment after its end.
func Outlasts(ended time.Time, alive func() bool) bool {
	deadline := ended.Add(lingerTime)
	for pause := time.Millisecond; alive(); pause *= 2 {
		if time.Now().After(deadline) {
			return true
		}
		time.Sleep(min(pause, time.Until(deadline)))
	}
	return false
}

func start(ctx context.Context, cell sandbox.Cell, req Request, out *output) (_ sandbox.Process, err error) {
	if len(req.Script) > MaxScript {
		return nil, fault.New(fault.LimitExceeded, "the command is %d bytes long, and the limit is %d", len(req.Script), MaxScript).
			WithHint("put large data in a file")
	}
	if strings.Contains(req.Script, "\x00") {
		return nil, fault.New(fault.Validation, "the command holds a NUL character").
			WithHint(`write it as an escape, as in printf '\0'`)
	}
	// Without --norc, bash may take its caller for a remote shell and read ~/.bashrc.
	cmd := sandbox.Command{Role: req.Role, Group: req.Group, Dir: req.Dir, Env: req.Env, Mark: req.Mark, ExtraFiles: req.ExtraFiles, Args: []string{"bash", "--norc", "-c", "--", req.Script}}
	if cmd.Stdout, err = out.pipe(req.Stdout); err != nil {
		return nil, err
	}
	defer cmd.Stdout.Close()
	if cmd.Stderr, err = out.pipe(req.Stderr); err != nil {
		return nil, err
	}
	defer cmd.Stderr.Close()
	if len(req.Script) > maxArgument {
		r, w, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer r.Close()
		go func() {
			defer w.Close()
			_, _ = w.WriteString(req.Script) // Fails only if the shell is gone.
		}()
		cmd.Args[len(cmd.Args)-1], cmd.ExtraFiles = loader, []*os.File{r}
	}
	return cell.Start(ctx, cmd)
}

func wait(ctx context.Context, cell sandbox.Cell, process sandbox.Process, timeout time.Duration, failed <-chan struct{}) (Result, error) {
	var code int
	var waitErr error
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		code, waitErr = process.Wait()
	}()
	var expired <-chan struct{}
	if timeout > 0 {
		timer, stop := sandbox.WithTimeout(context.Background(), cell, timeout, nil)
		defer stop()
		expired = timer.Done()
	}
	const terminated, killed = 128 + int(syscall.SIGTERM), 128 + int(syscall.SIGKILL)
	for timedOut := false; ; {
		select {
		case <-exited:
			// A shell that traps TERM and exits 0 has still not succeeded.
			if timedOut && code != killed {
				code = terminated
			}
			return Result{ExitCode: code, TimedOut: timedOut}, waitErr
		case <-expired:
			timedOut, expired = true, nil
			_ = process.Signal(syscall.SIGTERM)
			// Not stopped when the shell exits: its children may ignore TERM.
			time.AfterFunc(grace, func() { _ = process.Signal(syscall.SIGKILL) })
			continue
		case <-failed:
		case <-ctx.Done():
		}
		if process.Signal(syscall.SIGKILL) == nil {
			<-exited
		}
		return Result{ExitCode: killed, TimedOut: timedOut}, ctx.Err()
	}
}
