package evals

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// MaxBaselineBytes bounds a baseline's file.
const MaxBaselineBytes = 256 << 20

// Baseline is the part of an earlier report that a later one is compared with.
type Baseline struct {
	Version  int
	Workflow string
	Models   []*baselineModel
}

type baselineModel struct {
	Model string
	Cases []baselineCase
}

type baselineCase struct {
	Name         string
	Runs, Passes int
}

// Change compares a pass rate with the baseline's, over the cases that both have run.
type Change struct {
	// Model is the baseline's.
	Model    string  `json:"model"`
	Cases    int     `json:"cases"`
	PassRate float64 `json:"passRate"`
	// Change is the rate now less that one, and Interval is that of the change.
	Change   float64  `json:"change"`
	Interval Interval `json:"interval"`
}

func (c *Change) String() string {
	return fmt.Sprintf("%s points from %s (%s to %s)", points(c.Change), percent(c.PassRate), points(c.Interval.Low), points(c.Interval.High))
}

func points(change float64) string { return fmt.Sprintf("%+d", int(math.Round(100*change))) }

// ParseBaseline reads the text of a file, and refuses one that the plan's results could not be compared with.
func ParseBaseline(file, text string, suite *Suite, plan *Plan) (*Baseline, error) {
	const again = "write one with `trestle eval --out FILE`"
	raw := textfile.LF([]byte(text + "\n"))
	// The parser of comments recurses, and a report is shallow.
	if !json.Valid(raw) && jsonsize.Of(raw).Depth < 100 {
		if standard, err := hujson.Standardize(raw); err == nil {
			raw = standard
		}
	}
	b := new(Baseline)
	switch err := json.Unmarshal(raw, b); {
	case err != nil:
		return nil, fault.New(fault.Validation, "%s is no report of an evaluation: %s", file, strings.TrimPrefix(err.Error(), "json: ")).WithHint(again)
	case b.Version > reportVersion:
		return nil, fault.New(fault.Unsupported, "%s is a report of version %d, and this Trestle reads version %d", file, b.Version, reportVersion).WithHint("upgrade Trestle")
	case b.Version != reportVersion || len(b.Models) == 0 || slices.ContainsFunc(b.Models, (*baselineModel).broken):
		return nil, fault.New(fault.Validation, "%s is no report of an evaluation", file).WithHint(again)
	case b.Workflow != plan.Slug:
		return nil, fault.New(fault.Validation, "%s is a report on the workflow %q, and this is %q", file, b.Workflow, plan.Slug).WithHint(again)
	}
	for _, label := range plan.Labels() {
		model := b.modelFor(label)
		if model == nil {
			return nil, fault.New(fault.Validation, "%s has several models, and %s is not among them", file, label).
				WithHint("give --model the same names, or use a baseline of one model")
		}
		if !slices.ContainsFunc(suite.Cases, func(c *Case) bool { return model.find(c.Name).Runs > 0 }) {
			return nil, fault.New(fault.Validation, "%s has a result for none of these cases", file).WithHint(again)
		}
	}
	return b, nil
}

func (m *baselineModel) broken() bool {
	return m == nil || slices.ContainsFunc(m.Cases, func(c baselineCase) bool { return c.Passes < 0 || c.Passes > c.Runs })
}

// modelFor returns what a model is compared with: the baseline's only one, or else that of its name.
func (b *Baseline) modelFor(label string) *baselineModel {
	for _, model := range b.Models {
		if len(b.Models) == 1 || model.Model == label {
			return model
		}
	}
	return nil
}

func (m *baselineModel) find(name string) baselineCase {
	for _, c := range m.Cases {
		if c.Name == name {
			return c
		}
	}
	return baselineCase{}
}

// compare fills in the changes of a model and its cases. A nil Baseline does nothing.
func (b *Baseline) compare(result *ModelResult) {
	if b == nil {
		return
	}
	model := b.modelFor(result.Model)
	var shared int
	var now, before baselineCase
	for _, c := range result.Cases {
		earlier := model.find(c.Name)
		if earlier.Runs == 0 || c.Runs == 0 {
			continue
		}
		c.Baseline = model.change(1, baselineCase{Runs: c.Runs, Passes: c.Passes}, earlier)
		shared++
		now.Runs, now.Passes = now.Runs+c.Runs, now.Passes+c.Passes
		before.Runs, before.Passes = before.Runs+earlier.Runs, before.Passes+earlier.Passes
	}
	if shared > 0 {
		result.Baseline = model.change(shared, now, before)
	}
}

func (m *baselineModel) change(cases int, now, before baselineCase) *Change {
	earlier := rate(before.Passes, before.Runs)
	return &Change{
		Model: m.Model, Cases: cases, PassRate: earlier, Change: rate(now.Passes, now.Runs) - earlier,
		Interval: newcombe(now.Passes, now.Runs, before.Passes, before.Runs),
	}
}
