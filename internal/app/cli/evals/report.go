package evals

import (
	"encoding/json"
	"fmt"
	"time"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// reportVersion is the format of a report's JSON, whose fields are only added.
const reportVersion = 1

// Report is the outcome of an evaluation. Its JSON is also a baseline.
type Report struct {
	Version         int       `json:"version"`
	ID              string    `json:"id"`
	Workflow        string    `json:"workflow"`
	WorkflowVersion uint32    `json:"workflowVersion"`
	Environment     string    `json:"environment"`
	Scripted        bool      `json:"scripted"`
	StartTime       time.Time `json:"startTime"`
	Seconds         float64   `json:"seconds"`
	Threshold       float64   `json:"threshold"`
	// Passed says that there are no Problems, each of which is a reason to exit with 1.
	Passed   bool           `json:"passed"`
	Problems []string       `json:"problems"`
	Models   []*ModelResult `json:"models"`
	// Usage is that of the workflow's runs, and JudgeUsage that of the judge's. Both count skipped trials too.
	Usage      Usage `json:"usage"`
	JudgeUsage Usage `json:"judgeUsage"`
	// Stopped is why some trials were skipped, if any were.
	Stopped *fault.Error `json:"-"`
}

// ModelResult is how one model did.
type ModelResult struct {
	Model string `json:"model"`
	Summary
	Cases []*CaseResult `json:"cases"`
}

// CaseResult is how one model did in one case.
type CaseResult struct {
	Name string `json:"name"`
	File string `json:"file"`
	Summary
	Trials []*Trial `json:"trials"`
}

// Summary sums up the trials that were not skipped.
type Summary struct {
	Runs   int `json:"runs"`
	Passes int `json:"passes"`
	// PassRate and its Interval mean nothing without runs.
	PassRate float64  `json:"passRate"`
	Interval Interval `json:"interval"`
	Usage    Usage    `json:"usage"`
	Seconds  float64  `json:"seconds"`
	// ModelJudgedScore is the mean of the judge's scores, if it gave any.
	ModelJudgedScore *float64 `json:"modelJudgedScore"`
	// Baseline is set if there is one, and it has something to compare with.
	Baseline *Change `json:"baseline"`
}

// Status is how a trial ended.
type Status string

// A trial is Broken if the fault lies with its checks or its judge, and Skipped if the evaluation stopped before its end.
const (
	Passed  Status = "passed"
	Failed  Status = "failed"
	Broken  Status = "error"
	Skipped Status = "skipped"
)

// Trial is one run of a case, with its checks.
type Trial struct {
	Repeat int    `json:"repeat"`
	Status Status `json:"status"`
	RunID  string `json:"runId"`
	// Reason is why it did not pass, unless a check says that.
	Reason     string    `json:"reason"`
	Checks     []*Check  `json:"checks"`
	Refused    []refusal `json:"refused"`
	Usage      Usage     `json:"usage"`
	JudgeUsage Usage     `json:"judgeUsage"`
	Seconds    float64   `json:"seconds"`
}

// The kinds of check.
const (
	byCode  = "code"
	byModel = "model-judged"
)

// Check is the outcome of one.
type Check struct {
	Name   string `json:"name"`
	Kind   string `json:"kind"`
	Passed bool   `json:"passed"`
	Reason string `json:"reason"`
	*Judgement
}

// Judgement is what a model-judged check has beside.
type Judgement struct {
	Score      int    `json:"score"`
	MinScore   int    `json:"minScore"`
	Judge      string `json:"judge"`
	JudgeRunID string `json:"judgeRunId"`
}

func (c *Check) String() string {
	text := c.Name
	if c.Judgement != nil {
		text += fmt.Sprintf(" (model-judged %d/5 by %s; it needs %d)", c.Score, c.Judge, c.MinScore)
	}
	if c.Reason != "" {
		text += ": " + c.Reason
	}
	return text
}

// problems lists why a trial did not pass, and then the refusals that may explain it.
func (t *Trial) problems() (all []string) {
	if t.Reason != "" {
		all = append(all, t.Reason)
	}
	for _, c := range t.Checks {
		if !c.Passed {
			all = append(all, "check failed: "+c.String())
		}
	}
	if len(all) == 0 {
		return nil
	}
	for _, r := range t.Refused[:min(len(t.Refused), 5)] {
		all = append(all, "refused: "+r.String())
	}
	return all
}

func (r refusal) String() string {
	if r.Method == "" {
		return r.Host + ": " + r.Reason
	}
	return r.Method + " " + r.Host + ": " + r.Reason
}

// Usage is what some model calls consumed.
type Usage struct {
	CostUSD       float64 `json:"costUsd"`
	InputTokens   int64   `json:"inputTokens"`
	OutputTokens  int64   `json:"outputTokens"`
	ModelCalls    int64   `json:"modelCalls"`
	UnpricedCalls int64   `json:"unpricedCalls"`
}

func usageOf(u *apiv1.Usage) Usage {
	return Usage{u.GetCostUsd(), u.GetInputTokens(), u.GetOutputTokens(), u.GetModelCalls(), u.GetUnpricedCalls()}
}

func (u Usage) proto() *apiv1.Usage {
	return &apiv1.Usage{CostUsd: u.CostUSD, InputTokens: u.InputTokens, OutputTokens: u.OutputTokens, ModelCalls: u.ModelCalls, UnpricedCalls: u.UnpricedCalls}
}

func (u Usage) tokens() int64 { return u.InputTokens + u.OutputTokens }

func (u *Usage) add(more Usage) {
	u.CostUSD += more.CostUSD
	u.InputTokens += more.InputTokens
	u.OutputTokens += more.OutputTokens
	u.ModelCalls += more.ModelCalls
	u.UnpricedCalls += more.UnpricedCalls
}

// newReport returns one in which every trial is skipped.
func newReport(suite *Suite, plan *Plan) *Report {
	r := &Report{
		Version: reportVersion, ID: plan.ID, Workflow: plan.Slug, WorkflowVersion: plan.Workflow.Number,
		Environment: plan.Environment, Scripted: plan.Script != "", StartTime: time.Now(),
	}
	for _, label := range plan.Labels() {
		model := &ModelResult{Model: label}
		for _, c := range suite.Cases {
			result := &CaseResult{Name: c.Name, File: c.file}
			for round := range plan.Repeat {
				result.Trials = append(result.Trials, &Trial{Repeat: round + 1, Status: Skipped, Checks: []*Check{}, Refused: []refusal{}})
			}
			model.Cases = append(model.Cases, result)
		}
		r.Models = append(r.Models, model)
	}
	return r
}

func (r *Report) sumUp() {
	r.Seconds = time.Since(r.StartTime).Seconds()
	for _, model := range r.Models {
		var all []*Trial
		for _, c := range model.Cases {
			c.Summary, all = summarize(c.Trials), append(all, c.Trials...)
		}
		model.Summary = summarize(all)
		for _, t := range all {
			r.Usage.add(t.Usage)
			r.JudgeUsage.add(t.JudgeUsage)
		}
	}
}

func summarize(trials []*Trial) (s Summary) {
	scores, sum := 0, 0
	for _, t := range trials {
		if t.Status == Skipped {
			continue
		}
		s.Runs++
		if t.Status == Passed {
			s.Passes++
		}
		s.Usage.add(t.Usage)
		s.Seconds += t.Seconds
		for _, c := range t.Checks {
			if c.Judgement != nil {
				scores, sum = scores+1, sum+c.Score
			}
		}
	}
	s.PassRate, s.Interval = rate(s.Passes, s.Runs), wilson(s.Passes, s.Runs)
	if scores > 0 {
		s.ModelJudgedScore = new(float64(sum) / float64(scores))
	}
	return s
}

// Decide holds each model to the least pass rate, and to the baseline, which may be nil.
func (r *Report) Decide(threshold float64, baseline *Baseline) {
	r.Threshold, r.Problems = threshold, []string{}
	if r.Stopped != nil {
		r.Problems = append(r.Problems, "the evaluation stopped early: "+r.Stopped.Error())
	}
	for _, model := range r.Models {
		who := "the pass rate"
		if len(r.Models) > 1 {
			who += " of " + model.Model
		}
		const rounding = 1e-9
		if model.Runs > 0 && model.PassRate < threshold-rounding {
			r.Problems = append(r.Problems, fmt.Sprintf("%s is %d of %d, below the threshold of %.4g%%", who, model.Passes, model.Runs, 100*threshold))
		}
		baseline.compare(model)
		if change := model.Baseline; change != nil && change.Interval.High < 0 {
			r.Problems = append(r.Problems, fmt.Sprintf("%s is below the baseline's by more than chance explains: %s", who, change))
		}
	}
	r.Passed = len(r.Problems) == 0
}

// JSON returns the report on one line.
func (r *Report) JSON() []byte {
	text, _ := json.Marshal(r) // Every number in it is finite.
	return text
}
