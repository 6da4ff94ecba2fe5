package cli

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

func deliveriesCommand() *cobra.Command {
	var limit uint32
	cmd := withJSON(remote("deliveries NAME", "List an endpoint's recent deliveries, and what each started", func(s *session, args []string) error {
		all, err := paged(limit, func(size uint32, token string) ([]*runnerv1.Delivery, string, error) {
			resp, err := runnerv1.NewDeliveryServiceClient(s.conn).ListDeliveries(s.ctx,
				&runnerv1.ListDeliveriesRequest{Webhook: args[0], PageSize: size, PageToken: token})
			return resp.GetDeliveries(), resp.GetNextPageToken(), err
		})
		return listing(s.cmd, all, err, "No deliveries. A request that could not be verified is not kept.", "ID RECEIVED OUTCOME",
			func(d *runnerv1.Delivery) []string {
				return []string{d.GetId(), show.Time(d.GetCreateTime()), strings.Join(outcomes(d), "; ")}
			})
	}))
	cmd.Flags().Uint32Var(&limit, "limit", 50, "list at most this many")
	return cmd
}

func outcomes(d *runnerv1.Delivery) (lines []string) {
	for _, o := range d.GetOutcomes() {
		line := fmt.Sprintf("%s in %s: ", o.GetWorkflow(), place(o.GetEnvironment()))
		switch {
		case o.GetRunId() == "":
			line += "no run, as " + o.GetReason()
		case o.GetRepeated():
			line += "no new run, as it started " + o.GetRunId() + " before"
		case o.GetReason() == "":
			line += "run " + o.GetRunId()
		default:
			line += "run " + o.GetRunId() + " (" + o.GetReason() + ")"
		}
		lines = append(lines, line)
	}
	if d.GetReason() != "" {
		lines = append(lines, d.GetReason())
	}
	return lines
}

func deliveryCommand() *cobra.Command {
	var bodyOnly bool
	cmd := withJSON(remote("delivery ID", "Show a delivery with its headers and body", func(s *session, args []string) error {
		resp, err := runnerv1.NewDeliveryServiceClient(s.conn).GetDelivery(s.ctx, &runnerv1.GetDeliveryRequest{Id: args[0]})
		return result(s.cmd, resp, err, func() error {
			if bodyOnly {
				_, err := os.Stdout.Write(resp.GetBody())
				return err
			}
			d, headers := resp.GetDelivery(), resp.GetRequest().GetHeaders()
			fields := []string{"Delivery", d.GetId(), "Webhook", d.GetWebhook(), "Received", show.Time(d.GetCreateTime()),
				"Sender's ID", d.GetSenderId(), "Repeats", d.GetRedeliveryOf(), "Sent again by", d.GetActor(), "Query", resp.GetRequest().GetQuery()}
			for _, line := range outcomes(d) {
				fields = append(fields, "Outcome", line)
			}
			for _, name := range slices.Sorted(maps.Keys(headers)) {
				fields = append(fields, "Header", name+": "+headers[name])
			}
			if err := show.Fields(os.Stdout, fields...); err != nil {
				return err
			}
			body := string(resp.GetBody())
			if !utf8.ValidString(body) {
				body = fmt.Sprintf("(%d bytes, not text; --body prints them)", len(body))
			}
			_, err := fmt.Printf("\n%s\n", show.Text(body))
			return err
		})
	}))
	cmd.Flags().BoolVar(&bodyOnly, "body", false, "print only the body, as it was sent")
	cmd.MarkFlagsMutuallyExclusive("body", "json")
	return cmd
}

func resendCommand() *cobra.Command {
	req := &runnerv1.RedeliverRequest{}
	cmd := withJSON(remote("resend ID", "Send a delivery to the triggers that are released now", func(s *session, args []string) error {
		req.Id = args[0]
		resp, err := runnerv1.NewDeliveryServiceClient(s.conn).Redeliver(s.ctx, req)
		return result(s.cmd, resp.GetDelivery(), err, func() error {
			_, err := fmt.Println(show.Text(strings.Join(outcomes(resp.GetDelivery()), "\n")))
			if !req.GetAgain() && slices.ContainsFunc(resp.GetDelivery().GetOutcomes(), (*runnerv1.DeliveryOutcome).GetRepeated) {
				note("To start a new run there too, add --again.")
			}
			return err
		})
	}))
	cmd.Flags().BoolVar(&req.Again, "again", false, "start a new run also where the delivery has one already")
	cmd.Flags().StringVar(&req.Workflow, "workflow", "", "send it only to this `WORKFLOW`")
	cmd.Flags().StringVarP(&req.Environment, "environment", "e", "", "send it only to the environment with this `NAME`, or base")
	return cmd
}
