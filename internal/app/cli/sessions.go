package cli

import (
	"strings"

	"github.com/spf13/cobra"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

func sessionsCommand() *cobra.Command {
	list := func() *cobra.Command {
		return withJSON(remote("list [RUN]", "List the open sessions, or a run's", func(s *session, args []string) error {
			resp, err := computerv1.NewComputerServiceClient(s.conn).ListSessions(s.ctx, &computerv1.ListSessionsRequest{RunId: append(args, "")[0]})
			return listing(s.cmd, resp.GetSessions(), err, "No open sessions.", "ID KIND WORKFLOW RUN OPENED REPLICA", func(n *computerv1.Session) []string {
				kind := strings.ToLower(strings.TrimPrefix(n.GetKind().String(), "SESSION_KIND_"))
				return []string{n.GetId(), kind, n.GetWorkflow(), n.GetRunId(), show.Time(n.GetCreateTime()), n.GetReplica()}
			})
		}))
	}
	return group("sessions", "List and close runs' browsers and desktops", list,
		remote("close ID", "Close a session; its run goes on without it", func(s *session, args []string) error {
			_, err := computerv1.NewComputerServiceClient(s.conn).CloseSession(s.ctx, &computerv1.CloseSessionRequest{Id: args[0]})
			return done(err, "Closed %s.", args[0])
		}))
}
