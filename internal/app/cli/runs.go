package cli

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/reflect/protoreflect"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

type runsOptions struct {
	runFilter
	limit uint32
	count bool

	logs, follow, verbose, jsonStream bool
	channels                          []string

	transcript, steps bool
	request           uint32
}

var (
	listFlags       = append([]string{"limit", "count"}, filterFlags...)
	eventFlags      = []string{"logs", "follow", "verbose", "stream", "json-stream"}
	transcriptFlags = []string{"transcript", "request"}
	// payloadFields can be 25 MiB each, so a run has them only when it is read alone.
	payloadFields = []protoreflect.Name{"input_json", "output_json"}
)

func runsCommand() *cobra.Command {
	var o runsOptions
	cmd := withJSON(remote("runs [RUN] [AGENT]", "List runs, or show one, its events or what its agents' models saw", func(s *session, args []string) error {
		one := len(args) > 0 && args[0] != "list"
		forList, forEvents, forTranscript := firstSet(s.cmd, listFlags), firstSet(s.cmd, eventFlags), firstSet(s.cmd, transcriptFlags)
		agent := ""
		if len(args) > 1 {
			agent = args[1]
		}
		switch {
		case agent != "" && forTranscript == "":
			return fault.New(fault.Validation, "unexpected argument %q", agent).WithHint("an agent goes with --transcript or --request")
		case forEvents != "" && forTranscript != "":
			return fault.New(fault.Validation, "--%s does not go with --%s", forEvents, forTranscript).WithHint("leave out one of them")
		case o.steps && forEvents+forTranscript != "":
			return fault.New(fault.Validation, "--steps does not go with --%s", forEvents+forTranscript).WithHint("leave out one of them")
		case o.steps && !one:
			return fault.New(fault.Validation, "--steps is for one run").WithHint("add the run's ID")
		case one && forList != "":
			return fault.New(fault.Validation, "--%s is for the list of runs", forList).WithHint("leave out the run's ID")
		case !one && forEvents+forTranscript != "":
			return fault.New(fault.Validation, "--%s is for one run", forEvents+forTranscript).WithHint("add the run's ID")
		case !one:
			return o.list(s)
		case o.steps:
			return showForkPoints(s, args[0])
		case forEvents != "":
			return o.events(s, args[0])
		case s.cmd.Flags().Changed("request"):
			return showRequest(s, args[0], agent, o.request)
		case o.transcript:
			return showTranscripts(s, args[0], agent)
		}
		return showRun(s, args[0])
	}))
	cmd.AddCommand(retryCommand())
	cmd.AddCommand(replayCommand(), forkCommand(), sendCommand())
	o.bind(cmd)
	f := cmd.Flags()
	f.Uint32Var(&o.limit, "limit", 20, "most runs to list")
	f.BoolVar(&o.count, "count", false, "print only how many runs there are")
	cmd.MarkFlagsMutuallyExclusive("limit", "count")
	f.BoolVar(&o.logs, "logs", false, "show the run's progress and what it printed")
	f.BoolVarP(&o.follow, "follow", "f", false, "show events until the run ends, and exit 0 only if it completed")
	f.BoolVarP(&o.verbose, "verbose", "v", false, "show every channel, with what agents say, what tools return, and every request and command")
	f.StringSliceVar(&o.channels, "stream", nil, "show these `CHANNELS`: lifecycle, phase, output, log, agent")
	f.BoolVar(&o.jsonStream, "json-stream", false, "print each event as a line of JSON (default: every channel)")
	f.BoolVar(&o.transcript, "transcript", false, "print the conversation of AGENT, an ID or a name, as Markdown (default: of every agent)")
	f.BoolVar(&o.steps, "steps", false, "list the steps, agents and questions that a fork can start from")
	f.Uint32Var(&o.request, "request", 0, "print an agent's model call number `N` as it was sent")
	return cmd
}

func (o *runsOptions) list(s *session) error {
	req, err := o.runFilter.request()
	if err != nil {
		return err
	}
	if o.count {
		req.Count, req.PageSize = true, 1
		resp, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(s.ctx, req)
		if err == nil {
			_, err = fmt.Println(resp.GetTotalCount())
		}
		if err == nil && resp.GetTotalCount() == 0 {
			o.hint(s)
		}
		return err
	}
	runs, err := paged(o.limit, func(size uint32, token string) ([]*runnerv1.Run, string, error) {
		req.PageSize, req.PageToken = size, token
		resp, err := runnerv1.NewRunServiceClient(s.conn).ListRuns(s.ctx, req)
		return resp.GetRuns(), resp.GetNextPageToken(), err
	})
	if err == nil && len(runs) == 0 {
		defer o.hint(s)
	}
	header := "ID WORKFLOW STATUS CREATED TOOK COST"
	tagged := slices.ContainsFunc(runs, func(r *runnerv1.Run) bool { return len(r.GetTags()) > 0 })
	if tagged {
		header += " TAGS"
	}
	return listing(s.cmd, runs, err, "No runs.", header, func(r *runnerv1.Run) []string {
		status := show.Enum(r.GetStatus())
		if r.GetNeedsWorker() {
			status += " (no worker)"
		} else if failed := progress.FailedBranches(r); failed != "" {
			status += " (" + failed + ")"
		}
		row := []string{r.GetId(), r.GetWorkflow(), status, show.Time(r.GetCreateTime()), show.Span(r.GetStartTime(), r.GetEndTime()), show.Cost(r.GetUsage())}
		if tagged {
			row = append(row, show.Clip(showTags(r.GetTags()), 60))
		}
		return row
	}, payloadFields...)
}

func showRun(s *session, id string) error {
	r, err := s.getRun(s.ctx, id)
	return result(s.cmd, r, err, func() error {
		model := ""
		if r.GetScripted() {
			model = "none; replies were scripted"
		}
		err := show.Fields(os.Stdout, "Run", r.GetId(), "Workflow", fmt.Sprintf("%s, version %d", r.GetWorkflow(), r.GetWorkflowVersion()),
			"Environment", r.GetEnvironment(), "Status", show.Enum(r.GetStatus()), "Waiting", r.GetQueuedReason(),
			"Process", processOf(r), "Replay of", r.GetVariant().GetReplay().GetRunId(), "Fork of", forkedFrom(r),
			"Behind run", r.GetBehindRunId(), "Parent run", r.GetParentRunId(), "Retry of", r.GetRetryOfRunId(),
			"Tags", showTags(r.GetTags()), "Priority", unlessZero(r.GetPriority()), "Retries", unlessZero(r.GetRetries()), "Deadline", show.Time(r.GetDeadline()),
			"Attempts", fmt.Sprint(r.GetAttempt()), "Created", show.Time(r.GetCreateTime()), "Took", show.Span(r.GetStartTime(), r.GetEndTime()),
			"Model", model, "Usage", show.Usage(r.GetUsage()), "Input", show.Clip(r.GetInputJson(), 2000), "Output", show.Clip(r.GetOutputJson(), 2000))
		progress.Troubles(os.Stdout, r)
		if r.GetError() != nil {
			show.Error(os.Stdout, r.GetError().GetCode(), r.GetError())
		}
		return err
	})
}

// processOf says what has become of a waiting run's process, if there is anything to say.
func processOf(r *runnerv1.Run) string {
	if r.GetParked() {
		return "None: the run is parked."
	}
	return r.GetTroubles().GetNotParked()
}

func unlessZero[N int32 | uint32](n N) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}

func (o *runsOptions) events(s *session, id string) error {
	run, err := s.getRun(s.ctx, id) // So that a wrong ID or address is not retried.
	if err != nil {
		return err
	}
	asJSON := o.jsonStream || wantsJSON(s.cmd)
	req := &runnerv1.StreamEventsRequest{RunId: id, Follow: o.follow}
	for _, name := range o.channels {
		channel, err := show.ParseEnum[runnerv1.Channel]("--stream", name)
		if err != nil {
			return err
		}
		req.Channels = append(req.Channels, channel)
	}
	if len(req.GetChannels()) == 0 {
		req.Channels = allChannels
	}
	if run.GetNeedsWorker() {
		note("Queued: %s", run.GetQueuedReason())
	}
	view := progress.New(os.Stdout, progress.Options{Verbose: o.verbose, Statuses: true, Live: o.follow && !asJSON})
	each := view.Add
	if asJSON {
		each = func(e *runnerv1.Event) { fmt.Println(show.JSON(e)) }
	}
	err = s.stream(s.ctx, req, each, func(text string) { note("%s", text) })
	view.Close()
	if err != nil || !o.follow {
		return err
	}
	if run, err = s.getRun(s.ctx, id); err != nil {
		return err
	}
	return s.verdict(run)
}

func cancelCommand() *cobra.Command {
	batch := &runBatch{verb: "cancel", past: "Cancelled"}
	cmd := withJSON(remote("cancel [RUN]", "Cancel a queued or running run, or all that some filters find", func(s *session, args []string) error {
		if many, err := batch.wanted(s.cmd, args); err != nil {
			return err
		} else if many {
			return batch.cancel(s)
		}
		resp, err := runnerv1.NewRunServiceClient(s.conn).CancelRun(s.ctx, &runnerv1.CancelRunRequest{Id: args[0]})
		return result(s.cmd, resp.GetRun(), err, func() error {
			return done(nil, "Run %s is %s.", resp.GetRun().GetId(), show.Enum(resp.GetRun().GetStatus()))
		}, payloadFields...)
	}))
	batch.bind(cmd)
	return cmd
}

func retryCommand() *cobra.Command {
	var o runOptions
	req := new(runnerv1.RetryRunRequest)
	batch := &runBatch{verb: "retry", past: "Retried"}
	cmd := withJSON(remote("retry [RUN]", "Start a new run that keeps a failed run's finished work, for one run or for all that some filters find", func(s *session, args []string) error {
		if many, err := batch.wanted(s.cmd, args); err != nil {
			return err
		} else if many {
			return batch.retry(s, req.GetLatest())
		}
		worker := s.startWorker(!o.noWait)
		defer worker.close()
		req.Id = args[0]
		s.offerHereFor(req.GetId())
		run, err := begin(s, worker, runnerv1.NewRunServiceClient(s.conn).RetryRun, req)
		if err != nil {
			return err
		}
		if o.noWait {
			return s.reportAccepted(run)
		}
		return o.await(s, run, worker, nil)
	}))
	batch.bind(cmd)
	f := cmd.Flags()
	f.BoolVar(&req.Latest, "latest", false, "run the workflow's released version, not the one that failed")
	f.StringVar(&req.RequestId, "request-id", "", "start at most one run with this `ID`, however often the command is repeated")
	f.BoolVar(&o.noWait, "no-wait", false, "print the run's ID once it is accepted")
	f.BoolVarP(&o.verbose, "verbose", "v", false, "also show what agents say, what tools return, and every request and command")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "verbose")
	return cmd
}
