// Package jobs holds the commands that one agent has started in the background.
//
// A job is known by its command line. So every call about it carries the command, for whoever
// approves calls, and no number can come to mean another job after a restart.
package jobs

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/trestle-run/trestle/internal/platform/panics"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/shell"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

const (
	// Max is how many jobs an agent may have running.
	Max = 8
	// MarkPrefix begins the mark of a job's processes.
	MarkPrefix = "job "
)

// Set is one agent's jobs in one attempt. Its zero value is empty. It is safe for concurrent use.
type Set struct {
	// Count, if set, counts the jobs that are running or whose end has not been read. Sets may share it.
	Count *atomic.Int32

	mu   sync.Mutex
	jobs []*Job
	// believed has the names of the jobs that the model has last been told are running.
	believed map[string]bool
}

// Place is where a job runs.
type Place struct {
	Cell     sandbox.Cell
	Redactor *redact.Redactor
	// Account, which may be nil, is charged for the output that waits to be read.
	Account *watchdog.Account
}

// Start starts a job. ctx bounds only the start.
func (s *Set) Start(ctx context.Context, at Place, req shell.Request) (_ *Job, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := newJob(at.Redactor, req.Script)
	if err := s.makeRoom(j); err != nil {
		return nil, err
	}
	req.Mark, req.Stdout, req.Stderr = MarkPrefix+rand.Text(), j.stdout, j.stderr
	if j.process, err = shell.Start(ctx, at.Cell, req); err != nil {
		return nil, err
	}
	j.release = at.Account.Hold(2 * maxUnread)
	s.keep(append(s.jobs, j))
	return j, nil
}

func (s *Set) keep(jobs []*Job) {
	if s.Count != nil {
		s.Count.Add(int32(len(jobs) - len(s.jobs)))
	}
	s.jobs = jobs
}

// makeRoom gives up an ended job whose last output was never read, if the new one needs its name or its place.
func (s *Set) makeRoom(next *Job) error {
	i := slices.IndexFunc(s.jobs, func(j *Job) bool { return j.command == next.command })
	switch {
	case i >= 0 && s.jobs[i].running():
		return fmt.Errorf("the background job %s is running already; read it, or stop it first", next.name)
	case i < 0 && len(s.jobs) < Max:
		return nil
	case i < 0:
		i = slices.IndexFunc(s.jobs, func(j *Job) bool { return !j.running() })
	}
	if i < 0 {
		return fmt.Errorf("you may have %d background jobs at once; stop one of %s", Max, namesOf(s.jobs))
	}
	s.drop(s.jobs[i])
	return nil
}

func (s *Set) drop(j *Job) {
	if i := slices.Index(s.jobs, j); i >= 0 {
		s.keep(slices.Delete(s.jobs, i, i+1))
		j.release()
		delete(s.believed, j.name)
	}
}

// Find returns the job with a command, or else the only one whose command begins so.
func (s *Set) Find(command string) (*Job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	command = strings.TrimSpace(command)
	var found []*Job
	for _, j := range s.jobs {
		if j.command == command {
			return j, nil
		}
		if command != "" && strings.HasPrefix(j.command, command) {
			found = append(found, j)
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return nil, fmt.Errorf("several background jobs begin so; give the whole command of one of %s", namesOf(found))
	case len(s.jobs) > 0:
		return nil, fmt.Errorf("you have no such background job; give the command of one of %s", namesOf(s.jobs))
	}
	return nil, fmt.Errorf("you have no background job. Any that you started has ended, %s", whyGone)
}

const whyGone = "as none outlasts your turn or a restart of the run. Start it again if you need it"

func namesOf(jobs []*Job) string {
	var names []string
	for _, j := range jobs {
		names = append(names, j.name)
	}
	return strings.Join(names, ", ")
}

// Read says how a job stands, and what it has printed since the last read. An ended job is read only once.
func (s *Set) Read(j *Job) Report {
	report := j.read()
	if !report.Running {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.drop(j)
	}
	return report
}

// told matches a line of Report.Heading's or of Gone's, at the start of a text.
var told = regexp.MustCompile(`^\[The background job ("(?:[^"\\\n]|\\.)*") (.*)\]\n?`)

// Heard takes in a tool's result that the model has been given, in this attempt or an earlier one.
func (s *Set) Heard(result string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for line := told.FindStringSubmatch(result); line != nil; line = told.FindStringSubmatch(result) {
		if s.believed == nil {
			s.believed = map[string]bool{}
		}
		s.believed[line[1]] = line[2] == isRunning
		result = result[len(line[0]):]
	}
}

// Gone returns, once, a line for each job that the model takes to be running, but that an earlier attempt or turn started.
func (s *Set) Gone() (lines string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.believed)) {
		if s.believed[name] && !slices.ContainsFunc(s.jobs, func(j *Job) bool { return j.name == name }) {
			delete(s.believed, name)
			lines += fmt.Sprintf("[The background job %s is gone, %s.]\n", name, whyGone)
		}
	}
	return lines
}

// Close stops every job, at once if ctx has ended.
func (s *Set) Close(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var stopping sync.WaitGroup
	for _, j := range s.jobs {
		stopping.Go(panics.Guard(ctx, func() { j.Stop(ctx) }))
		j.release()
	}
	stopping.Wait()
	s.keep(nil)
}
