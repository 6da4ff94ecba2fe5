package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/evals"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
	"github.com/trestle-run/trestle/internal/workflow/tags"
)

func evalAddCommand() *cobra.Command {
	var name string
	cmd := remote("add RUN [DIR]", "Write a case from a run: its input, its answers, and checks of what it did", func(s *session, args []string) error {
		return s.addCase(args[0], dirOf(args[1:]), name)
	})
	cmd.Flags().StringVar(&name, "name", "", "the case's `NAME`, from which its file's is made (default: after the run)")
	return cmd
}

func (s *session) addCase(id, dir, name string) error {
	run, err := s.getRun(s.ctx, id)
	if err != nil {
		return err
	}
	built, err := build(dir)
	if err != nil {
		return err
	}
	name = cmp.Or(strings.TrimSpace(name), "run "+run.GetId())
	switch {
	case run.GetEndTime() == nil:
		return fault.New(fault.Conflict, "run %s has not ended", run.GetId()).WithHint("`trestle runs %s --follow` waits for that", run.GetId())
	case run.GetWorkflow() != built.Descriptor.Slug:
		return fault.New(fault.Validation, "run %s is of %s, and %s holds %s", run.GetId(), run.GetWorkflow(), dir, built.Descriptor.Slug).
			WithHint("name the directory of %s after the run's ID", run.GetWorkflow())
	case tags.Check(map[string]string{"name": name}) != nil:
		return fault.New(fault.Validation, "--name must be one line of at most %d characters", tags.MaxValueChars)
	}
	var seen evals.Observed
	answers, err := s.observe(run.GetId(), run.GetWorkflow(), &seen)
	if err != nil {
		return err
	}
	stem := cmp.Or(strings.Trim(notInSlug.ReplaceAllString(strings.ToLower(name), "-"), "-"), strings.ToLower(run.GetId()))
	file := filepath.Join(dir, evaluation.Dir, fmt.Sprintf("%.100s.eval.ts", stem))
	if err := createFile(file, evals.Write(name, run, &seen, answers)); err != nil {
		return err
	}
	note("Wrote the case %q. It holds the run's input, answers and output, so read it before you commit it.", name)
	for _, gap := range notInCase(run, built.Descriptor) {
		note("%s", gap)
	}
	_, err = fmt.Println(file)
	return err
}

// observe reads the events of a run and of its descendants, and returns the answers that they got.
func (s *session) observe(id, workflow string, seen *evals.Observed) (answers []evals.Answered, err error) {
	var gates []string
	var children []*runnerv1.ChildStarted
	err = s.stream(s.ctx, &runnerv1.StreamEventsRequest{RunId: id, Channels: allChannels}, func(e *runnerv1.Event) {
		seen.Add(workflow, e)
		if asked := e.GetHumanInputRequested(); asked != nil { // A case's answers are used in the order of the questions.
			gates = append(gates, asked.GetRequestId())
		} else if child := e.GetChildStarted(); child != nil {
			children = append(children, child)
		}
	}, func(text string) { note("%s", text) })
	if err != nil {
		return nil, err
	}
	for _, gate := range gates {
		resp, err := runnerv1.NewGateServiceClient(s.conn).GetAnswer(s.ctx, &runnerv1.GetAnswerRequest{RunId: id, GateId: gate, WithGate: true})
		if err != nil && !fault.Is(err, fault.NotFound) { // A retry may have taken the question back.
			return nil, err
		}
		if resp.GetAnswerJson() != "" {
			answers = append(answers, evals.Answered{Key: resp.GetGate().GetKey(), Prompt: resp.GetGate().GetPrompt(), AnswerJSON: resp.GetAnswerJson()})
		}
	}
	for _, child := range children {
		more, err := s.observe(child.GetRunId(), child.GetWorkflow(), seen)
		if err != nil && !fault.Is(err, fault.NotFound) { // A child may have been deleted.
			return nil, err
		}
		answers = append(answers, more...)
	}
	return answers, nil
}

// notInCase says what a run may have started from that its case does not.
func notInCase(run *runnerv1.Run, d *descriptor.Descriptor) (gaps []string) {
	if run.GetVariant().GetEvaluation() != nil {
		gaps = append(gaps, "If the run's own case had files, copy those too.")
	} else if persist := d.Workspace.Persist; persist.All || len(persist.Paths) > 0 {
		gaps = append(gaps, "The case starts with no files. `trestle workspace pull` fetches a saved workspace, whose directory the case's `files` can name.")
	}
	if run.GetSessionId() != "" {
		gaps = append(gaps, "The run is a turn of a conversation, and the case has its message alone.")
	}
	return gaps
}

func createFile(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return fault.New(fault.Validation, "cannot write %s: %v", name, err)
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fault.New(fault.Conflict, "%s exists already, and nothing was written", name).WithHint("choose another name with --name")
	} else if err != nil {
		return fault.New(fault.Validation, "cannot write %s: %v", name, err)
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
