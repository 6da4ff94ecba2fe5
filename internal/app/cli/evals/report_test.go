package evals

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

func TestIntervals(t *testing.T) {
	for want, got := range map[string]Interval{
		"0.2553 0.3662":  wilson(81, 263),
		"0.0000 0.1611":  wilson(0, 20),
		"0.0061 0.1718":  wilson(1, 29),
		"0.0000 1.0000":  wilson(0, 0),
		"0.0524 0.3339":  newcombe(56, 70, 48, 80),
		"0.6075 1.0000":  newcombe(10, 10, 0, 10),
		"-0.2775 0.2775": newcombe(0, 10, 0, 10),
	} {
		if text := fmt.Sprintf("%.4f %.4f", got.Low, got.High); text != want {
			t.Errorf("got the interval %s, want %s", text, want)
		}
	}
}

// reportOf has one model. Each case is a name and its trials, as "+" for a pass, "-" for a failure, "!" for an error and "?" for a skip.
func reportOf(cases ...string) (*Report, *Suite, *Plan) {
	suite, plan := &Suite{}, &Plan{Slug: "desk", Models: []Model{{}}, Repeat: len(cases[1])}
	for i := 0; i < len(cases); i += 2 {
		suite.Cases = append(suite.Cases, &Case{Name: cases[i]})
	}
	r := newReport(suite, plan)
	for i, c := range r.Models[0].Cases {
		for j, sign := range cases[2*i+1] {
			c.Trials[j].Status = map[rune]Status{'+': Passed, '-': Failed, '!': Broken, '?': Skipped}[sign]
		}
	}
	r.sumUp()
	return r, suite, plan
}

func TestTheThresholdAndTheBaselineDecide(t *testing.T) {
	before, _, _ := reportOf("a", "++++++++++", "b", "++++++++++", "gone", "----------")
	for _, c := range []struct {
		a, b      string
		threshold float64
		want      string
	}{
		{"++++++++++", "++++++++++", 0.6, ""},
		{"+++++++++-", "+++++++++-", 0.6, ""},
		{"++++++++++", "+++++++++!", 0.64, "the pass rate is 19 of 30, below the threshold of 64%"},
		{"+++++-----", "+++++-----", 0, "the pass rate is below the baseline's by more than chance explains: -50 points from 100% (-70 to -24)"},
	} {
		now, suite, plan := reportOf("a", c.a, "b", c.b, "new", "----------")
		baseline, err := ParseBaseline("before.json", string(before.JSON()), suite, plan)
		if err != nil {
			t.Fatal(err)
		}
		now.Decide(c.threshold, baseline)
		if got := strings.Join(now.Problems, "|"); got != c.want || now.Passed != (c.want == "") {
			t.Errorf("%s %s: passed is %v with the problems %q, want %q", c.a, c.b, now.Passed, got, c.want)
		}
		if model := now.Models[0]; model.Baseline.Cases != 2 || model.Cases[2].change() != "new" {
			t.Errorf("compared %d cases, and the third is %q", model.Baseline.Cases, model.Cases[2].change())
		}
	}
}

func TestABaselineThatCannotServeIsRefused(t *testing.T) {
	_, suite, plan := reportOf("a", "+")
	of := func(models string) string { return `{"version": 1, "workflow": "desk", "models": [` + models + `]}` }
	for text, want := range map[string]string{
		"<testsuites/>":  "is no report of an evaluation: invalid character",
		`{"name": "x"}`:  "is no report",
		`{"version": 2}`: "upgrade Trestle",
		of(`null`):       "is no report",
		of(`{"cases": [{"name": "a", "runs": 1, "passes": 2}]}`): "is no report",
		of(`{"cases": [{"name": "b", "runs": 1}]}`):              "none of these cases",
		of(`{"model": "x"}, {"model": "y"}`):                     "default is not among them",
		strings.Replace(of(`{}`), "desk", "other", 1):            `on the workflow "other"`,
	} {
		if _, err := ParseBaseline("b.json", text, suite, plan); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	if _, err := ParseBaseline("b.json", "// From main.\r\n"+of(`{"cases": [{"name": "a", "runs": 1},]}`), suite, plan); err != nil {
		t.Errorf("one that was edited: %v", err)
	}
}

func TestReportsKeepTextAsText(t *testing.T) {
	const sly = "]]></failure><a b=\"\x00\x1b]0;title\x07"
	r, _, _ := reportOf("<b>&\x1b[2J", "+-!?")
	r.Stopped = fault.New(fault.BudgetExceeded, "spent")
	trials := r.Models[0].Cases[0].Trials
	trials[1].Checks = []*Check{{Name: "kind", Reason: sly, Judgement: &Judgement{Score: 2, MinScore: 4, Judge: "m"}}}
	trials[2].Reason = sly
	r.Decide(0, nil)
	var read junitSuites
	if err := xml.Unmarshal(r.JUnit(), &read); err != nil {
		t.Fatal(err)
	}
	tests := read.Suites[0].Cases
	if got := fmt.Sprint(read.Tests, read.Failures, read.Errors, read.Skipped, " ", tests[3].Skipped.Message); got != "4 1 1 1 spent" {
		t.Errorf("counts and the reason for the skip: %s", got)
	}
	if got, want := tests[1].Failure.Text, "check failed: kind (model-judged 2/5 by m; it needs 4): ]]></failure><a b=\"\ufffd\ufffd]0;title\ufffd"; got != want {
		t.Errorf("the failure is %q, want %q", got, want)
	}
	var table strings.Builder
	if err := r.Table(&table); err != nil || strings.Contains(table.String(), "\x1b") || !strings.Contains(table.String(), " 1/3 ") {
		t.Errorf("%v in the table:\n%s", err, &table)
	}
	if r.Passed {
		t.Error("an evaluation that stopped early has passed")
	}
}
