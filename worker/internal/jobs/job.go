package jobs

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/live"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
)

const (
	// maxUnread is how many of its newest bytes a job keeps for the next read.
	maxUnread = 32 << 10
	// AwaitNews waits newsTimeout for output, and then restOfNews for the lines that follow it.
	newsTimeout = 2 * time.Second
	restOfNews  = 300 * time.Millisecond

	isRunning = "is running"
)

// Job is one command in the background. It is safe for concurrent use.
type Job struct {
	// name is the beginning of command, masked and quoted.
	command, name  string
	process        *shell.Background
	stdout, stderr *pipe
	release        func()
	stopped        atomic.Bool
	// news holds a token while there is output to read.
	news chan struct{}

	mu     sync.Mutex
	unread live.Tail
	// midLine is the pipe whose unfinished line ends unread, if there is one.
	midLine *pipe
}

func newJob(r *redact.Redactor, command string) *Job {
	j := &Job{command: strings.TrimSpace(command), news: make(chan struct{}, 1)}
	j.name = fmt.Sprintf("%.100q", r.String(j.command))
	j.stdout, j.stderr = &pipe{job: j, masker: r.Stream()}, &pipe{job: j, masker: r.Stream()}
	return j
}

func (j *Job) running() bool {
	select {
	case <-j.process.Done:
		return false
	default:
		return true
	}
}

// AwaitNews gives the job a moment to print or to end.
func (j *Job) AwaitNews(ctx context.Context) {
	select {
	case <-j.news:
		j.AwaitEnd(ctx, restOfNews)
	case <-j.process.Done:
	case <-time.After(newsTimeout):
	case <-ctx.Done():
	}
}

// AwaitEnd waits until the job has ended, for timeout at most.
func (j *Job) AwaitEnd(ctx context.Context, timeout time.Duration) {
	select {
	case <-j.process.Done:
	case <-time.After(timeout):
	case <-ctx.Done():
	}
}

// Stop ends the job with all that it has started.
func (j *Job) Stop(ctx context.Context) {
	if j.running() {
		j.stopped.Store(true)
		j.process.Stop(ctx)
	}
}

// Report is what a read finds. Its texts are masked.
type Report struct {
	// Heading is a line for the model that names the job and has its State.
	Heading, State string
	Running        bool
	// ExitCode is set unless the job is running.
	ExitCode int
	// Output has both streams, and Lost counts the bytes before it that were not kept.
	Output string
	Lost   int
}

func (j *Job) read() Report {
	r := Report{Running: j.running(), State: isRunning}
	j.mu.Lock()
	defer j.mu.Unlock()
	if !r.Running {
		r.ExitCode, r.State = j.process.ExitCode, fmt.Sprintf("has ended with exit code %d", j.process.ExitCode)
		if j.stopped.Load() {
			r.State = "is stopped"
		}
	}
	select {
	case <-j.news:
	default:
	}
	r.Heading = fmt.Sprintf("[The background job %s %s]", j.name, r.State)
	// What a signal has cut off may end with half of a secret.
	whole := !r.Running && !j.stopped.Load() && r.ExitCode >= 0 && r.ExitCode <= 128
	j.stdout.settle(r.Running, whole)
	j.stderr.settle(r.Running, whole)
	r.Output, r.Lost = j.unread.Take(maxUnread)
	j.midLine = nil
	return r
}
