package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

func inputsCommand() *cobra.Command {
	return withJSON(remote("inputs [RUN]", "List the questions that wait for an answer", func(s *session, args []string) error {
		gates, err := s.openGates(append(args, "")[0])
		if err != nil {
			return err
		}
		if wantsJSON(s.cmd) || len(gates) == 0 {
			return listing(s.cmd, gates, nil, "No open questions.", "", nil)
		}
		// Whole, not in a table: nobody should approve what they could not read.
		for _, g := range gates {
			f, _ := question.Parse(g.GetInputJson()) // A newer server's form shows as none.
			flag := map[bool]string{false: "--value", true: "--values"}[f.Kind == question.Multiselect]
			fmt.Println(show.Text(fmt.Sprintf("%s\nAnswer with: trestle respond %s %s %s ...\n", describeQuestion(g, f), g.GetRunId(), g.GetId(), flag)))
		}
		return nil
	}))
}

// openGates lists the open questions of a run and its children, or with "" of every run.
func (s *session) openGates(runID string) (all []*runnerv1.Gate, err error) {
	for request := (&runnerv1.ListGatesRequest{RunId: runID}); ; {
		page, err := runnerv1.NewGateServiceClient(s.conn).ListGates(s.ctx, request)
		all = append(all, page.GetGates()...)
		if request.PageToken = page.GetNextPageToken(); err != nil || request.PageToken == "" {
			return all, err
		}
	}
}

func describeQuestion(g *runnerv1.Gate, f question.Form) string {
	text := fmt.Sprintf("%s asks (%s): %s", g.GetWorkflow(), g.GetKey(), g.GetPrompt())
	for i, option := range f.Options {
		text += fmt.Sprintf("\n  %d) %s", i+1, show.Line(option))
	}
	if audience := question.Audience(g); audience != "" {
		text += "\nFor: " + audience
	}
	if g.GetExpireTime() != nil {
		text += "\nUntil: " + show.Time(g.GetExpireTime())
	}
	return text
}

func respondCommand() *cobra.Command {
	var value string
	req := &runnerv1.AnswerGateRequest{}
	cmd := withJSON(remote("respond RUN KEY", "Answer a question, named by its key or its ID", func(s *session, args []string) error {
		req.RunId, req.Key = args[0], args[1]
		switch changed := s.cmd.Flags().Changed; {
		case changed("value"):
			req.Value = &value
		case !changed("values") && !changed("other"):
			return fault.New(fault.Validation, "there is no answer").WithHint("give --value, or for a multiselect --values a,b")
		}
		resp, err := runnerv1.NewGateServiceClient(s.conn).AnswerGate(s.ctx, req)
		return result(s.cmd, resp, err, func() error { return done(nil, "Answered %s: %s", args[1], resp.GetAnswerJson()) })
	}))
	cmd.Flags().StringVar(&value, "value", "", "the text, or the choice")
	cmd.Flags().StringSliceVar(&req.Values, "values", nil, "a multiselect's choices, with commas between")
	cmd.Flags().StringVar(&req.Other, "other", "", "a value that is not among the options")
	return cmd
}
