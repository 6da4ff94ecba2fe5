package evals

import (
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/trestle-run/trestle/internal/app/cli/show"
)

type junitCounts struct {
	Name     string `xml:"name,attr"`
	Tests    int    `xml:"tests,attr"`
	Failures int    `xml:"failures,attr"`
	Errors   int    `xml:"errors,attr"`
	Skipped  int    `xml:"skipped,attr"`
	Time     string `xml:"time,attr"`
}

type junitSuites struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suites []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	junitCounts
	Cases []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name      string        `xml:"name,attr"`
	ClassName string        `xml:"classname,attr"`
	File      string        `xml:"file,attr"`
	Time      string        `xml:"time,attr"`
	Failure   *junitProblem `xml:"failure"`
	Error     *junitProblem `xml:"error"`
	Skipped   *junitProblem `xml:"skipped"`
	Out       string        `xml:"system-out,omitempty"`
}

type junitProblem struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func (c *junitCounts) count(status Status) {
	c.Tests++
	switch status {
	case Failed:
		c.Failures++
	case Broken:
		c.Errors++
	case Skipped:
		c.Skipped++
	}
}

func junitTime(seconds float64) string { return fmt.Sprintf("%.3f", seconds) }

// JUnit returns the report as XML, with a suite for each model and a test for each trial.
func (r *Report) JUnit() []byte {
	all := junitSuites{junitCounts: junitCounts{Name: r.Workflow, Time: junitTime(r.Seconds)}}
	for _, model := range r.Models {
		suite := junitSuite{junitCounts: junitCounts{Name: r.Workflow + " (" + model.Model + ")", Time: junitTime(model.Seconds)}}
		for _, c := range model.Cases {
			for _, t := range c.Trials {
				all.count(t.Status)
				suite.count(t.Status)
				suite.Cases = append(suite.Cases, r.junitCase(suite.Name, c, t))
			}
		}
		all.Suites = append(all.Suites, suite)
	}
	text, _ := xml.MarshalIndent(all, "", "  ") // The encoder replaces the characters that XML lacks.
	return fmt.Appendf(nil, "%s%s\n", xml.Header, text)
}

func (r *Report) junitCase(suite string, c *CaseResult, t *Trial) junitCase {
	test := junitCase{Name: c.Name, ClassName: suite, File: c.File, Time: junitTime(t.Seconds)}
	if len(c.Trials) > 1 {
		test.Name += fmt.Sprintf(" (try %d)", t.Repeat)
	}
	// Viewers of CI logs obey a terminal's control characters too.
	problems := show.Text(strings.Join(t.problems(), "\n"))
	first, _, _ := strings.Cut(problems, "\n")
	switch t.Status {
	case Failed:
		test.Failure = &junitProblem{first, problems}
	case Broken:
		test.Error = &junitProblem{first, problems}
	case Skipped:
		test.Skipped = &junitProblem{Message: show.Line(r.Stopped.Error())}
	}
	if t.RunID != "" {
		test.Out = "run " + t.RunID
	}
	for _, check := range t.Checks {
		if check.Passed {
			test.Out += "\npassed: " + show.Text(check.String())
		}
	}
	return test
}
