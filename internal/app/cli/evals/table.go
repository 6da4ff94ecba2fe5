package evals

import (
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/trestle-run/trestle/internal/app/cli/show"
)

// percent never rounds to all or to none.
func percent(share float64) string {
	whole := math.Round(100 * share)
	if share > 0 && share < 1 {
		whole = min(max(whole, 1), 99)
	}
	return fmt.Sprintf("%.0f%%", whole)
}

func showSeconds(seconds float64) string {
	d := time.Duration(seconds * float64(time.Second))
	if d < time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(100 * time.Millisecond).String()
}

// Table writes a row for each case and model, and then one for each model.
func (r *Report) Table(w io.Writer) error {
	judged := slices.ContainsFunc(r.Models, func(m *ModelResult) bool { return m.ModelJudgedScore != nil })
	compared := slices.ContainsFunc(r.Models, func(m *ModelResult) bool { return m.Baseline != nil })
	rows := [][]string{{"CASE", "MODEL", "PASSED", "RATE", "95% INTERVAL", "COST/RUN", "TOKENS/RUN", "TIME/RUN"}}
	if judged {
		rows[0] = append(rows[0], "MODEL-JUDGED")
	}
	if compared {
		rows[0] = append(rows[0], "AGAINST BASELINE")
	}
	add := func(name, model string, s Summary) {
		row := append([]string{show.Clip(name, 60), model}, s.cells()...)
		if judged {
			row = append(row, s.score())
		}
		if compared {
			row = append(row, s.change())
		}
		rows = append(rows, row)
	}
	for i := range r.Models[0].Cases {
		for _, model := range r.Models {
			add(model.Cases[i].Name, model.Model, model.Cases[i].Summary)
		}
	}
	for _, model := range r.Models {
		add("(all cases)", model.Model, model.Summary)
	}
	return show.Table(w, rows)
}

func (s Summary) cells() []string {
	if s.Runs == 0 {
		return []string{"not run", "", "", "", "", ""}
	}
	runs, mean := float64(s.Runs), s.Usage
	mean.CostUSD /= runs
	return []string{
		fmt.Sprintf("%d/%d", s.Passes, s.Runs), percent(s.PassRate), percent(s.Interval.Low) + " to " + percent(s.Interval.High),
		show.Cost(mean.proto()), fmt.Sprintf("%.0f", float64(s.Usage.tokens())/runs), showSeconds(s.Seconds / runs),
	}
}

func (s Summary) score() string {
	if s.ModelJudgedScore == nil {
		return ""
	}
	return fmt.Sprintf("%.1f/5", *s.ModelJudgedScore)
}

func (s Summary) change() string {
	switch {
	case s.Baseline != nil:
		return s.Baseline.String()
	case s.Runs > 0:
		return "new"
	}
	return ""
}

// Totals says what the whole evaluation took, and what its runs were kept from.
func (r *Report) Totals() string {
	text := "The evaluation took " + showSeconds(r.Seconds) + "."
	if used := show.Usage(r.Usage.proto()); used != "" {
		text += " The workflow: " + used + "."
	}
	if used := show.Usage(r.JudgeUsage.proto()); used != "" {
		text += " The judge: " + used + "."
	}
	if r.Scripted {
		text += " The workflow's replies were scripted, so this says nothing of any model."
	}
	var refused []refusal
	for _, model := range r.Models {
		for _, c := range model.Cases {
			for _, t := range c.Trials {
				for _, each := range t.Refused {
					refused = appendNew(refused, each)
				}
			}
		}
	}
	const most = 5
	for _, each := range refused[:min(len(refused), most)] {
		text += "\nRefused: " + show.Line(each.String())
	}
	if len(refused) > most {
		text += fmt.Sprintf("\nThe JSON report lists %d more refusals.", len(refused)-most)
	}
	return text
}
