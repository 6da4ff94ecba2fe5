// Package tools says what a tool is. The tools themselves lie in the packages
// beneath it, and package builtin lists them.
//
// Whatever a tool returns is valid UTF-8, is bounded, and had its secrets
// masked before it was cut.
package tools

import (
	"context"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/jobs"
)

// Tool is something that a model can call.
type Tool struct {
	Name, Description string
	// InputSchema is a JSON Schema, as text.
	InputSchema string
	Effects     Effects
	// NoFiles says that a tool with effects leaves the workspace alone.
	NoFiles bool
	// StaysInRun says that a tool has no effect of its own but on the run's files.
	StaysInRun bool
	// InOrder calls of one reply run one after another.
	InOrder bool
	// Looks marks the built-in tools that only read, for the loop's guards and its compaction.
	Looks bool
	// Run is safe for concurrent use. Its error is for the model to read,
	// unless it is the context's.
	Run func(context.Context, Call) (Result, error)
}

// Effects says what a call does to the world. Any other value, or none, means that it must not happen twice.
type Effects string

// The effects of the calls that may run again after they were cut off.
const (
	Read       Effects = "read"
	Idempotent Effects = "idempotent"
)

// Write is the effect of a tool whose author says that it must not happen twice.
const Write Effects = "write"

// Repeatable reports whether a call that was cut off may run again.
func (e Effects) Repeatable() bool { return e == Read || e == Idempotent }

// Call is one use of a tool.
type Call struct {
	// ID is the model's. Scope names the call in the run, alike in every attempt
	// that resumes its agent.
	ID, Scope string
	InputJSON string
	// Started, if set, may be called once the call is under way.
	Started func()
	// Waiting, if set, is called around a wait for a person by a call that this one makes.
	Waiting func() (end func())
	// Output, if set, gets masked text of "stdout" and "stderr" while a long
	// call runs, within the limits of package live. It is not called concurrently, or after Run returns.
	Output func(stream, text string)
	// Jobs are those of the agent that makes the call, and nil if no agent does.
	Jobs *jobs.Set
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
	KindShell    = "shell"     // command, exitCode, timedOut, truncated; for a job also background, running
	KindCode     = "code"      // calls, exitCode, timedOut, truncated
	KindSkill    = "skill"     // name, file, truncated
)
