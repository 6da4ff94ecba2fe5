// Package facts is what a declarative workflow writes in its journal.
//
// The JSON of these types, and the kinds of entry, are a stored format: a field
// may be added, and none may be renamed.
package facts

import (
	"encoding/json"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/failure"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// Fact is one record of an entry. One field is set.
type Fact struct {
	// Held begins the entry of a call that has not started, so that its ID lasts while a person is asked about it.
	Held bool `json:"held,omitempty"`
	// Started says that a tool is about to run, or that a turn has begun.
	Started bool `json:"started,omitempty"`
	// Write goes with Started, and names a call that may change something outside the run.
	Write  string  `json:"write,omitempty"`
	Pause  *Pause  `json:"pause,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
	Step   *Step   `json:"step,omitempty"`
	// Try is where the tries of a slot stand.
	Try *Try `json:"try,omitempty"`
	// Round repeats that of the Try before it, which a retry of the run leaves out.
	Round int `json:"round,omitempty"`
	// Outcome ends the entry.
	Outcome *Outcome `json:"outcome,omitempty"`
	// Failed follows an outcome that a retry of the run leaves out.
	Failed bool `json:"failed,omitempty"`
}

// Try is the state of a slot that has retries or a timeout. The last one counts.
type Try struct {
	// Round names the scope of the try. Unlike Failed, it is not set back by a retry of the run.
	Round int `json:"round,omitempty"`
	// Failed counts the tries that have failed, and Next is when the next one is due.
	Failed int       `json:"failed,omitempty"`
	Next   time.Time `json:"next,omitzero"`
	// Deadline is set once a try that has a timeout has begun.
	Deadline time.Time `json:"deadline,omitzero"`
	// Succeeded says that the try only has to be recalled, and TimedOut that the last one ran out of time.
	Succeeded bool `json:"succeeded,omitempty"`
	TimedOut  bool `json:"timedOut,omitempty"`
}

// The kinds of Pause.
const (
	Approval = "approval"
	Question = "question"
	Sleep    = "sleep"
	Event    = "event"
)

// The purposes of the pauses that a tool's own code did not ask for.
const (
	ForApproval = "approval"
	ForRerun    = "rerun"
)

// Pause is why a call has stopped.
type Pause struct {
	Kind    string `json:"kind"`
	Purpose string `json:"purpose,omitempty"`
	// Text is the question, or the event's name.
	Text           string          `json:"text,omitempty"`
	Options        []string        `json:"options,omitempty"`
	Assignees      []string        `json:"assignees,omitempty"`
	Match          json.RawMessage `json:"match,omitempty"`
	ExcludeStarter bool            `json:"excludeStarter,omitempty"`
	// Ms is a sleep's length or an event's timeout, and Until the sleep's end.
	Ms    int64     `json:"ms,omitempty"`
	Until time.Time `json:"until,omitzero"`
	// Version is that of the workflow which paused, and Tool the one that wanted its approval.
	Version uint32 `json:"version,omitempty"`
	Tool    string `json:"tool,omitempty"`
	// KeepAnswers, if set, is how many of the call's answers so far still stand.
	KeepAnswers *int `json:"keepAnswers,omitempty"`
}

// Answer ends a Pause. A tool sees it as ctx.resume.
type Answer struct {
	InteractionID string          `json:"interactionId"`
	Kind          string          `json:"kind"`
	Approved      bool            `json:"approved,omitempty"`
	Value         json.RawMessage `json:"value,omitempty"`
	TimedOut      bool            `json:"timedOut,omitempty"`
}

// Step is the result of a ctx.step().
type Step struct {
	Name   string          `json:"name"`
	Result json.RawMessage `json:"result"`
}

// Outcome is how a tool, a hook or a function ended.
type Outcome struct {
	Value  json.RawMessage            `json:"value,omitempty"`
	Media  []File                     `json:"media,omitempty"`
	State  map[string]json.RawMessage `json:"state,omitempty"`
	Denied string                     `json:"denied,omitempty"`
	Error  *failure.Error             `json:"error,omitempty"`
	// Agent is the manifest that a decide gave.
	Agent json.RawMessage `json:"agent,omitempty"`
	// Version is that of the workflow whose hooks gave it.
	Version uint32 `json:"version,omitempty"`
	// Position is the outcome's in the journal, which orders the writes to a state.
	Position int64 `json:"-"`
}

// Completed reports whether the outcome is a value.
func (o *Outcome) Completed() bool { return o.Error == nil && o.Denied == "" }

// File is an image or a PDF.
type File struct {
	Type string `json:"type"`
	Data []byte `json:"data"`
}

// Inherited reports whether a fact that was recorded under a version comes from another
// than the run's own. A retry or a fork may run a new version over another run's journal.
func Inherited(run *runnerv1.Assignment, version uint32) bool {
	return TookOver(run) && version != run.GetWorkflowVersion()
}

// TookOver reports whether a person began the run with another's journal, as a retry or a fork.
func TookOver(run *runnerv1.Assignment) bool {
	return run.GetRetry() || run.GetVariant().GetFork() != nil
}

// SecretIn fails with code if a value that must be recorded whole holds a secret.
func SecretIn(m mask.Mask, what string, value json.RawMessage, code string) *failure.Error {
	masked := m.JSON(string(value))
	if masked == string(value) {
		return nil
	}
	return failure.New(code, "%s holds the secret %s, and would be recorded", what, strings.Join(m.Markers(masked), ", ")).
		WithHint("leave it out, and call secrets.get() where it is needed").AsFatal()
}
