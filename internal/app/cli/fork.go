package cli

import (
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func forkCommand() *cobra.Command {
	var o runOptions
	var model string
	req := new(runnerv1.ForkRunRequest)
	cmd := withJSON(remote("fork RUN", "Start a new run that keeps what a recorded run did before a point, and does the rest anew", func(s *session, args []string) error {
		if req.RunId = args[0]; req.GetFrom() == "" {
			return fault.New(fault.Validation, "--from is missing").WithHint("`trestle runs %s --steps` lists the points to start from", args[0])
		}
		if req.Provider, req.Model, _ = strings.Cut(model, "/"); s.cmd.Flags().Changed("model") && (req.GetProvider() == "" || req.GetModel() == "") {
			return fault.New(fault.Validation, "--model is %q, and must name a provider and a model", model).WithHint("write it like anthropic/claude-sonnet-5-5")
		}
		worker := s.startWorker(!o.noWait && !req.GetDryRun())
		defer worker.close()
		forks := runnerv1.NewForkServiceClient(s.conn)
		asking := proto.CloneOf(req)
		asking.DryRun = true
		planned, err := forks.ForkRun(s.ctx, asking)
		// With a request ID, the fork may have started before whatever refuses it now.
		if err != nil && (req.GetRequestId() == "" || req.GetDryRun()) {
			return err
		} else if err == nil {
			notePlan(planned.GetPlan())
		}
		if req.GetDryRun() {
			return result(s.cmd, planned.GetPlan(), nil, func() error { return done(nil, "Nothing was started.") })
		}
		if planned.GetPlan().GetWriteCount() > 0 && !req.GetConfirmWrites() {
			return fault.New(fault.Validation, "nothing was started, as this fork may repeat writes to the outside").WithHint("add --yes to go ahead")
		}
		s.offerHereFor(args[0])
		run, err := begin(s, worker, forks.ForkRun, req)
		if err != nil {
			return err
		}
		if o.noWait {
			return s.reportAccepted(run)
		}
		return o.await(s, run, worker, nil)
	}))
	f := cmd.Flags()
	f.StringVar(&req.From, "from", "", "the step, agent or question to start from, as `NAME`, or NAME:N for an agent's Nth model call")
	f.BoolVar(&req.Latest, "latest", false, "run the workflow's released version, not the recorded run's")
	f.StringVarP(&req.Environment, "environment", "e", "", "run in this environment; another than the recorded run's gets none of its agents, responses, steps or files")
	f.StringVar(&model, "model", "", "have this `PROVIDER/MODEL` take every model call from the point on")
	f.BoolVar(&req.SaveWorkspace, "save-workspace", false, "save the workflow's workspace, as an ordinary run does")
	f.BoolVar(&req.Notify, "notify", false, "send notifications and fire workflow_run triggers, as an ordinary run does")
	f.BoolVarP(&req.ConfirmWrites, "yes", "y", false, "go ahead, although writes to the outside may be repeated")
	f.BoolVar(&req.DryRun, "dry-run", false, "show what would be kept and repeated, and start nothing")
	f.StringVar(&req.RequestId, "request-id", "", "start at most one run with this `ID`, however often the command is repeated")
	f.BoolVar(&o.noWait, "no-wait", false, "print the run's ID once it is accepted")
	f.BoolVarP(&o.verbose, "verbose", "v", false, "also show what agents say, what tools return, and every request and command")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "no-wait", "verbose")
	return cmd
}

func notePlan(plan *runnerv1.ForkPlan) {
	note("The fork starts from %s, and keeps %d of the points before it.", plan.GetPoint(), plan.GetKeptPoints())
	if plan.GetOtherEnvironment() {
		note("In another environment it runs every agent, request, command, step and question again.")
	}
	if version := plan.GetOtherVersion(); version != 0 {
		note("It runs version %d. A call before the point that differs in that version is made anew, even if it is a write.", version)
	}
	if calls := plan.GetFilesNotKept(); len(calls) > 0 {
		note("The files of these calls were never stored, so it may stop and ask before it runs them again:")
		for _, call := range calls {
			note("  %s", call)
		}
	}
	if plan.GetWriteCount() == 0 {
		return
	}
	note("It may repeat these writes to the outside:")
	unlisted := plan.GetWriteCount()
	for _, w := range plan.GetWrites() {
		line := w.GetLabel()
		if unlisted -= w.GetCount(); w.GetCount() > 1 {
			line += fmt.Sprintf(", %d times", w.GetCount())
		}
		if w.GetBeforePoint() {
			line += " (began before the point)"
		} else if w.GetIfCodeDiffers() {
			line += " (only if the new code differs there)"
		}
		note("  %s", line)
	}
	if unlisted > 0 {
		note("  and %d more", unlisted)
	}
}

func showForkPoints(s *session, id string) error {
	points, err := paged(math.MaxUint32, func(_ uint32, token string) ([]*runnerv1.ForkPoint, string, error) {
		resp, err := runnerv1.NewForkServiceClient(s.conn).ListForkPoints(s.ctx, &runnerv1.ListForkPointsRequest{RunId: id, PageToken: token})
		return resp.GetPoints(), resp.GetNextPageToken(), err
	})
	return listing(s.cmd, points, err, "The run has no step, agent or question.", "POINT KIND STATUS CALLS WITHIN", func(p *runnerv1.ForkPoint) []string {
		return []string{p.GetName(), p.GetKind(), p.GetStatus(), unlessZero(p.GetModelCalls()), p.GetWithin()}
	})
}

// forkedFrom is empty for a run that is no fork.
func forkedFrom(r *runnerv1.Run) string {
	if fork := r.GetVariant().GetFork(); fork != nil {
		return fork.GetSourceRunId() + ", from " + fork.GetPoint()
	}
	return ""
}
