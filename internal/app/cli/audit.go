package cli

import (
	"github.com/spf13/cobra"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

func auditCommand() *cobra.Command {
	var limit uint32
	var action, actor string
	cmd := withJSON(remote("audit", "List secrets' reads and uses, decisions on tools and administrative changes, newest first", func(s *session, _ []string) error {
		entries, err := paged(limit, func(size uint32, token string) ([]*authv1.AuditEntry, string, error) {
			resp, err := authv1.NewAuditServiceClient(s.conn).ListAuditEntries(s.ctx,
				&authv1.ListAuditEntriesRequest{PageSize: size, PageToken: token, Action: action, Actor: actor})
			return resp.GetEntries(), resp.GetNextPageToken(), err
		})
		return listing(s.cmd, entries, err, "No entries.", "TIME ACTOR ACTION TARGET", func(e *authv1.AuditEntry) []string {
			return []string{show.Time(e.GetTime()), e.GetActor(), e.GetAction(), e.GetTarget()}
		})
	}))
	cmd.Flags().Uint32Var(&limit, "limit", 50, "most entries to list")
	cmd.Flags().StringVar(&action, "action", "", "only this `ACTION`, such as workflow.promote")
	cmd.Flags().StringVar(&actor, "actor", "", "only this `ACTOR`, such as user:ada@example.com")
	return cmd
}
