// Package agent drives conversations with agentloop, for programs and declarative
// agents alike, and holds the kind of agent that a program's agent() call starts.
//
// The worker holds the transcript, so a broken stream costs at most the reply
// that was being written, and no tool runs twice.
package agent

import (
	"context"
	"os"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/llm/modelscript"
	"github.com/trestle-run/trestle/worker/internal/checkpoint"
	"github.com/trestle-run/trestle/worker/internal/journal"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/mcp"
	"github.com/trestle-run/trestle/worker/internal/transcript"
)

// Team is what the agents of one attempt share.
type Team struct {
	Loop agentloopv1.AgentServiceClient
	Mask mask.Mask
	Emit func(*runnerv1.Event)
	// Tools is where built-in tools work, less each agent's Cwd.
	Tools    tools.Env
	Package  *os.Root
	MCP      mcp.Env
	Sessions *screens.Sessions
	// Remember adds a memory directory to what the workspace saves.
	Remember func(dir string) error
	// Brokered returns the variables that hold a secret's placeholder, and where it may go.
	Brokered func(name string) (variables map[string]string, hosts []string, err error)
	Journal  *journal.Journal
	Files    *checkpoint.Keeper
	// Transcripts keeps what the models were sent, for people to read.
	Transcripts *transcript.Log
	// Unrecorded keeps agents out of the journal.
	Unrecorded bool
	// Routes has the org's route for some declarative agents, by their IDs.
	Routes map[string]string
	// Variant may name a model, which then takes the place of every agent's.
	Variant *runnerv1.Variant
	// Script, if set, answers in place of any model.
	Script *modelscript.File
	Inbox  *Inbox
	// Listen tells the runner which agents take messages. It is nil if none can.
	Listen func(*runnerv1.Listener) (answered func(context.Context) error)
	Oversight

	// numbered counts the agents that this attempt has given a number, and running the program's that are at work.
	numbered atomic.Uint32
	running  atomic.Int32
	// connected counts the agents that have MCP servers now, and unrecordedResults is as in toolcall.AgentLog.
	connected, unrecordedResults atomic.Int32
	jobs                         atomic.Int32

	mu      sync.Mutex
	usage   apiv1.Usage
	crowded sync.Once
	// queued has what ends the stream of each conversation that waits for its model.
	queued sync.Map

	inputSchemas inputSchemas
}

func (t *Team) noteWaitForRoom() {
	t.crowded.Do(func() {
		t.Emit(report.Notice("WAITS_FOR_ROOM", "Agents are taking turns at their model, as the server has no room for all of their conversations at once. "+
			"Its operator can raise --transcript-room, or add a replica of agentloop."))
	})
}

// Holds names something of the agents' that would be lost with the attempt, or is empty.
func (t *Team) Holds() string {
	switch {
	case t.Sessions.Any():
		return "an open browser or desktop"
	case t.HasJobs():
		return "an agent's process in the background, or its last output"
	case t.connected.Load() > 0:
		return "an agent's connection to an MCP server"
	case t.unrecordedResults.Load() > 0:
		return "a tool's result that can be recorded only once the other calls of the same reply have ended"
	}
	return ""
}

// HasJobs reports whether an agent has a background job that is running, or whose end it has not read.
func (t *Team) HasJobs() bool { return t.jobs.Load() > 0 }

// Usage returns what the team's model calls have consumed.
func (t *Team) Usage() *apiv1.Usage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return proto.CloneOf(&t.usage)
}
