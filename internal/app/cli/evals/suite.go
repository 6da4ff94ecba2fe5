// Package evals runs the cases of a package's evaluation, and reports on them.
//
// The cases and their checks are the author's code, and run in Node on this machine, as unit
// tests do. The workflow and the judge run on the server, which enforces all that holds them.
package evals

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/unittest"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
	"github.com/trestle-run/trestle/internal/workflow/tags"
	"github.com/trestle-run/trestle/sdk"
)

// nodeTimeout bounds the loading of a file, and the checks of one run.
const nodeTimeout = time.Minute

const hostFile = "evaluation.mjs"

// Suite is the cases of one package. It must be closed.
type Suite struct {
	Cases []*Case
	// root is the package's directory, and scratch holds the bundles.
	root, scratch string
	// printed gets what the author's code prints.
	printed func(string)
}

// Case is one input of the workflow, as host/evaluation/cases.ts describes it.
type Case struct {
	Name, InputJSON, ExpectError string
	AllowWrites                  []string
	Answers                      []*runnerv1.CaseAnswer
	Files                        []*runnerv1.CaseFile
	// Directory, if set, is where Files come from.
	Directory string
	// Checks counts them, and Judged says that one is a rubric.
	Checks int
	Judged bool

	// file is its path in the package.
	file, bundle string
}

// Load reads the cases of the package in root, an absolute path with no link in it. only may be nil.
func Load(ctx context.Context, root string, only *regexp.Regexp, printed func(string)) (_ *Suite, err error) {
	files, err := unittest.Find(root, evaluation.Pattern)
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fault.New(fault.NotFound, "%s has no evaluations", root).
			WithHint("add cases as evals/NAME.eval.ts, or write one from a run with `trestle eval add RUN`")
	}
	s := &Suite{root: root, printed: printed}
	if s.scratch, err = os.MkdirTemp("", "trestle-eval-"); err != nil {
		return nil, err
	}
	if err := s.load(ctx, files, only); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close removes the bundles.
func (s *Suite) Close() { _ = os.RemoveAll(s.scratch) }

func (s *Suite) load(ctx context.Context, files []string, only *regexp.Regexp) error {
	out, err := filepath.EvalSymlinks(s.scratch) // Source maps lead from here to the package.
	if err != nil {
		return err
	}
	bundles, err := unittest.Bundle(s.root, out, "the evaluations", files)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(out, hostFile), sdk.Evaluator(), 0o600); err != nil {
		return err
	}
	fileOf := map[string]string{}
	for i, file := range files {
		var cases []*Case
		if err := s.node(ctx, bundles[i], nil, &cases); err != nil {
			return within(file, err)
		}
		for _, c := range cases {
			if other, taken := fileOf[c.Name]; taken {
				return fault.New(fault.Validation, "%s: a case in %s is called %q too", file, other, c.Name).WithHint("give each case a name of its own")
			}
			fileOf[c.Name], c.file, c.bundle = file, file, bundles[i]
			if only != nil && !only.MatchString(c.Name) {
				continue
			}
			if err := s.complete(c); err != nil {
				return within(file+": "+c.Name, err)
			}
			s.Cases = append(s.Cases, c)
		}
	}
	if len(s.Cases) == 0 {
		return fault.New(fault.NotFound, "none of the %d cases has a name that matches --name", len(fileOf)).WithHint("it is a regular expression, in which case counts")
	}
	return nil
}

// complete reads a case's directory, and refuses what the server would, before any run is paid for.
func (s *Suite) complete(c *Case) (err error) {
	if tags.Check(map[string]string{caseTag: c.Name}) != nil {
		return fault.New(fault.Validation, "a case's name must be one line of at most %d characters", tags.MaxValueChars)
	}
	if c.Directory != "" {
		if c.Files, err = readDirectory(s.root, filepath.Join(filepath.Dir(c.file), c.Directory)); err != nil {
			return err
		}
	}
	return evaluation.Check(&runnerv1.Evaluation{Answers: c.Answers, WritableHosts: c.AllowWrites}, &runnerv1.CaseFiles{Files: c.Files})
}

// Judged reports whether any case needs the judge.
func (s *Suite) Judged() bool {
	return slices.ContainsFunc(s.Cases, func(c *Case) bool { return c.Judged })
}

func within(place string, err error) error {
	why := fault.From(err)
	return fault.New(why.Code, "%s: %s", place, why.Message).WithHint("%s", why.Hint)
}

// node has the host program answer a request about a bundle. With a nil one, it lists the cases.
func (s *Suite) node(ctx context.Context, bundle string, request, result any) error {
	dir, err := os.MkdirTemp(s.scratch, "call-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	answerFile, requestFile := filepath.Join(dir, "answer.json"), filepath.Join(dir, "request.json")
	args := []string{"--enable-source-maps", filepath.Join(s.scratch, hostFile), bundle, answerFile}
	if request != nil {
		text, err := json.Marshal(request)
		if err != nil {
			return err
		}
		if err := os.WriteFile(requestFile, text, 0o600); err != nil {
			return err
		}
		args = append(args, requestFile)
	}
	limited, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	var printed firstBytes
	cmd := exec.CommandContext(limited, cmp.Or(os.Getenv("TRESTLE_NODE"), "node"), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = s.root, &printed, &printed, time.Second
	failure := cmd.Run()
	if text := bytes.TrimSpace(printed); len(text) > 0 {
		s.printed(string(text))
	}
	text, err := os.ReadFile(answerFile)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case cmd.Process == nil:
		return fault.New(fault.Unsupported, "evaluations need Node.js: %v", failure).WithHint("install Node.js 20 or later, or name one with TRESTLE_NODE")
	case err != nil && limited.Err() != nil:
		return fault.New(fault.Timeout, "its code did not end within %s", nodeTimeout).WithHint("look for an endless loop, or a request that hangs")
	case err != nil:
		return fault.New(fault.Validation, "its code ended before it had answered (%v)", cmp.Or(failure, errors.New("exit status 0"))).
			WithHint("look for process.exit(), or a promise that never settles")
	}
	answer := struct {
		Result      any
		Error, Hint string
	}{Result: result}
	if err := json.Unmarshal(text, &answer); err != nil || answer.Error == "" {
		return err
	}
	return fault.New(fault.Validation, "%s", answer.Error).WithHint("%s", answer.Hint)
}

// firstBytes keeps the start of what a process prints.
type firstBytes []byte

func (b *firstBytes) Write(p []byte) (int, error) {
	const most = 64 << 10
	*b = append(*b, p[:min(len(p), most-len(*b))]...)
	return len(p), nil
}
