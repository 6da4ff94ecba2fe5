package cli

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/evals"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
)

// The budget of an evaluation that is given none. The tokens hold a model that has no price.
const (
	defaultEvalUSD    = 10
	defaultEvalTokens = 10_000_000
)

const maxRepeat, maxEvalConcurrency = 1000, 100

// evalOptions are the flags of trestle eval.
type evalOptions struct {
	environment, name, script, judgeModel string
	threshold, baseline, out, junit       string
	models, allowWrites                   []string
	repeat, concurrency                   int
	timeout                               time.Duration
	maxUSD                                float64
	maxTokens                             int64
	flags                                 *pflag.FlagSet

	// parse makes these of the flags. only is nil without --name.
	plan      *evals.Plan
	leastRate float64
	only      *regexp.Regexp
}

func (o *evalOptions) bind(cmd *cobra.Command) {
	f := cmd.Flags()
	o.flags = f
	f.IntVar(&o.repeat, "repeat", 1, "run each case `N` times")
	f.StringSliceVar(&o.models, "model", nil, "have this `PROVIDER/MODEL` take every call of the workflow; name several to see them side by side")
	f.IntVar(&o.concurrency, "concurrency", 4, "have `N` cases under way at once")
	f.StringVar(&o.name, "name", "", "run only the cases whose names match this `REGEXP`")
	f.StringVar(&o.script, "script", "", "answer model calls from this `FILE`, the judge's too, with no provider")
	f.StringVar(&o.judgeModel, "judge-model", "", "the `PROVIDER/MODEL` that judges rubrics (default: the org's)")
	f.StringVarP(&o.environment, "environment", "e", "", "run in the environment with this `NAME`, with its own secrets and tokens (default: no secrets)")
	f.StringSliceVar(&o.allowWrites, "allow-writes", nil, "let runs write to this `HOST`, or with \"all\" anywhere; may be repeated")
	f.Float64Var(&o.maxUSD, "max-usd", 0, "stop once all runs and the judge have cost these `DOLLARS` (default: 10, unless --max-tokens is given)")
	f.Int64Var(&o.maxTokens, "max-tokens", 0, "stop once they have used `N` tokens (default: 10000000, unless --max-usd is given)")
	settings.PeriodVar(f, &o.timeout, "timeout", 10*time.Minute, "cancel and fail a run that takes longer, and stop if one has no worker for as long")
	f.StringVar(&o.threshold, "threshold", "100%", "exit with 1 if a model's pass rate is below this `RATE`, such as 0.9 or 90%")
	f.StringVar(&o.baseline, "baseline", "", "compare with this `FILE` from --out, and exit with 1 if the pass rate is clearly lower")
	f.StringVarP(&o.out, "out", "o", "", "write the report to this `FILE` as JSON")
	f.StringVar(&o.junit, "junit", "", "write the report to this `FILE` as JUnit XML")
	cmd.MarkFlagsMutuallyExclusive("script", "model")
}

// parse refuses a wrong command line. It reads no file.
func (o *evalOptions) parse() (err error) {
	if o.name != "" {
		if o.only, err = regexp.Compile(o.name); err != nil {
			return fault.New(fault.Validation, "--name: %v", err).WithHint(`put a \ before each of its signs that stands for itself`)
		}
	}
	if o.leastRate, err = parseThreshold(o.threshold); err != nil {
		return err
	}
	o.plan, err = o.newPlan()
	return err
}

// newPlan returns all of a plan that the flags decide.
func (o *evalOptions) newPlan() (plan *evals.Plan, err error) {
	switch {
	case o.repeat < 1 || o.repeat > maxRepeat:
		return nil, fault.New(fault.Validation, "--repeat is %d, and must be from 1 to %d", o.repeat, maxRepeat)
	case o.concurrency < 1 || o.concurrency > maxEvalConcurrency:
		return nil, fault.New(fault.Validation, "--concurrency is %d, and must be from 1 to %d", o.concurrency, maxEvalConcurrency)
	case o.timeout <= 0:
		return nil, fault.New(fault.Validation, "--timeout must be above 0")
	case o.flags.Changed("max-usd") && (!(o.maxUSD > 0) || math.IsInf(o.maxUSD, 0)):
		return nil, fault.New(fault.Validation, "--max-usd must be a number above 0")
	case o.flags.Changed("max-tokens") && o.maxTokens <= 0:
		return nil, fault.New(fault.Validation, "--max-tokens must be above 0")
	}
	plan = &evals.Plan{
		ID: rpc.NewID(), Environment: o.environment, Repeat: o.repeat, Concurrency: o.concurrency, Timeout: o.timeout,
		MaxUSD: o.maxUSD, MaxTokens: o.maxTokens, Say: func(text string) { note("%s", text) },
	}
	if o.maxUSD == 0 && o.maxTokens == 0 {
		plan.MaxUSD, plan.MaxTokens = defaultEvalUSD, defaultEvalTokens
	}
	for _, host := range o.allowWrites {
		if host = strings.TrimSpace(host); host == "all" {
			plan.WritesAnywhere = true
		} else {
			plan.AllowWrites = append(plan.AllowWrites, host)
		}
	}
	if err := evaluation.Check(&runnerv1.Evaluation{WritableHosts: plan.AllowWrites}, nil); err != nil {
		return nil, err
	}
	return plan, o.readModels(plan)
}

func (o *evalOptions) readScript() (err error) {
	if o.script == "" {
		return nil
	}
	if o.plan.Script, err = readText(o.script, modelscript.MaxBytes); err == nil {
		_, err = modelscript.Parse(o.script, []byte(o.plan.Script))
	}
	return err
}

func (o *evalOptions) readModels(plan *evals.Plan) (err error) {
	for _, text := range o.models {
		model, err := evals.ParseModel(text)
		if err != nil {
			return err
		}
		if slices.Contains(plan.Models, model) {
			return fault.New(fault.Validation, "--model names %s twice", model).WithHint("--repeat runs each case several times")
		}
		plan.Models = append(plan.Models, model)
	}
	if len(plan.Models) == 0 && o.flags.Changed("model") {
		return fault.New(fault.Validation, "--model is empty").WithHint("name a model, or leave it out for the workflow's own")
	} else if len(plan.Models) == 0 {
		plan.Models = []evals.Model{{}}
	}
	if o.flags.Changed("judge-model") {
		plan.JudgeModel, err = evals.ParseModel(o.judgeModel)
	}
	return err
}

// parseThreshold reads a share, or a percentage with its sign.
func parseThreshold(text string) (float64, error) {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if isPercent {
		share /= 100
	}
	if err != nil || !(share >= 0 && share <= 1) {
		return 0, fault.New(fault.Validation, "--threshold is %q, which is no pass rate", text).WithHint("write it like 0.9 or 90%%")
	}
	return share, nil
}

// reportFiles are the files of --out and --junit, each nil if it is not asked for. Neither is touched until it is written.
type reportFiles struct{ json, junit *renameio.PendingFile }

func openReports(out, junit string) (files reportFiles, err error) {
	if out != "" && filepath.Clean(out) == filepath.Clean(junit) {
		return files, fault.New(fault.Validation, "--out and --junit both name %s", out).WithHint("give each a file of its own")
	}
	if files.json, err = openReport("--out", out); err != nil {
		return files, err
	}
	if files.junit, err = openReport("--junit", junit); err != nil {
		files.close()
	}
	return files, err
}

func openReport(flag, name string) (*renameio.PendingFile, error) {
	if name == "" {
		return nil, nil
	}
	if info, err := os.Stat(name); name == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, fault.New(fault.Validation, "%s is not a file", name).WithHint("give %s the name of a file; --json prints the report", flag)
	}
	file, err := renameio.NewPendingFile(name, renameio.WithPermissions(0o666))
	if err != nil {
		return nil, fault.New(fault.Validation, "cannot write %s: %v", name, err).WithHint("give %s a file in an existing directory", flag)
	}
	return file, nil
}

func (f reportFiles) write(report *evals.Report) error {
	if err := replaceWith(f.json, []byte(show.Indent(string(report.JSON()))+"\n")); err != nil {
		return err
	}
	return replaceWith(f.junit, report.JUnit())
}

func replaceWith(file *renameio.PendingFile, content []byte) error {
	if file == nil {
		return nil
	}
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func (f reportFiles) close() {
	for _, file := range []*renameio.PendingFile{f.json, f.junit} {
		if file != nil {
			_ = file.Cleanup() // It only removes what was not written.
		}
	}
}
