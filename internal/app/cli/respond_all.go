package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func respondAllCommand() *cobra.Command {
	var value, workflow string
	var yes bool
	cmd := remote("respond-all KEY", "Give one answer to every open question that has a key", func(s *session, args []string) error {
		if !s.cmd.Flags().Changed("value") {
			return fault.New(fault.Validation, "there is no answer").WithHint("give --value")
		}
		gates, err := s.openGates("")
		if err != nil {
			return err
		}
		gates = slices.DeleteFunc(gates, func(g *runnerv1.Gate) bool {
			return g.GetKey() != args[0] || workflow != "" && g.GetWorkflow() != workflow
		})
		if len(gates) == 0 {
			return done(nil, "No such question is open.")
		}
		for _, g := range gates {
			fmt.Println(show.Text(fmt.Sprintf("%s %s: %s", g.GetRunId(), g.GetWorkflow(), g.GetPrompt())))
		}
		if !yes {
			return fault.New(fault.Validation, "this would answer %q to these questions, %d in all", value, len(gates)).WithHint("add --yes to go ahead")
		}
		return s.answerEach(gates, value)
	})
	cmd.Flags().StringVar(&value, "value", "", "the text, or the choice")
	cmd.Flags().StringVar(&workflow, "workflow", "", "only the questions of the workflow with this slug")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "go ahead; without it the questions are only listed")
	return cmd
}

// answerEach names each question by its ID, so that a run which asks the same key
// again meanwhile gets no answer that nobody has seen the question for.
func (s *session) answerEach(gates []*runnerv1.Gate, value string) error {
	answered, refused := 0, 0
	defer func() { note("Answered %d of %d.", answered, len(gates)) }()
	for _, g := range gates {
		request := &runnerv1.AnswerGateRequest{RunId: g.GetRunId(), Key: g.GetId(), Value: &value}
		switch _, err := runnerv1.NewGateServiceClient(s.conn).AnswerGate(s.ctx, request); {
		case err == nil:
			answered++
		case fault.Is(err, fault.Conflict), fault.Is(err, fault.NotFound):
			note("Run %s no longer waits for this answer.", g.GetRunId())
		case fault.Is(err, fault.Validation), fault.Is(err, fault.Forbidden):
			refused++
			note("Run %s: %v", g.GetRunId(), err)
		default:
			return err
		}
	}
	if refused > 0 {
		return fault.New(fault.Validation, "the answer was refused for %d of the questions, which stay open", refused).WithHint("`trestle inputs` lists them")
	}
	return nil
}
