package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// maxMessageBytes is as in SteerRunRequest.
const maxMessageBytes = 32 << 10

func sendCommand() *cobra.Command {
	req := &runnerv1.SteerRunRequest{}
	cmd := withJSON(remote("send RUN TEXT", "Send a message to an agent while it works; - reads it from standard input", func(s *session, args []string) (err error) {
		req.RunId = args[0]
		if req.Text, err = readMessage(args[1]); err != nil {
			return err
		}
		resp, err := runnerv1.NewSteerServiceClient(s.conn).SteerRun(s.ctx, req)
		return result(s.cmd, resp, err, func() error {
			return done(nil, "Sent to %s, which reads it before its next model call.", show.Line(cmp.Or(resp.GetAgentName(), resp.GetAgentId())))
		})
	}))
	cmd.Flags().StringVar(&req.Agent, "agent", "", "the agent's `NAME`, ID or path (default: the only one at work)")
	cmd.Flags().StringVar(&req.RequestId, "request-id", "", "makes the command safe to repeat: the same `ID` again sends nothing")
	return cmd
}

func readMessage(arg string) (string, error) {
	if arg == "-" {
		return readText(arg, maxMessageBytes)
	}
	if len(arg) > maxMessageBytes {
		return "", fault.New(fault.LimitExceeded, "the message is over the limit of %d KiB", maxMessageBytes>>10).
			WithHint("shorten it, or send it in parts")
	}
	return arg, checkText("the message", arg)
}
