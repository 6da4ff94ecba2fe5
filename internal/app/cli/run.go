package cli

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// runOptions are the flags of a command that starts a run.
type runOptions struct {
	input, environment, requestID, script, record string
	tags                                          []string
	priority                                      int32
	noWait, verbose                               bool
	flags                                         *pflag.FlagSet
}

func (o *runOptions) bind(cmd *cobra.Command) {
	o.flags = pflag.NewFlagSet("", pflag.ContinueOnError)
	o.flags.StringVarP(&o.input, "input", "i", "", "the run's input: `JSON`, @FILE, or - for standard input")
	o.flags.StringVarP(&o.environment, "environment", "e", "", "run with this environment's variables and secrets")
	o.flags.StringArrayVar(&o.tags, "tag", nil, "give the run a tag to find it by, as `NAME=VALUE`; may be repeated")
	o.flags.Int32Var(&o.priority, "priority", 0, "a number `N` from -100 to 100: among the workflow's queued runs, a higher one goes first")
	o.flags.StringVar(&o.requestID, "request-id", "", "start at most one run with this `ID`, however often the command is repeated")
	o.flags.StringVar(&o.script, "script", "", "answer model calls from this `FILE`, with no provider")
	o.flags.StringVar(&o.record, "record", "", "write the model's replies to this `FILE`, for --script")
	o.flags.BoolVar(&o.noWait, "no-wait", false, "print the run's ID once it is accepted")
	o.flags.BoolVarP(&o.verbose, "verbose", "v", false, "also show what agents say, what tools return, and every request and command")
	cmd.Flags().AddFlagSet(o.flags)
	cmd.MarkFlagsMutuallyExclusive("no-wait", "record")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "verbose")
}

func (o *runOptions) anySet() (name string) {
	o.flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			name = f.Name
		}
	})
	return name
}

func runCommand() *cobra.Command {
	var options runOptions
	loop := runLoop{runOptions: &options}
	const short = "Run a workflow and print its output; running a directory releases nothing"
	cmd := withJSON(remoteWith("run DIR|SLUG", short, loop.configure, func(s *session, args []string) error {
		if loop.watch || loop.inspects() {
			return loop.run(s, args[0])
		}
		return options.run(s, func() (runnable, error) { return s.findRunnable(args[0], options.environment) })
	}))
	options.bind(cmd)
	loop.bind(cmd)
	return cmd
}

func (o *runOptions) request() (req *runnerv1.StartRunRequest, err error) {
	req = &runnerv1.StartRunRequest{Environment: o.environment, RequestId: o.requestID, Priority: o.priority}
	if o.priority < -100 || o.priority > 100 {
		return nil, fault.New(fault.Validation, "--priority is %d, and must be from -100 to 100", o.priority)
	}
	if req.Tags, err = parseTags(o.tags); err != nil {
		return nil, err
	}
	if req.InputJson, err = readInput("--input", o.input); err != nil || o.script == "" {
		return req, err
	}
	if req.ModelScript, err = readText(o.script, modelscript.MaxBytes); err == nil {
		_, err = modelscript.Parse(o.script, []byte(req.GetModelScript())) // Here, so that errors name the file.
	}
	return req, err
}

func (o *runOptions) run(s *session, find func() (runnable, error)) error {
	req, err := o.request()
	if err != nil {
		return err
	}
	worker := s.startWorker(!o.noWait) // Node starts while the package builds.
	defer worker.close()
	what, err := find()
	if err != nil {
		return err
	}
	req.Workflow, req.WorkflowVersion = what.workflow, what.version
	var recording *renameio.PendingFile
	if o.record != "" { // Before the run, which would be paid for in vain.
		if info, err := os.Stat(o.record); err == nil && !info.Mode().IsRegular() {
			return fault.New(fault.Validation, "%s is not a file", o.record).WithHint("give --record the name of a file")
		}
		if recording, err = renameio.NewPendingFile(o.record, renameio.WithPermissions(0o666)); err != nil {
			return fault.New(fault.Validation, "cannot write %s: %v", o.record, err).WithHint("give --record a file in an existing directory")
		}
		defer func() { _ = recording.Cleanup() }()
	}
	run, err := begin(s, worker, runnerv1.NewRunServiceClient(s.conn).StartRun, req)
	if err != nil {
		return err
	}
	if o.noWait {
		return s.reportAccepted(run)
	}
	return o.await(s, run, worker, recording)
}

// begin makes a call that starts a run, once the worker is ready. The call
// outlives Ctrl-C, or there might be a run that nobody knows to cancel.
func begin[Req any, Resp interface{ GetRun() *runnerv1.Run }](
	s *session, worker *ownWorker, call func(context.Context, Req, ...grpc.CallOption) (Resp, error), req Req,
) (*runnerv1.Run, error) {
	if err := cmp.Or(worker.ready(), s.ctx.Err()); err != nil {
		return nil, err
	}
	if err := s.lender.lendTo(req); err != nil {
		return nil, err
	}
	for giveUp := time.Now().Add(5 * time.Minute); ; {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), rpc.DefaultDeadline)
		resp, err := call(ctx, req)
		cancel()
		// A request that found no room was not read, so it has started nothing.
		if !rpc.IsNoRoom(err) || time.Now().After(giveUp) {
			return resp.GetRun(), err
		}
		if !chore.Pause(s.ctx, time.Second/2+rand.N(time.Second)) {
			return nil, s.ctx.Err()
		}
	}
}

func (s *session) reportAccepted(run *runnerv1.Run) error {
	if s.lender != nil && s.lender.gives {
		note("warning: a .env is lent only while its command runs, so with --no-wait this run cannot count on it.")
	}
	if s.own != nil && run.GetStatus() == runnerv1.RunStatus_RUN_STATUS_QUEUED {
		note("No server is running, so the run stays queued until `trestle dev` starts.")
	} else if run.GetNeedsWorker() {
		note("Queued: %s", run.GetQueuedReason())
	}
	return result(s.cmd, run, nil, func() error {
		_, err := fmt.Println(run.GetId())
		return err
	})
}

func (o *runOptions) await(s *session, run *runnerv1.Run, worker *ownWorker, recording *renameio.PendingFile) error {
	note("Run %s of %s", run.GetId(), run.GetWorkflow())
	view := progress.New(os.Stderr, progress.Options{Verbose: o.verbose, Live: true})
	var recorder modelscript.Recorder
	run, err := s.attend(run, worker, view, func(e *runnerv1.Event) {
		if view.Add(e); recording != nil {
			recorder.Add(e)
		}
	})
	view.Close()
	if err != nil {
		return err
	}
	if recording != nil && run.GetStatus() != runnerv1.RunStatus_RUN_STATUS_COMPLETED && run.GetUsage().GetModelCalls() == 0 {
		note("There is no reply to record, so %s was not written.", o.record)
	} else if recording != nil {
		if _, err = recording.Write(recorder.Bytes()); err == nil {
			err = recording.CloseAtomicallyReplace()
		}
		if err := done(err, "Recorded the model's replies in %s.", o.record); err != nil {
			return err
		}
	}
	progress.Summary(os.Stderr, run)
	if err := result(s.cmd, run, nil, func() error { return show.Output(os.Stdout, run.GetOutputJson()) }); err != nil {
		return err
	}
	return s.verdict(run)
}

// verdict is the exit code of a command that waited for a run.
func (s *session) verdict(run *runnerv1.Run) error {
	switch {
	case run.GetStatus() == runnerv1.RunStatus_RUN_STATUS_COMPLETED:
		return nil
	case s.ctx.Err() != nil:
		return exitInterrupted
	}
	return exitFailed
}
