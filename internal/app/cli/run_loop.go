package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/cli/inspect"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/app/cli/watch"
	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	// watchCancelGrace is short, as the next run waits for the last.
	watchCancelGrace = 250 * time.Millisecond
	// watchGCPercent trades memory for time, as collecting garbage is otherwise a quarter of a build.
	watchGCPercent = 300
	// mostEchoes is how many runs in a row one file of data may restart while they are under way.
	mostEchoes = 3
	// echoWindow covers a write that a run made just before it ended.
	echoWindow = 100 * time.Millisecond
)

// errReplaced ends a run whose package has changed.
var errReplaced = errors.New("a newer run replaces it")

// runLoop is the --watch and the --inspect of `trestle run`.
type runLoop struct {
	*runOptions
	watch     bool
	port      uint16
	inspector inspect.Server
	cmd       *cobra.Command
}

func (l *runLoop) bind(cmd *cobra.Command) {
	l.cmd, l.inspector.Say = cmd, note
	cmd.Flags().BoolVar(&l.watch, "watch", false, "run the directory again after each save")
	cmd.Flags().Uint16Var(&l.port, "inspect", 0, "wait for a debugger on this `PORT` of 127.0.0.1; 0 picks one")
	cmd.Flags().Lookup("inspect").NoOptDefVal = "9229"
	for _, other := range []string{"no-wait", "request-id", "record"} {
		cmd.MarkFlagsMutuallyExclusive("watch", other)
	}
	cmd.MarkFlagsMutuallyExclusive("inspect", "no-wait")
	check := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		for _, arg := range args {
			if _, err := strconv.ParseUint(arg, 10, 16); err == nil && len(args) > 1 && l.inspects() {
				return fmt.Errorf("unexpected argument %q; to pick a port, write --inspect=%s", arg, arg)
			}
		}
		return check(cmd, args)
	}
}

func (l *runLoop) inspects() bool { return l.cmd.Flags().Changed("inspect") }

// configure sets up the services, if the command starts them for itself.
func (l *runLoop) configure(c *embedded.Config) {
	if l.watch {
		c.Worker.KeepWarm, c.Worker.CancelGrace = true, watchCancelGrace
	}
	if l.inspects() {
		c.Worker.Debugger, c.Worker.WarmProcesses, c.Runner.Debugged = l.inspector.Attach, 0, true
	}
}

func (l *runLoop) run(s *session, dir string) error {
	if err := l.check(s, dir); err != nil {
		return err
	}
	if l.inspects() {
		stop, err := l.inspector.Listen(l.port)
		if err != nil {
			return err
		}
		defer stop()
	}
	if l.watch {
		return l.runOnSaves(s, dir)
	}
	return l.runOptions.run(s, func() (runnable, error) {
		built, err := s.buildFor(dir, l.environment)
		if err != nil {
			return runnable{}, err
		}
		return l.prepare(s, dir, built)
	})
}

func (l *runLoop) check(s *session, dir string) error {
	flag := "--watch"
	if l.inspects() {
		flag = "--inspect"
	}
	switch info, err := os.Stat(dir); {
	case err != nil || !info.IsDir():
		return fault.New(fault.Validation, "%s needs a package's directory, and %s is none", flag, dir).WithHint("name the directory, not the slug")
	case s.lender == nil:
		return fault.New(fault.Unsupported, "%s works only on this machine, and %s is a remote server", flag, s.url).
			WithHint("unset TRESTLE_URL, and run `trestle logout` or give another --data-dir")
	case l.inspects() && s.own == nil:
		return fault.New(fault.Unsupported, "--inspect needs the command's own worker, and the `trestle dev` at %s would take the run", s.url).
			WithHint("stop it, or give this command another --data-dir")
	}
	return nil
}

// prepare makes a build the version that runs next.
func (l *runLoop) prepare(s *session, dir string, built *bundle.Result) (runnable, error) {
	if l.inspects() {
		if built.Descriptor.RunsOn.Kind == "self-hosted" {
			return runnable{}, fault.New(fault.Unsupported, "--inspect needs the command's own worker, and runs_on asks for a self-hosted one").
				WithHint("leave runs_on out while you debug")
		}
		program, err := inspect.NewProgram(built.Descriptor.Slug, dir, built.SourceMap)
		if err != nil {
			return runnable{}, err
		}
		l.inspector.Expect(program)
	}
	return s.tryBuilt(dir, built, l.environment)
}

// runOnSaves has one run at a time, all on one worker. A build that fails leaves the run under way alone.
func (l *runLoop) runOnSaves(s *session, dir string) error {
	req, err := l.request()
	if err == nil {
		err = s.checkEnvironment(l.environment)
	}
	if err != nil {
		return err
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(watchGCPercent)
	}
	worker := s.startWorker(true)
	defer worker.close()
	r, err := newRebuilder(dir)
	if err != nil {
		return err
	}
	if file, ok := strings.CutPrefix(l.input, "@"); ok {
		r.goAgainFor(file)
	}
	if l.script != "" {
		r.goAgainFor(l.script)
	}
	var current *watchedRun
	var echoes echoes
	r.each(s.ctx, func(built *bundle.Result, changed []string) error {
		if echoes.count(changed, current.underWayAt(r.ChangedAt())) > mostEchoes {
			note("Not running again: %s changed during each of the last runs, which may be writing it. Save it again once the run has ended.", r.describe(changed))
			return nil
		}
		if current != nil {
			note("\nChanged: %s", r.describe(changed))
			current.replace()
		}
		if req, err = l.requestAgain(req); err != nil {
			return err
		}
		what, err := l.prepare(s, dir, built)
		if err != nil {
			return err
		}
		req.Workflow, req.WorkflowVersion = what.workflow, what.version
		run, err := begin(s, worker, runnerv1.NewRunServiceClient(s.conn).StartRun, req)
		if err == nil {
			current = l.follow(s, run, worker, dir)
		}
		return s.explain(err)
	})
	if current != nil {
		<-current.done
	}
	return exitInterrupted
}

// requestAgain reads the files of --input and --script anew. Standard input can be read only once.
func (l *runLoop) requestAgain(last *runnerv1.StartRunRequest) (*runnerv1.StartRunRequest, error) {
	options := *l.runOptions
	if options.input == "-" {
		options.input = ""
	}
	req, err := options.request()
	if err != nil {
		return last, err
	}
	if l.input == "-" {
		req.InputJson = last.GetInputJson()
	}
	return req, nil
}

// watchedRun is a run that is shown in the background.
type watchedRun struct {
	cancel context.CancelCauseFunc
	// ended is set before done is closed.
	done  chan struct{}
	ended time.Time
}

func (l *runLoop) follow(s *session, run *runnerv1.Run, worker *ownWorker, dir string) *watchedRun {
	w, ofRun := &watchedRun{done: make(chan struct{})}, *s
	ofRun.ctx, w.cancel = context.WithCancelCause(s.ctx)
	go func() {
		defer close(w.done)
		err := l.await(&ofRun, run, worker, nil)
		if _, said := errors.AsType[exitCode](err); err != nil && !said {
			show.Error(os.Stderr, "error", fault.From(s.explain(err)).Proto())
		}
		if w.ended = time.Now(); ofRun.ctx.Err() == nil {
			noteWaiting(dir)
		}
	}()
	return w
}

func (w *watchedRun) replace() {
	w.cancel(errReplaced)
	<-w.done
}

func (w *watchedRun) underWayAt(t time.Time) bool {
	if w == nil {
		return false
	}
	select {
	case <-w.done:
		return t.Before(w.ended.Add(echoWindow))
	default:
		return true
	}
}

// echoes notices a run that restarts itself, as one with no sandbox can by writing a file that ships.
type echoes struct{ inARow int }

// count returns how many changes in a row came during a run, and touched no code.
func (e *echoes) count(changed []string, duringRun bool) int {
	if e.inARow++; !duringRun || slices.ContainsFunc(changed, watch.IsScript) {
		e.inARow = 0
	}
	return e.inARow
}
