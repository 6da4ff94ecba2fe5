package cli

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func usageCommand() *cobra.Command {
	var days uint32
	cmd := withJSON(remote("usage", "Sum up runs, tokens and cost by day and by workflow", func(s *session, _ []string) error {
		if days < 1 || days > 90 {
			return fault.New(fault.Validation, "--days must be from 1 to 90")
		}
		resp, err := runnerv1.NewUsageServiceClient(s.conn).GetUsage(s.ctx, &runnerv1.GetUsageRequest{Days: days})
		return result(s.cmd, resp, err, func() error {
			busy := slices.DeleteFunc(resp.GetDays(), func(day *runnerv1.UsageSum) bool { return day.GetRuns() == 0 })
			if err := usageTable("DAY (UTC)", append(busy, resp.GetTotal())); err != nil || len(busy) == 0 {
				return err
			}
			fmt.Println()
			return usageTable("WORKFLOW", resp.GetWorkflows())
		})
	}))
	cmd.Flags().Uint32Var(&days, "days", 14, "how many days to cover, up to 90")
	return cmd
}

func usageTable(by string, sums []*runnerv1.UsageSum) error {
	rows := [][]string{{by, "RUNS", "COMPUTE", "CALLS", "TOKENS IN", "TOKENS OUT", "COST"}}
	for _, sum := range sums {
		u := sum.GetUsage()
		rows = append(rows, []string{
			sum.GetName(), fmt.Sprint(sum.GetRuns()), fmt.Sprintf("%.1fs", sum.GetComputeSeconds()),
			fmt.Sprint(u.GetModelCalls()), fmt.Sprint(u.GetInputTokens()), fmt.Sprint(u.GetOutputTokens()), show.Cost(u),
		})
	}
	return show.Table(os.Stdout, rows)
}
