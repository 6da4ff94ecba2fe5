package evals

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Server is where an evaluation's runs happen.
type Server interface {
	// Start makes its call even if ctx ends meanwhile, so that no run is left that nobody knows of.
	Start(ctx context.Context, req *runnerv1.StartCaseRequest) (*runnerv1.Run, error)
	// Follow passes on a run's events, and returns it once it has ended. It cancels the run when ctx ends.
	Follow(ctx context.Context, id string, each func(*runnerv1.Event)) (*runnerv1.Run, error)
	// Files returns the JSON of the files that a run has published for its checks, or nil.
	Files(ctx context.Context, id string) ([]byte, error)
}

// Version names a version of a workflow.
type Version struct {
	Workflow string
	Number   uint32
}

// Model is a model of a provider's. The zero one leaves the choice to the workflow.
type Model struct{ Provider, Name string }

// ParseModel reads MODEL or PROVIDER/MODEL.
func ParseModel(text string) (Model, error) {
	text = strings.TrimSpace(text)
	provider, name, qualified := strings.Cut(text, "/")
	if provider == "" || qualified && name == "" {
		return Model{}, fault.New(fault.Validation, "%q names no model", text).WithHint("write it like anthropic/claude-haiku-4-5")
	}
	if !qualified {
		return Model{Name: text}, nil
	}
	return Model{provider, name}, nil
}

func (m Model) String() string { return strings.Trim(m.Provider+"/"+m.Name, "/") }

// Plan says how the cases are run.
type Plan struct {
	// ID is the evaluation's.
	ID string
	// Slug is that of Workflow. Judge is a version of JudgePackage, if any case needs it.
	Slug            string
	Workflow, Judge Version
	// Environment is empty for a run in the base that has no credentials.
	Environment string
	// Models has at least one.
	Models     []Model
	JudgeModel Model
	// Script answers for the workflow's models, and for the judge unless that has a model.
	Script              string
	Repeat, Concurrency int
	Timeout             time.Duration
	MaxUSD              float64
	MaxTokens           int64
	AllowWrites         []string
	WritesAnywhere      bool
	// Say is given a line or a few as each trial ends.
	Say func(string)
}

// label is how a report names one of the plan's models.
func (p *Plan) label(m Model) string {
	switch {
	case p.Script != "":
		return "script"
	case m.Name == "":
		return "default"
	}
	return m.String()
}

// Labels returns the names that its models have in a report.
func (p *Plan) Labels() (labels []string) {
	for _, m := range p.Models {
		labels = append(labels, p.label(m))
	}
	return labels
}

// evaluator is one execution of a plan.
type evaluator struct {
	*Plan
	suite  *Suite
	server Server
	// stop ends every trial, and keeps the rest from starting.
	stop context.CancelCauseFunc
}

// Run tries each case with each model. A spent budget, a failure of the server or the end of ctx
// stops it early: the report then says why, and has the trials that had ended.
func Run(ctx context.Context, suite *Suite, server Server, plan *Plan) *Report {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	e, report := &evaluator{plan, suite, server, stop}, newReport(suite, plan)
	var group errgroup.Group
	group.SetLimit(plan.Concurrency)
	var counting sync.Mutex
	ended, total := 0, plan.Repeat*len(suite.Cases)*len(plan.Models)
	// Round by round, so that an evaluation that stops early has treated its cases and models alike.
	for round := range plan.Repeat {
		for i, c := range suite.Cases {
			for j, model := range plan.Models {
				trial := report.Models[j].Cases[i].Trials[round]
				group.Go(func() error {
					if ctx.Err() == nil {
						e.try(ctx, c, model, trial)
					}
					if trial.Status != Skipped {
						counting.Lock()
						defer counting.Unlock()
						ended++
						plan.Say(fmt.Sprintf("[%d/%d] %s", ended, total, e.describe(c, model, trial)))
					}
					return nil
				})
			}
		}
	}
	_ = group.Wait() // A failure is the cause of ctx.
	if ended < total {
		report.Stopped = fault.From(context.Cause(ctx))
	}
	report.sumUp()
	return report
}

func (e *evaluator) describe(c *Case, model Model, t *Trial) string {
	line := fmt.Sprintf("%-6s %s", t.Status, c.Name)
	if len(e.Models) > 1 {
		line += ", " + model.String()
	}
	if e.Repeat > 1 {
		line += fmt.Sprintf(", try %d", t.Repeat)
	}
	if t.RunID != "" {
		line += fmt.Sprintf(" (%s, run %s)", showSeconds(t.Seconds), t.RunID)
	}
	for _, problem := range t.problems() {
		line += "\n    " + strings.ReplaceAll(problem, "\n", "\n      ")
	}
	return line
}
