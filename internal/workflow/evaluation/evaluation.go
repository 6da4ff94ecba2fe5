// Package evaluation holds what the CLI, the runner and the worker must agree on
// about the cases of an evaluation: their limits, and which answer a question gets.
package evaluation

import (
	"path"
	"strings"

	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

// Dir is the directory of a package that holds its cases and their data.
const Dir = "evals"

// Pattern matches the files of a package that hold cases.
const Pattern = Dir + "/**/*.eval.{ts,tsx,mts,js,mjs}"

// FilesArtifact is the artifact that holds a run's workspace as the run left it.
const FilesArtifact = "evaluation-files.json"

// Limits on the files that a case starts with, and on those that its checks can read.
const (
	MaxFiles     = 10_000
	MaxFileBytes = 16 << 20
)

// Answers are stored in the row of each run.
const maxAnswers, maxAnswerBytes = 1000, 64 << 10

// Check says why no run can start with these settings and files.
func Check(e *runnerv1.Evaluation, files *runnerv1.CaseFiles) error {
	for _, host := range e.GetWritableHosts() {
		if _, err := descriptor.ParseHost(host); err != nil {
			return fault.New(fault.Validation, "writes cannot be allowed to %q, which %v", host, err)
		}
	}
	if len(e.GetAnswers()) > maxAnswers || proto.Size(&runnerv1.Evaluation{Answers: e.GetAnswers()}) > maxAnswerBytes {
		return fault.New(fault.LimitExceeded, "a case may have %d answers, of %d KiB in all", maxAnswers, maxAnswerBytes>>10).
			WithHint("one answer serves every question that it fits")
	}
	return checkFiles(files.GetFiles())
}

// ErrTooManyFiles refuses the files of a case.
var ErrTooManyFiles = fault.New(fault.LimitExceeded, "a case may start with %d files, of %d MiB in all", MaxFiles, MaxFileBytes>>20).
	WithHint("have the workflow fetch larger data")

func checkFiles(files []*runnerv1.CaseFile) error {
	size, names := 0, map[string]bool{}
	for _, f := range files {
		if err := descriptor.CheckPath(f.GetPath()); err != nil {
			return fault.New(fault.Validation, "the file %.600q %v", f.GetPath(), err)
		}
		if names[f.GetPath()] {
			return fault.New(fault.Validation, "the file %q is given twice", f.GetPath())
		}
		names[f.GetPath()] = true
		size += len(f.GetContent())
	}
	if len(files) > MaxFiles || size > MaxFileBytes {
		return ErrTooManyFiles
	}
	for _, f := range files {
		for dir := path.Dir(f.GetPath()); dir != "."; dir = path.Dir(dir) {
			if names[dir] {
				return fault.New(fault.Validation, "%q is both a file and the directory of %q", dir, f.GetPath())
			}
		}
	}
	return nil
}

// Answer returns the index of a question's answer: the first that fits and that the run
// has not used, or else the last that fits. It is -1 if none does.
func Answer(answers []*runnerv1.CaseAnswer, key, prompt string, used func(index int) bool) int {
	found := -1
	for i, a := range answers {
		if a.GetKey() != "" && a.GetKey() != key || !strings.Contains(prompt, a.GetPrompt()) {
			continue
		}
		if found = i; !used(i) {
			break
		}
	}
	return found
}
