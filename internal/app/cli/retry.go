package cli

import (
	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

func retryCommand() *cobra.Command {
	var o runOptions
	req := new(runnerv1.RetryRunRequest)
	cmd := withJSON(remote("retry RUN", "Start a new run that keeps a failed run's finished work, and print its output", func(s *session, args []string) error {
		worker := s.startWorker(!o.noWait)
		defer worker.close()
		req.Id = args[0]
		run, err := begin(s, worker, runnerv1.NewRunServiceClient(s.conn).RetryRun, req)
		if err != nil {
			return err
		}
		if o.noWait {
			return s.reportAccepted(run)
		}
		return o.await(s, run, worker, nil)
	}))
	f := cmd.Flags()
	f.BoolVar(&req.Latest, "latest", false, "run the workflow's released version, not the one that failed")
	f.StringVar(&req.RequestId, "request-id", "", "start at most one run with this `ID`, however often the command is repeated")
	f.BoolVar(&o.noWait, "no-wait", false, "print the run's ID once it is accepted")
	f.BoolVarP(&o.verbose, "verbose", "v", false, "also show what agents say and what tools return")
	cmd.MarkFlagsMutuallyExclusive("no-wait", "verbose")
	return cmd
}
