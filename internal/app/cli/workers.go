package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

func workersCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list", "List the workers", func(s *session, _ []string) error {
			resp, err := runnerv1.NewWorkerServiceClient(s.conn).ListWorkers(s.ctx, &runnerv1.ListWorkersRequest{})
			return listing(s.cmd, resp.GetWorkers(), err, "No workers. `trestle dev` and `trestle worker` each start one.",
				"ID NAME OWNER POOL LABELS IMAGE RUNS STATE", workerRow)
		}))
	}
	token := withJSON(remote("token [NAME]", "Make a token for self-hosted workers and print it", func(s *session, args []string) error {
		resp, err := authv1.NewKeyServiceClient(s.conn).CreateWorkerToken(s.ctx, &authv1.CreateWorkerTokenRequest{Name: append(args, "worker")[0]})
		return result(s.cmd, resp, err, func() error {
			return showOnce("The token for `trestle worker --self-hosted --url URL --token TOKEN`", resp.GetToken())
		})
	}))
	remove := destructive(remote("remove ID", "Revoke a worker's token and queue its runs again", func(s *session, args []string) error {
		_, err := runnerv1.NewWorkerServiceClient(s.conn).RemoveWorker(s.ctx, &runnerv1.RemoveWorkerRequest{Id: args[0]})
		return done(err, "Removed %s, and revoked its token.", args[0])
	}), "cut off the worker %s and every worker that shares its token")
	return group("workers", "Manage workers", list, token, remove)
}

func workerRow(w *runnerv1.Worker) []string {
	info, owner, state := w.GetInfo(), "org", "online"
	if w.GetTokenId() == "" {
		owner = "platform"
	}
	if !w.GetOnline() {
		state = "last seen " + show.Time(w.GetSeenTime())
	}
	return []string{
		info.GetId(), info.GetName(), owner, info.GetPool(), strings.Join(info.GetLabels(), ","), info.GetImage(),
		fmt.Sprintf("%d/%d", w.GetActiveRuns(), info.GetSlots()), state,
	}
}
