package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func replayCommand() *cobra.Command {
	var verbose bool
	cmd := withJSON(remote("replay RUN [DIR]", "Play a run's recording back with no network, model or effect, to its own code or that in DIR, and show the first difference", func(s *session, args []string) error {
		worker := s.startWorker(true)
		defer worker.close()
		req, dir := &runnerv1.ReplayRunRequest{Id: args[0]}, ""
		if len(args) > 1 {
			version, err := s.versionToReplay(args[0], args[1])
			if err != nil {
				return err
			}
			req.WorkflowVersion, dir = version, args[1]
		} else {
			s.offerHereFor(args[0])
		}
		run, err := begin(s, worker, runnerv1.NewRunServiceClient(s.conn).ReplayRun, req)
		if err != nil {
			return err
		}
		note("Replay %s of run %s, with version %d of %s", run.GetId(), run.GetVariant().GetReplay().GetRunId(), run.GetWorkflowVersion(), run.GetWorkflow())
		view := progress.New(os.Stderr, progress.Options{Verbose: verbose, Live: true})
		run, err = s.attend(run, worker, view, view.Add)
		view.Close()
		if err != nil {
			return err
		}
		if run.GetStatus() != runnerv1.RunStatus_RUN_STATUS_COMPLETED {
			progress.Summary(os.Stderr, run)
			return s.verdict(run)
		}
		return reportReplay(s.cmd, run, dir)
	}))
	cmd.Flags().BoolVarP(&verbose, "verbose", "v", false, "also show every request and command")
	return cmd
}

// versionToReplay makes a directory a version of a run's workflow, and releases nothing.
func (s *session) versionToReplay(id, dir string) (uint32, error) {
	recorded, err := s.getRun(s.ctx, id)
	if err != nil {
		return 0, err
	}
	built, err := build(dir)
	if err != nil {
		return 0, err
	}
	if built.Descriptor.Slug != recorded.GetWorkflow() {
		return 0, fault.New(fault.Validation, "%s holds the workflow %q, and run %s is one of %q", dir, built.Descriptor.Slug, recorded.GetId(), recorded.GetWorkflow()).
			WithHint("name that workflow's directory")
	}
	s.offerBuilt(dir, built)
	req := &runnerv1.CreateVersionRequest{PackageDigest: built.Digest}
	resp, err := withPackage(s, built, runnerv1.NewWorkflowServiceClient(s.conn).CreateVersion, req)
	return resp.GetVersion().GetNumber(), err
}

func reportReplay(cmd *cobra.Command, run *runnerv1.Run, dir string) error {
	r := new(runnerv1.ReplayResult)
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(run.GetOutputJson()), r); err != nil {
		return err
	}
	err := result(cmd, r, nil, func() error {
		_, err := fmt.Println(strings.Join(describeReplay(r, dir), "\n"))
		return err
	})
	if err == nil && !r.GetSame() {
		return exitFailed
	}
	return err
}

func describeReplay(r *runnerv1.ReplayResult, dir string) (lines []string) {
	calls := english.Plural(int(r.GetCalls()), "call", "")
	switch {
	case r.GetSame() && r.GetStopped():
		lines = append(lines, "The same, as far as the recorded run got before it was stopped: "+calls+".")
	case r.GetSame():
		lines = append(lines, "The same: "+calls+", and the same end.")
	case r.GetLine() == "":
		lines = append(lines, "Different, after "+calls+":", "  "+show.Line(r.GetDifference()))
	default:
		lines = append(lines, "Different, at "+show.Line(r.GetLine())+":", "  "+show.Line(r.GetDifference()))
		if source := sourceLine(dir, r.GetLine()); source != "" {
			lines = append(lines, "  > "+show.Clip(show.Line(source), 200))
		}
	}
	if r.GetRefused() != "" {
		lines = append(lines, "The program tried something that is not recorded, and had no network for it: "+show.Line(r.GetRefused())+".")
	}
	if r.GetReadAnew() && !r.GetSame() {
		lines = append(lines, "The program reads the clock or draws random values more often than the recorded run did. A new reading takes the value of the next one.")
	}
	if steps := int(r.GetSteps()); steps > 0 {
		lines = append(lines, fmt.Sprintf("The code within a step does not run in a replay: %s came from the recording.", english.Plural(steps, "result", "")))
	}
	return lines
}

// sourceLine returns the text at FILE:LINE in a package's directory, or nothing.
func sourceLine(dir, place string) string {
	colon := strings.LastIndexByte(place, ':')
	number, err := strconv.Atoi(place[colon+1:])
	if dir == "" || err != nil || colon < 0 || !filepath.IsLocal(place[:colon]) {
		return ""
	}
	text, _ := os.ReadFile(filepath.Join(dir, place[:colon])) // A file that cannot be read has no lines.
	if lines := strings.Split(string(text), "\n"); number >= 1 && number <= len(lines) {
		return strings.TrimSpace(lines[number-1])
	}
	return ""
}
