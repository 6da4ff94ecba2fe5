package cli

import (
	"cmp"
	"fmt"
	"os"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/cli/evals"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/filetree"
)

func evalCommand() *cobra.Command {
	var options evalOptions
	cmd := withJSON(remote("eval [DIR]", "Run a package's evaluations, and report how often they pass; this releases nothing", func(s *session, args []string) error {
		return options.evaluate(s, dirOf(args))
	}))
	cmd.Long = "Runs the cases in evals/*.eval.ts. By default their runs have no secrets, start from no saved workspace\n" +
		"and save none, fire no trigger or notification, and have their writes to the outside refused."
	options.bind(cmd)
	// What is refused along with the arguments exits as a wrong command line.
	cmd.Args = cobra.MatchAll(cmd.Args, func(*cobra.Command, []string) error { return cmp.Or(cmd.ValidateFlagGroups(), options.parse()) })
	cmd.AddCommand(evalAddCommand())
	return cmd
}

// evaluate refuses all that it can before the first run is paid for.
func (o *evalOptions) evaluate(s *session, dir string) error {
	plan := o.plan
	if err := o.readScript(); err != nil {
		return err
	}
	built, err := s.buildFor(dir, o.environment)
	if err != nil {
		return err
	}
	s.offerBuilt(dir, built)
	plan.Slug = built.Descriptor.Slug
	suite, err := o.loadSuite(s, dir)
	if err != nil {
		return err
	}
	defer suite.Close()
	if o.judgeModel != "" && !suite.Judged() {
		return fault.New(fault.Validation, "--judge-model is given, and none of the cases has a rubric").WithHint("leave it out")
	}
	baseline, err := o.readBaseline(suite, plan)
	if err != nil {
		return err
	}
	files, err := openReports(o.out, o.junit)
	if err != nil {
		return err
	}
	defer files.close()
	report, err := s.runEvaluation(built, suite, plan)
	if err != nil {
		return err
	}
	report.Decide(o.leastRate, baseline)
	if report.Stopped != nil && sameFile(o.out, o.baseline) { // Half a report must not replace a baseline.
		note("%s is left as it was, since it is the baseline and the evaluation stopped early.", o.out)
		files.json = nil
	}
	return s.showEvaluation(report, files)
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

func (o *evalOptions) loadSuite(s *session, dir string) (*evals.Suite, error) {
	root, err := realPath(dir)
	if err != nil {
		return nil, err
	}
	return evals.Load(s.ctx, root, o.only, func(printed string) { note("%s", printed) })
}

func (o *evalOptions) readBaseline(suite *evals.Suite, plan *evals.Plan) (*evals.Baseline, error) {
	if o.baseline == "" {
		return nil, nil
	}
	text, err := readText(o.baseline, evals.MaxBaselineBytes)
	if err != nil {
		return nil, fault.From(err).WithHint("give --baseline a file that `trestle eval --out FILE` wrote")
	}
	return evals.ParseBaseline(o.baseline, text, suite, plan)
}

func (s *session) runEvaluation(built *bundle.Result, suite *evals.Suite, plan *evals.Plan) (_ *evals.Report, err error) {
	worker := s.startWorker(true)
	defer worker.close()
	if plan.Workflow, err = s.createVersion(built); err != nil {
		return nil, err
	}
	if suite.Judged() {
		if plan.Judge, err = s.createJudge(); err != nil {
			return nil, err
		}
	}
	if err := worker.ready(); err != nil {
		return nil, err
	}
	server, ctx := s.newEvalServer(worker, plan.ID, plan.Timeout)
	defer server.close()
	runs := len(suite.Cases) * len(plan.Models) * plan.Repeat
	note("Evaluation %s of %s, version %d: %d %s. `trestle runs --tag %s=%s` lists them.",
		plan.ID, plan.Slug, plan.Workflow.Number, runs, english.PluralWord(runs, "run", ""), evals.IDTag, plan.ID)
	return evals.Run(ctx, suite, server, plan), nil
}

func (s *session) createVersion(built *bundle.Result) (evals.Version, error) {
	req := &runnerv1.CreateVersionRequest{PackageDigest: built.Digest, ForEvaluation: true}
	resp, err := withPackage(s, built, runnerv1.NewWorkflowServiceClient(s.conn).CreateVersion, req)
	return evals.Version{Workflow: resp.GetWorkflow().GetId(), Number: resp.GetVersion().GetNumber()}, err
}

func (s *session) createJudge() (evals.Version, error) {
	dir, err := os.MkdirTemp("", "trestle-judge-")
	if err != nil {
		return evals.Version{}, err
	}
	defer os.RemoveAll(dir)
	if err := filetree.Write(dir, evals.JudgePackage); err != nil {
		return evals.Version{}, err
	}
	built, err := build(dir)
	if err != nil {
		return evals.Version{}, err
	}
	return s.createVersion(built)
}

// showEvaluation prints a report, writes its files, and returns the exit code.
func (s *session) showEvaluation(report *evals.Report, files reportFiles) (err error) {
	ran := false
	for _, model := range report.Models {
		ran = ran || model.Runs > 0
	}
	if !ran && report.Stopped.Code != fault.BudgetExceeded {
		return report.Stopped
	}
	if wantsJSON(s.cmd) {
		_, err = fmt.Printf("%s\n", report.JSON())
	} else {
		err = report.Table(os.Stdout)
	}
	note("%s", report.Totals())
	if s.ctx.Err() != nil { // Half a report must not replace a baseline.
		return exitInterrupted
	}
	if err := cmp.Or(files.write(report), err); err != nil {
		return err
	}
	for _, problem := range report.Problems {
		note("Failed: %s", show.Line(problem))
	}
	if !report.Passed {
		return exitFailed
	}
	return nil
}
