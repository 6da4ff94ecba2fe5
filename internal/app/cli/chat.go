package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

type chat struct {
	runOptions
	id, info string
}

func chatCommand() *cobra.Command {
	var c chat
	cmd := withJSON(remote("chat [DIR|SLUG]", "Talk to a declarative agent or flow: each line of input is a turn of one session", c.talk))
	f := cmd.Flags()
	f.StringVar(&c.id, "session", "", "go on with the session that has this `ID`")
	f.StringVar(&c.info, "info", "", "what hooks and tools get as info: `JSON` or @FILE")
	f.StringVarP(&c.environment, "environment", "e", "", "use this environment's variables and secrets")
	f.StringVar(&c.script, "script", "", "answer model calls from this `FILE`, with no provider")
	f.BoolVarP(&c.verbose, "verbose", "v", false, "also show what agents say and what tools return")
	cmd.MarkFlagsMutuallyExclusive("session", "info")
	cmd.MarkFlagsMutuallyExclusive("session", "environment")
	return cmd
}

func (c *chat) talk(s *session, args []string) error {
	base, err := c.request()
	if err != nil {
		return err
	}
	opened, err := c.open(s, args)
	if err != nil {
		return err
	}
	note("Session %s of %s. End it with Ctrl-D, and go on with `trestle chat --session %[1]s`.", opened.GetId(), opened.GetWorkflow())
	for {
		if atTerminal() {
			fmt.Fprint(os.Stderr, "> ")
		}
		text, more, err := stdin().line(s.ctx)
		if err != nil || !more {
			return err
		} else if strings.TrimSpace(text) == "" {
			continue
		}
		run, err := c.turn(s, &runnerv1.SendMessageRequest{SessionId: opened.GetId(), Body: &runnerv1.SendMessageRequest_Text{Text: text}, ModelScript: base.GetModelScript()})
		if err != nil {
			return err
		}
		// A person may try again, but later lines of a file count on this one.
		if err := s.verdict(run); err != nil && (!atTerminal() || s.ctx.Err() != nil) {
			return err
		}
	}
}

func (c *chat) open(s *session, args []string) (*runnerv1.Session, error) {
	sessions := runnerv1.NewSessionServiceClient(s.conn)
	switch {
	case (c.id == "") == (len(args) == 0):
		return nil, fault.New(fault.Validation, "name either a workflow, for a new session, or --session").WithHint("a session keeps the version that it began with")
	case c.id != "":
		resp, err := sessions.GetSession(s.ctx, &runnerv1.GetSessionRequest{Id: c.id})
		if err == nil {
			s.offerHere(resp.GetSession().GetWorkflow)
		}
		return resp.GetSession(), err
	case c.info == "-":
		return nil, fault.New(fault.Validation, "standard input is for the messages").WithHint("give --info JSON or @FILE")
	}
	info, err := readInput("--info", c.info)
	if err != nil {
		return nil, err
	}
	what, err := s.findRunnable(args[0], c.environment)
	if err != nil {
		return nil, err
	}
	resp, err := sessions.CreateSession(s.ctx, &runnerv1.CreateSessionRequest{
		Workflow: what.workflow, WorkflowVersion: what.version, Environment: c.environment, InfoJson: info,
	})
	return resp.GetSession(), err
}

func (c *chat) turn(s *session, req *runnerv1.SendMessageRequest) (*runnerv1.Run, error) {
	worker := s.startWorker(true)
	defer worker.close()
	defer s.lender.takeBack() // The next turn may be another command's.
	run, err := begin(s, worker, runnerv1.NewSessionServiceClient(s.conn).SendMessage, req)
	if err != nil {
		return nil, err
	}
	view := progress.New(os.Stderr, progress.Options{Verbose: c.verbose, Live: true})
	run, err = s.attend(run, worker, view, view.Add)
	if view.Close(); err != nil {
		return nil, err
	}
	if run.GetStatus() != runnerv1.RunStatus_RUN_STATUS_COMPLETED {
		progress.Summary(os.Stderr, run)
	}
	return run, result(s.cmd, run, nil, func() error { return show.Output(os.Stdout, run.GetOutputJson()) })
}
