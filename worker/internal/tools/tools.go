// Package tools holds the built-in tools of an agent.
//
// File tools reach nothing outside the agent's working directory, and never
// wait on a pipe or a device. Whatever a tool returns is valid UTF-8, is
// bounded, and had its secrets masked before it was cut.
package tools

import (
	"context"
	"os"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// Tool is something that a model can call.
type Tool struct {
	Name, Description string
	// InputSchema is a JSON Schema, as text.
	InputSchema string
	ReadOnly    bool
	// Idempotent lets a call that was cut off run again. NoFiles says that a
	// tool which is not ReadOnly leaves the workspace alone.
	Idempotent, NoFiles bool
	// InOrder calls of one reply run one after another.
	InOrder bool
	// Looks marks the built-in tools that are ReadOnly, for the loop's guards.
	Looks bool
	// Run is safe for concurrent use. Its error is for the model to read,
	// unless it is the context's.
	Run func(context.Context, Call) (Result, error)
}

// Call is one use of a tool.
type Call struct {
	// ID is the model's. Scope names the call in the run, alike in every attempt
	// that resumes its agent.
	ID, Scope string
	InputJSON string
	// Started, if set, may be called once the call is under way.
	Started func()
	// Output, if set, gets masked text of "stdout" and "stderr" as it comes, at
	// most 32,000 characters of each. It is not called concurrently, or after Run returns.
	Output func(stream, text string)
}

// Result is what a tool found or did.
type Result struct {
	// Text and Media go to the model. The other fields are for the event log.
	Text  string
	Media []*agentloopv1.Media
	// Kind says what DataJSON holds: it is one of the Kind constants.
	Kind string
	// Summary is one line for people.
	Summary string
	// DataJSON is a JSON object.
	DataJSON string
}

// The kinds of Result, each with the keys of its DataJSON.
const (
	KindFileRead = "file_read" // path, startLine, endLine, truncated; for media: path, mimeType, bytes
	KindFileEdit = "file_edit" // path, created, diff (unified), added, removed, truncated
	KindFileList = "file_list" // count, truncated
	KindSearch   = "search"    // pattern, count, truncated
	KindShell    = "shell"     // command, exitCode, timedOut, truncated
	KindCode     = "code"      // calls, exitCode, timedOut, truncated
	KindSkill    = "skill"     // name, file, truncated
)

// Env is where one agent's tools work. Every field is required.
type Env struct {
	// Root is the workspace.
	Root  *os.Root
	Locks *Locks
	// Cwd is relative to Root, as CheckCwd returns it.
	Cwd  string
	Cell sandbox.Cell
	// TempDir is the host's name for the cell's temporary directory.
	TempDir string
	// Environ is the whole environment of bash.
	Environ []string
	// Node is the path of the program that run_code starts.
	Node     string
	Redactor *redact.Redactor
	// Artifacts is where the artifacts tool works.
	Artifacts Artifacts
	Web       *Web
}

// Builtins returns the tools of the set "all", "read-only" or "none", or if
// set is empty, those in names. Their order is always the same. more are the
// built-in tools that need their agent.
func Builtins(env Env, set string, names []string, more ...Tool) ([]Tool, error) {
	all := []Tool{
		readTool(env), writeTool(env), editTool(env), lsTool(env), grepTool(env), globTool(env), bashTool(env), applyPatchTool(env),
		clockTool(env), todoTool(env), webfetchTool(env), httpTool(env), artifactsTool(env),
	}
	if env.Web.Search != nil {
		all = append(all, webSearchTool(env))
	}
	for i := range all {
		all[i].Looks = all[i].ReadOnly
	}
	all = append(all, more...)
	if set != "" && len(names) > 0 {
		return nil, fault.New(fault.Validation, "builtins has both the set %q and a list of names", set).WithHint("give one of them")
	}
	switch set {
	case "all":
		return all, nil
	case "read-only":
		return slices.DeleteFunc(all, func(t Tool) bool { return !t.ReadOnly }), nil
	case "none":
		return nil, nil
	case "":
		var known []string
		for _, tool := range all {
			known = append(known, tool.Name)
		}
		for _, name := range names {
			if !slices.Contains(known, name) {
				return nil, fault.New(fault.Unsupported, "the built-in tool %q is not available", name).
					WithHint("choose from %s", strings.Join(known, ", "))
			}
		}
		return slices.DeleteFunc(all, func(t Tool) bool { return !slices.Contains(names, t.Name) }), nil
	}
	return nil, fault.New(fault.Validation, "builtins cannot be %q", set).
		WithHint(`use "all", "read-only", "none" or a list of tool names`)
}
